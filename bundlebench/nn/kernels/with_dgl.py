"""DGL's own kernels. An entry is an edge from its column to its row."""

from torch import Tensor

from bundlebench.interfaces.graph import Graph, dgl


def _graph(starts: Tensor, columns: Tensor, width: int) -> Graph:
    edges = {("column", "entry", "row"): ("csc", (starts.to(columns.dtype), columns, columns[:0]))}
    return dgl.heterograph(edges, num_nodes_dict={"column": width, "row": len(starts) - 1})


def product(starts: Tensor, columns: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    return dgl.ops.u_mul_e_sum(_graph(starts, columns, len(x)), x, weights[:, None])  # type: ignore[no-any-return]


def edge_dots(starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return dgl.ops.u_dot_v(_graph(starts, columns, len(right)), right.detach(), left.detach())[:, 0]  # type: ignore[no-any-return]
