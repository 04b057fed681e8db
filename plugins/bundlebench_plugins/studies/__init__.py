"""The experiments of both papers."""

from bundlebench.interfaces import Study, hookimpl
lazy from bundlebench_plugins.studies.diet_ablations import Backbones, Distillation, Modalities, Ratios
lazy from bundlebench_plugins.studies.diet_main import DieTMain
lazy from bundlebench_plugins.studies.diet_rankings import DieTCase, Scores
lazy from bundlebench_plugins.studies.rdiffbr_ablations import Overhead, Residual, Sensitivity
lazy from bundlebench_plugins.studies.rdiffbr_main import RDiffBRMain
lazy from bundlebench_plugins.studies.rdiffbr_vectors import Embeddings, RDiffBRCase


@hookimpl
def bundlebench_studies() -> list[type[Study]]:
    rdiffbr: list[type[Study]] = [RDiffBRMain, Residual, Sensitivity, Embeddings, RDiffBRCase, Overhead]
    return [*rdiffbr, DieTMain, Distillation, Ratios, Modalities, Backbones, Scores, DieTCase]
