"""DGL's own kernels. An entry is an edge from its column to its row."""

import torch
from torch import Tensor

from bundlebench.interfaces.graph import Graph, dgl


def _graph(starts: Tensor, columns: Tensor, width: int) -> Graph:
    ids = torch.arange(len(columns), dtype=columns.dtype)  # left implicit, they fail a product of width 1
    edges = {("column", "entry", "row"): ("csc", (starts.to(columns.dtype), columns, ids))}
    return dgl.heterograph(edges, num_nodes_dict={"column": width, "row": len(starts) - 1})


def product(starts: Tensor, columns: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    return dgl.ops.u_mul_e_sum(_graph(starts, columns, len(x)), x, weights[:, None])  # type: ignore[no-any-return]


def edge_dots(starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return dgl.ops.u_dot_v(_graph(starts, columns, len(right)), right.detach(), left.detach())[:, 0]  # type: ignore[no-any-return]


def edge_softmax(starts: Tensor, columns: Tensor, scores: Tensor, width: int) -> Tensor:
    return dgl.ops.edge_softmax(_graph(starts, columns, width), scores[:, None])[:, 0]  # type: ignore[no-any-return]
