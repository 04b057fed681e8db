"""The experiments of both papers."""

from bundlebench.interfaces import Study, hookimpl


@hookimpl
def bundlebench_studies() -> list[type[Study]]:
    from bundlebench_plugins.studies.diet_ablations import Backbones, Distillation, Modalities, Ratios
    from bundlebench_plugins.studies.diet_main import DieTMain
    from bundlebench_plugins.studies.diet_rankings import DieTCase, Scores
    from bundlebench_plugins.studies.rdiffbr_ablations import Overhead, Residual, Sensitivity
    from bundlebench_plugins.studies.rdiffbr_main import RDiffBRMain
    from bundlebench_plugins.studies.rdiffbr_vectors import Embeddings, RDiffBRCase

    rdiffbr: list[type[Study]] = [RDiffBRMain, Residual, Sensitivity, Embeddings, RDiffBRCase, Overhead]
    return [*rdiffbr, DieTMain, Distillation, Ratios, Modalities, Backbones, Scores, DieTCase]
