"""Contract tests to inherit: subclass one, name your plugin in it, and run pytest."""

from bundlebench.testing.contracts import (
    BackboneContract,
    DatasetContract,
    EnhancerContract,
    ScenarioContract,
)
from bundlebench.testing.toys import awkward_split, fitted, scores_of, toy_split

__all__ = [
    "BackboneContract",
    "DatasetContract",
    "EnhancerContract",
    "ScenarioContract",
    "awkward_split",
    "fitted",
    "scores_of",
    "toy_split",
]
