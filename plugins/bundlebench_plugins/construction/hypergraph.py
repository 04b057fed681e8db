from torch import Tensor

from bundlebench.interfaces import Sets, View
from bundlebench.nn import Sparse, inverse_power
from bundlebench_plugins.construction.parts.base import CONTENT, Side, TwoTowers, summed
from bundlebench_plugins.construction.parts.tower import TowerOptions
from bundlebench_plugins.papers import cited


@cited
class Hypergraph(TwoTowers):
    """A query's items first gather from the items that they share a training bundle with."""

    name, revision = "hypergraph", 1
    reads = CONTENT

    def __init__(self, options: TowerOptions, view: View) -> None:
        super().__init__(options, view)
        # Â = Δ^−½ XᵀX Δ^−½ is applied as its two factors, and never formed.
        x = Sparse(view.bundle_item)
        self.factor = x.T.scaled(inverse_power(x.matrix.T @ x.row_sums, 0.5))

    def item_vectors(self, side: Side, items: Tensor | None = None) -> Tensor:
        if side == "candidate":
            return super().item_vectors(side, items)
        from_bundles, bundles = self.factor.reach(items)
        from_neighbours, neighbours = self.factor.T.reach(bundles)
        return from_bundles(from_neighbours(super().item_vectors(side, neighbours)))

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        return summed(items, sets) * sets.sizes[:, None].clamp_min(1).rsqrt()
