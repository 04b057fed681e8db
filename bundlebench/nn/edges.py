"""Sparse products whose entries are themselves computed, and so need gradients."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import leaky_relu_

from bundlebench.interfaces import Matrix
from bundlebench.nn.kernels import edge_dots, edge_softmax, product
from bundlebench.nn.kernels.operation import Operation

_BLOCK = 2**14
"""The vectors of so many edges stay in the CPU's cache from one pass over them to the next."""


class Edges:
    """The edges of a bipartite graph, row by row. Values on them are flat tensors in that order."""

    def __init__(self, starts: Tensor, columns: Tensor, width: int) -> None:
        self.starts, self.columns, self.shape = starts, columns, (len(starts) - 1, width)

    @classmethod
    def of(cls, matrix: Matrix, device: torch.device) -> "Edges":
        starts, columns = (torch.tensor(part, device=device) for part in (matrix.indptr, matrix.indices))
        return cls(starts, columns, matrix.shape[1])

    @classmethod
    def of_lists(cls, lists: Tensor, width: int) -> "Edges":
        """Row j has an edge to each entry of `lists[j]`."""
        starts = torch.arange(len(lists) + 1, device=lists.device, dtype=torch.int32) * lists.shape[1]
        return cls(starts, lists.flatten().int(), width)

    @cached_property
    def transposed(self) -> tuple["Edges", Tensor]:
        """The same edges column by column, and where each of them is in this order."""
        numbers = np.arange(len(self.columns), dtype=np.int32)
        flipped = csr_array((numbers, self.columns.cpu(), self.starts.cpu()), shape=self.shape).T.tocsr()
        return Edges.of(flipped, self.starts.device), torch.tensor(flipped.data, device=self.starts.device)

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff())

    @cached_property
    def blocks(self) -> list["_Block"]:
        """The edges in runs. Their ends are numbered as the rows and then the columns."""
        ends = torch.stack([self.rows.int(), self.columns.int() + self.shape[0]], 1)
        step = _BLOCK if ends.is_cpu else 256 * _BLOCK
        return [_Block(ends, slice(start, start + step)) for start in range(0, len(ends), step)]

    def degrees(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The weights' sum in each row, and in each column."""
        by_row, by_column = (weights.new_zeros(size) for size in self.shape)
        return by_row.index_add(0, self.rows, weights), by_column.index_add(0, self.columns, weights)

    def sum(self, weights: Tensor, x: Tensor) -> Tensor:
        """For each row, Σ weight · x[column] over its edges."""
        return _Sum.of(self, weights, x)

    def sum_back(self, weights: Tensor, x: Tensor) -> Tensor:
        """For each column, Σ weight · x[row] over its edges."""
        flipped, order = self.transposed
        return flipped.sum(weights.index_select(0, order), x)

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """left[row] · right[column] on each edge."""
        return _Dots.of(self, left, right)

    def additive_scores(self, left: Tensor, right: Tensor, direction: Tensor, slope: float) -> Tensor:
        """direction · LeakyReLU(left[row] + right[column]) on each edge, as in GATv2."""
        return _AdditiveScores.of(self, torch.cat([left, right]), direction, slope)

    def softmax(self, scores: Tensor) -> Tensor:
        """The softmax of the scores over each row's edges."""
        return _Softmax.of(self, scores)


class _Block:
    """A run of edges as the matrix from each edge to its two ends, and as the transpose."""

    def __init__(self, all_ends: Tensor, edges: slice) -> None:
        self.edges, ends = edges, all_ends[edges]
        self.nodes, places = ends.long().unique(return_inverse=True)
        self._to_ends = Edges.of_lists(ends, int(self.nodes[-1]) + 1)
        self._to_edges = Edges.of_lists(places, len(self.nodes)).transposed[0]
        self._ones = torch.ones(ends.numel(), device=ends.device)

    def at_edges(self, x: Tensor) -> Tensor:
        """For each edge, the sum of x at its ends."""
        return product(self._to_ends.starts, self._to_ends.columns, self._ones.to(x), x)

    def at_nodes(self, weights: Tensor, x: Tensor) -> Tensor:
        """For each of `nodes`, Σ weight · x over its edges."""
        starts, edges = self._to_edges.starts, self._to_edges.columns
        return product(starts, edges, weights.index_select(0, edges), x)


class _Sum(Operation):
    @staticmethod
    def forward(ctx: Any, edges: Edges, weights: Tensor, x: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(weights, x)
        return product(edges.starts, edges.columns, weights.detach(), x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        weights, x = ctx.saved_tensors
        to_weights = ctx.edges.dots(gradient, x) if ctx.needs_input_grad[1] else None
        return None, to_weights, ctx.edges.sum_back(weights, gradient) if ctx.needs_input_grad[2] else None


class _Dots(Operation):
    @staticmethod
    def forward(ctx: Any, edges: Edges, left: Tensor, right: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(left, right)
        return edge_dots(edges.starts, edges.columns, left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        to_left = ctx.edges.sum(gradient, right) if ctx.needs_input_grad[1] else None
        return None, to_left, ctx.edges.sum_back(gradient, left) if ctx.needs_input_grad[2] else None


class _AdditiveScores(Operation):
    """No vector is kept for each edge: the backward pass forms them again, which is quicker than memory."""

    @staticmethod
    def forward(ctx: Any, edges: Edges, x: Tensor, direction: Tensor, slope: float) -> Tensor:
        ctx.edges, ctx.slope = edges, slope
        ctx.save_for_backward(x, direction)
        scores = x.new_empty(len(edges.columns))
        for block in edges.blocks:
            torch.mv(leaky_relu_(block.at_edges(x.detach()), slope), direction, out=scores[block.edges])
        return scores

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, None]:
        x, direction = ctx.saved_tensors
        where_positive = torch.zeros_like(x)
        for block in ctx.edges.blocks:
            positive = block.at_edges(x.detach()).gt_(0)
            where_positive.index_add_(0, block.nodes, block.at_nodes(gradient[block.edges], positive))
        # For each node, Σ gradient · LeakyReLU′ over its edges.
        slopes = where_positive.lerp_(torch.cat(ctx.edges.degrees(gradient))[:, None], ctx.slope)
        # LeakyReLU(x) = x · LeakyReLU′(x), so the same sums give the direction's gradient.
        return None, slopes * direction, (slopes * x).sum(0), None


class _Softmax(Operation):
    @staticmethod
    def forward(ctx: Any, edges: Edges, scores: Tensor) -> Tensor:
        weights = edge_softmax(edges.starts, edges.columns, scores.detach(), edges.shape[1])
        ctx.edges = edges
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (weights,), edges = ctx.saved_tensors, ctx.edges
        means = edges.sum(weights * gradient, weights.new_ones(edges.shape[1], 1)).flatten()
        return None, weights * (gradient - means.index_select(0, edges.rows))
