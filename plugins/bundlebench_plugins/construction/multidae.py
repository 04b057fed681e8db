from torch import Tensor

from bundlebench.interfaces import Sets
from bundlebench_plugins.construction.parts.base import CONTENT, TwoTowers, averaged
from bundlebench_plugins.papers import cited


@cited
class MultiDAE(TwoTowers):
    """A bundle is the mean of its items."""

    name, revision = "multidae", 1
    reads = CONTENT
    content_scale = 16

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        return averaged(items, sets)
