"""BunCa's graphs of co-occurrence, and its attention over them."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import triu, vstack
from torch import Tensor, nn

from bundlebench.interfaces import Matrix, row_counts
from bundlebench.nn import Edges, dropout, take

_BLOCK = 2**24


def sharing(relation: Matrix, least: int) -> Matrix:
    """[M Mᵀ ≥ least]: which rows share so many columns. Only a block of the counts ever exists."""
    rows = relation.shape[0]
    enough = relation.multiply(row_counts(relation)[:, None] >= least).tocsr()
    enough.eliminate_zeros()
    flipped, step = enough.T.tocsr(), max(1, _BLOCK // rows)
    blocks = [enough[start : start + step] @ flipped >= least for start in range(0, rows, step)]
    return vstack(blocks, format="csr", dtype=np.float32)


@dataclass(frozen=True, eq=False)
class ItemGraph:
    items: Tensor
    """Those that have a neighbour, which are often few."""
    edges: Edges
    """Between places in `items`."""

    @classmethod
    def of(cls, item_holders: Matrix, least: int, device: torch.device) -> ItemGraph:
        """Joins two items that have so many users, or bundles, in common."""
        above_diagonal = triu(sharing(item_holders, least), 1, format="csr")
        joined = above_diagonal + above_diagonal.T
        items = np.flatnonzero(row_counts(joined))
        return cls(torch.tensor(items, device=device), Edges.of(joined[items][:, items], device))


class Head(nn.Module):
    """One head of GATv2. Its weights start as a slice of Xavier-uniform ones for all the heads."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.source, self.target = nn.Linear(width, width), nn.Linear(width, width)
        bound = (6 / (width * heads + width)) ** 0.5
        for layer in (self.source, self.target):
            nn.init.uniform_(layer.weight, -bound, bound)
        bound = (6 / (heads + width)) ** 0.5
        self.direction = nn.Parameter(torch.empty(width).uniform_(-bound, bound))

    def forward(self, edges: Edges, x: Tensor) -> Tensor:
        """Σ_j w_ij p_j, where w_i is the softmax of a·LeakyReLU(q_i + p_j) over the neighbours j."""
        p, q = self.source(x), self.target(x)
        weights = edges.softmax(edges.additive_scores(q, p, self.direction, slope=0.2))
        return edges.sum(dropout(weights, 0.1, self.training), p)


class ItemAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(Head(width, heads) for _ in range(heads))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, graph: ItemGraph, table: Tensor, own_weight: float, weight: float) -> Tensor:
        """own_weight · E + weight · Att(E), where Att is the bias plus the mean of the heads."""
        x = take(table, graph.items)
        attended = torch.stack([head(graph.edges, x) for head in self.heads]).mean(0)
        without_neighbours = torch.add(weight * self.bias, table, alpha=own_weight)
        return without_neighbours.index_add_(0, graph.items, weight * attended)
