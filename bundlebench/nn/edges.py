"""Sparse products whose entries are themselves computed, and so need gradients."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import leaky_relu_

from bundlebench.interfaces import Matrix
from bundlebench.nn.functional import take
from bundlebench.nn.kernels import compiled_for, edge_dots, edge_softmax, product
from bundlebench.nn.kernels.operation import Operation

_BLOCK = 2**14
"""The vectors of so many edges stay in the CPU's cache from one operator to the next."""


class Edges:
    """The edges of a bipartite graph, row by row. Values on them are flat tensors in that order."""

    def __init__(self, starts: Tensor, columns: Tensor, width: int) -> None:
        self.starts, self.columns, self.shape = starts, columns, (len(starts) - 1, width)

    @classmethod
    def of(cls, matrix: Matrix, device: torch.device) -> Edges:
        starts, columns = (torch.tensor(part, device=device) for part in (matrix.indptr, matrix.indices))
        return cls(starts, columns, matrix.shape[1])

    @classmethod
    def of_lists(cls, lists: Tensor, width: int) -> Edges:
        """Row j has an edge to each entry of `lists[j]`."""
        starts = torch.arange(len(lists) + 1, device=lists.device, dtype=torch.int32) * lists.shape[1]
        return cls(starts, lists.flatten().int(), width)

    @cached_property
    def transposed(self) -> tuple[Edges, Tensor]:
        """The same edges column by column, and where each of them is in this order."""
        if not self.columns.is_cpu:  # edges may be new at every step, so spare them a trip to the host
            columns, order = self.columns.sort(stable=True)
            nodes = torch.arange(self.shape[1] + 1, dtype=columns.dtype, device=columns.device)
            return Edges(torch.searchsorted(columns, nodes), self.rows[order], self.shape[0]), order
        numbers = np.arange(len(self.columns), dtype=np.int32)
        flipped = csr_array((numbers, self.columns.cpu(), self.starts.cpu()), shape=self.shape).T.tocsr()
        return Edges.of(flipped, self.starts.device), torch.tensor(flipped.data, device=self.starts.device)

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.columns))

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
        fit = [left.shape, right.shape] == [(nodes, *direction.shape) for nodes in self.shape]
        if fit and (fused := compiled_for(left, right, direction[None])):
            return fused.AdditiveScores.of(self, left, right, direction, slope)  # type: ignore[no-any-return]
        step = _BLOCK if left.is_cpu else 256 * _BLOCK
        blocks = zip(self.rows.split(step), self.columns.long().split(step), strict=True)
        return torch.cat(
            [
                leaky_relu_(take(left, rows) + take(right, columns), slope) @ direction
                for rows, columns in blocks
            ]
        )

    def softmax(self, scores: Tensor) -> Tensor:
        """The softmax of the scores over each row's edges."""
        return _Softmax.of(self, scores)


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
