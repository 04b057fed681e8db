"""The base of the backbones whose item vectors meet no layer norm, so that their length matters."""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveFloat
from torch import Tensor

from bundlebench.interfaces import View
from bundlebench_plugins.construction.base import Side, TwoTowers
from bundlebench_plugins.construction.tower import TowerOptions


class ScaledOptions(TowerOptions):
    scale: PositiveFloat = 1
    """Multiplies every item vector. The released models have none."""


class ScaledTowers(TwoTowers):
    options: ScaledOptions

    @classmethod
    def defaults(cls, view: View) -> Mapping[str, Any]:
        """Content alone gives unit vectors, whose scores are too flat for a softmax, and drown in noise."""
        content_alone = super().defaults(view)
        return {**content_alone, "scale": 16} if content_alone else {}

    def item_vectors(self, side: Side, items: Tensor | None = None) -> Tensor:
        return self.options.scale * super().item_vectors(side, items)
