"""Every built-in passes the suites that outside authors inherit."""

import pytest

from bundlebench import registry, testing

BUILT_IN = {
    kind: {entry.name: entry.plugin for entry in registry.entries(kind) if entry.package == "bundlebench"}
    for kind in ("backbone", "enhancer", "scenario", "dataset")
}
BACKBONES = BUILT_IN["backbone"]
NEUTRAL = {
    "rdiffbr": {"weight": 0, "denoise": False},
    "shrink": {"delta": 0},
    "rdiffbr-post-hoc": {"denoise": False},
    "discount": {"gamma": 0},
    "diet": {"weight": 0},
    "iid": {"weight": 0},
}


def suite(name, contract, **attributes):
    globals()[f"Test_{name}"] = type(f"Test_{name}", (contract,), attributes)


for name, backbone in BACKBONES.items():
    suite(
        name,
        testing.BackboneContract,
        backbone=backbone,
        learns=name not in ("random", "popularity"),
        sees_contents=name not in ("random", "popularity", "knn", "ease", "lightgcn"),
    )

for name, enhancer in BUILT_IN["enhancer"].items():
    for partner in (
        ("crosscbr", "bundlegt", "coheat", "bunca")
        if "recommendation" in enhancer.tasks
        else ("clhe", "hypergraph", "multivae")
    ):
        suite(
            f"{name}_on_{partner}",
            testing.EnhancerContract,
            enhancer=enhancer,
            backbone=BACKBONES[partner],
            neutral=NEUTRAL.get(name),
        )

for name, scenario in BUILT_IN["scenario"].items():
    suite(name, testing.ScenarioContract, scenario=scenario)

suite("demo", testing.DatasetContract, dataset=BUILT_IN["dataset"]["demo"])


def test_the_suites_fail_a_backbone_that_ignores_changed_bundles():
    class Deaf(BACKBONES["crosscbr"]):
        def scorer(self, view):
            return super().scorer(self.training_view)

    with pytest.raises(AssertionError, match="changed bundles"):
        type(
            "T", (testing.BackboneContract,), {"backbone": Deaf}
        )().test_scores_changed_bundles_without_training_again()
