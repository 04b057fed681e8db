"""GATv2's scores on edges. No vector is kept for each edge: forming it again is quicker than memory."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from bundlebench.nn.kernels.fused.compiling import kernel, share
from bundlebench.nn.kernels.fused.simd import above, get, maximum, put, total, zeros
from bundlebench.nn.kernels.operation import Operation


@kernel
def _scores(threads, starts, columns, left, right, direction, slope, out):
    for thread in prange(threads):
        for node in share(len(left), thread, threads):
            for edge in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                row = get(left, node) + get(right, columns[edge])
                out[edge] = total(
                    (row * slope + maximum(row, 0) * (np.float32(1) - slope)) * get(direction, 0)
                )


@kernel
def _slopes(threads, starts, columns, own, other, gradient, slope, out):
    """For each node, Σ gradient · LeakyReLU′ over its edges."""
    for thread in prange(threads):
        for node in share(len(own), thread, threads):
            where_positive, everywhere = zeros(own), np.float32(0)
            for edge in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                positive = above(get(own, node) + get(other, columns[edge]), 0)
                where_positive, everywhere = (
                    where_positive + positive * gradient[edge],
                    everywhere + gradient[edge],
                )
            put(out, node, where_positive * (np.float32(1) - slope) + everywhere * slope)


class AdditiveScores(Operation):
    @staticmethod
    def forward(ctx: Any, edges: Any, left: Tensor, right: Tensor, direction: Tensor, slope: float) -> Tensor:
        left, right, out = left.contiguous(), right.contiguous(), left.new_empty(len(edges.columns))
        ctx.edges, ctx.slope = edges, float(slope)
        ctx.save_for_backward(left, right, direction)
        _scores(edges.starts, edges.columns, left, right, direction.contiguous()[None], ctx.slope, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right, direction), edges, (flipped, order) = ctx.saved_tensors, ctx.edges, ctx.edges.transposed
        at_left, at_right = torch.empty_like(left), torch.empty_like(right)
        _slopes(edges.starts, edges.columns, left, right, gradient.contiguous(), ctx.slope, at_left)
        _slopes(
            flipped.starts, flipped.columns, right, left, gradient.index_select(0, order), ctx.slope, at_right
        )
        # LeakyReLU(x) = x · LeakyReLU′(x), so the same sums give the direction's gradient.
        to_direction = (at_left * left).sum(0) + (at_right * right).sum(0)
        return None, at_left.mul_(direction), at_right.mul_(direction), to_direction, None
