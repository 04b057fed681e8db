from pydantic import PositiveInt
from torch import Tensor

from bundlebench.interfaces import Sets, View
from bundlebench_plugins.construction.parts.base import CONTENT, TwoTowers
from bundlebench_plugins.construction.parts.pool import Pool
from bundlebench_plugins.construction.parts.tower import TowerOptions
from bundlebench_plugins.papers import cited


class TransformerOptions(TowerOptions):
    bundle_depth: PositiveInt = 1
    """Layers of attention over a bundle's items."""


@cited
class Transformer(TwoTowers):
    """A bundle is the mean of its items after self-attention."""

    name, revision = "transformer", 1
    reads = CONTENT
    options: TransformerOptions

    def __init__(self, options: TransformerOptions, view: View) -> None:
        super().__init__(options, view)
        self.pool = Pool(options.width, options.bundle_depth)

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        return self.pool(items, sets)  # type: ignore[no-any-return]
