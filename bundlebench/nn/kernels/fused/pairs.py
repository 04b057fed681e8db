"""Inner products of listed pairs of rows, with no copy of a row for each pair."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from bundlebench.nn.kernels.fused.compiling import kernel, share
from bundlebench.nn.kernels.fused.dense import tiled
from bundlebench.nn.kernels.fused.simd import get, put, total, zeros
from bundlebench.nn.kernels.operation import Operation


@kernel
def _dots(threads, wide, left_rows, right_rows, left, right, out):
    for thread in prange(threads):
        for pair in share(len(out), thread, threads):
            products, i, j = zeros(left), left_rows[pair] * wide, right_rows[pair] * wide
            for t in range(wide):
                products = products + get(left, i + t) * get(right, j + t)
            out[pair] = total(products)


@kernel
def _dots_back(threads, wide, own_rows, other_rows, other, gradient, out):
    """A thread adds only to its own rows, so the sums do not depend on the number of threads."""
    for thread in prange(threads):
        rows = share(len(out) // wide, thread, threads)
        for pair in range(len(gradient)):
            if rows.start <= own_rows[pair] < rows.stop:
                i, j = own_rows[pair] * wide, other_rows[pair] * wide
                for t in range(wide):
                    put(out, i + t, get(out, i + t) + get(other, j + t) * gradient[pair])


class PairDots(Operation):
    """left[i] · right[j], for the rows i and j at each place of two lists of one shape."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, left_rows: Tensor, right_rows: Tensor) -> Tensor:
        rows = [each.flatten().contiguous() for each in (left_rows, right_rows)]
        tables = tiled(left), tiled(right)
        ctx.wide, ctx.width, out = len(tables[0]) // len(left), left.shape[1], left.new_empty(left_rows.shape)
        _dots(ctx.wide, *rows, *tables, out.view(-1))
        ctx.save_for_backward(*rows, *tables)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left_rows, right_rows, left, right), flat = ctx.saved_tensors, gradient.flatten().contiguous()
        to_left, to_right = torch.zeros_like(left), torch.zeros_like(right)
        _dots_back(ctx.wide, left_rows, right_rows, right, flat, to_left)
        _dots_back(ctx.wide, right_rows, left_rows, left, flat, to_right)
        return (
            *(each.view(len(each) // ctx.wide, -1)[:, : ctx.width] for each in (to_left, to_right)),
            None,
            None,
        )
