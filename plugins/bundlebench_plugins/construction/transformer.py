from pydantic import PositiveInt
from torch import Tensor

from bundlebench.interfaces import Sets, View
from bundlebench_plugins.construction.base import TwoTowers
from bundlebench_plugins.construction.pool import Pool
from bundlebench_plugins.construction.tower import TowerOptions
from bundlebench_plugins.sources import diet_tables


class TransformerOptions(TowerOptions):
    bundle_depth: PositiveInt = 1
    """Layers of attention over a bundle's items."""


class Transformer(TwoTowers):
    """A bundle is the mean of its items after self-attention."""

    name, revision = "transformer", 1
    paper = "Wei et al., 2023, as adapted to construction for CLHE"
    options: TransformerOptions
    published = diet_tables((0.3035, 0.1846), (0.0460, 0.0262))

    def __init__(self, options: TransformerOptions, view: View) -> None:
        super().__init__(options, view)
        self.pool = Pool(options.width, options.bundle_depth)

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        return self.pool(items, sets)  # type: ignore[no-any-return]
