"""A metric turns rankings into a value for each query."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from bundlebench.interfaces.plugin import Plugin
from bundlebench.interfaces.view import Array, Matrix, View

USUAL_METRICS = "recall@20", "ndcg@20"
"""They choose checkpoints and rank the boards, unless the user or the scenario names others."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """The best candidates of every query that has a target."""

    top: Array
    """Queries × K candidate ids, best first, padded with −1 where too few are left."""
    hits: Array
    """Whether each entry of `top` is a target."""
    targets: Matrix
    view: View


class Metric(Plugin, ABC):
    """Reported as `name@K`, the mean over queries."""

    kind = "metric"
    cutoffs: ClassVar[tuple[int, ...]] = (10, 20, 40, 80)
    """Empty for a metric of whole sets. It is reported by its name alone, where a set is asked for."""

    @abstractmethod
    def measure(self, ranking: Ranking, k: int) -> Array:
        """A value for each query, from a ranking of width `k`. NaN leaves the query out of the mean."""
