"""What BGCN and MIDGN share: a user-bundle graph in which bundles with common items are neighbours."""

import torch
from torch import Tensor

from bundlebench.interfaces import Pairs
from bundlebench.nn import ALL, Bipartite, Rows, Sides, Sparse, bpr, inverse_power, pair_scores
from bundlebench_plugins.recommendation.parts.base import Vectors


class OverlapGraph:
    """A_B = S([[I, X], [Xᵀ, C]]). The overlap C = n(Z) n(Z)ᵀ is nearly dense, so it is never formed."""

    def __init__(self, x: Sparse, z: Sparse) -> None:
        unit = z.scaled(inverse_power(z.row_sums, 0.5))
        users = inverse_power(x.row_sums + 1, 0.5)
        bundles = inverse_power(x.column_sums + unit.matrix @ unit.column_sums, 0.5)
        scaled = x.scaled(users, bundles)
        self.interactions = Bipartite(
            scaled, scaled.T, (torch.tensor(users**2)[:, None], torch.zeros(len(bundles), 1))
        )
        self.half_overlap = unit.scaled(bundles)

    def __call__(self, sides: Sides, rows: Rows = ALL) -> Sides:
        users, bundles = self.interactions(sides, rows)
        return users, bundles + self.half_overlap.at(rows[1], self.half_overlap.T @ sides[1])


def penalised_bpr(users: Vectors, bundles: Vectors, batch: Pairs, weight: float) -> Tensor:
    """BPR, plus the squared norms of the user's and the bundle's vectors for each scored pair."""

    def squares(views: Vectors, counts: Tensor) -> Tensor:
        return counts.float() @ torch.stack([torch.linalg.vecdot(view, view) for view in views]).sum(0)

    scores = torch.stack([pair_scores(*view, batch) for view in zip(users, bundles, strict=True)]).sum(0)
    return bpr(scores) + weight * (
        2 * squares(users, batch.users.counts) + squares(bundles, batch.bundles.counts)
    )
