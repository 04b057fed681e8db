"""The softmax over a catalogue, with its gradients taken on the way. Only a panel of scores ever exists."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from bundlebench.nn.kernels.fused.compiling import inlined, kernel
from bundlebench.nn.kernels.fused.rowwise import exp, strip_width
from bundlebench.nn.kernels.fused.simd import get, maximum, put, zeros
from bundlebench.nn.kernels.operation import Operation

PANEL, BLOCK = 64, 32
"""A candidate's scores for a panel of queries fill the registers. A block of candidates fits the cache."""


@inlined
def _mixed(row, table, first, step, count, numbers, start, stride):
    """row + Σ_k numbers[start + k · stride] · table[first + k · step]. This makes each matrix product."""
    for k in range(count):
        row = row + get(table, first + k * step) * numbers[np.uint64(start + k * stride)]
    return row


@kernel
def _partition(
    threads, a, flipped, b, b_cells, offsets, weights, shares, share_cells, tops, sums, to_a, to_b
):
    """Rows of a and b come in strips. Each thread has its own part of `shares` and of `to_b`."""
    count, panels = len(offsets), len(weights)
    width, strips = len(flipped) // panels, len(b) // count
    for thread in prange(threads):
        own = np.int64(thread) * count
        for panel in range(np.int64(thread), panels, threads):
            top, total, first = zeros(shares) - 1e30, zeros(shares), panel * PANEL * strips
            for j in range(count):
                scores = _mixed(
                    zeros(shares) + offsets[j], flipped, panel * width, 1, width, b_cells, j * width, 1
                )
                put(shares, own + j, scores)
                top = maximum(top, scores)
            for start in range(0, count, BLOCK):
                size, cell = min(BLOCK, count - start), (own + start) * PANEL
                for j in range(own + start, own + start + size):
                    put(shares, j, exp(get(shares, j) - top))
                    total = total + get(shares, j)
                for strip in range(strips):
                    for i in range(PANEL):
                        place, source = first + i * strips + strip, start * strips + strip
                        put(
                            to_a,
                            place,
                            _mixed(get(to_a, place), b, source, strips, size, share_cells, cell + i, PANEL),
                        )
            put(tops, panel, top)
            put(sums, panel, total)
            scale = get(weights, panel) / total
            for strip in range(strips):
                for j in range(own, own + count):
                    if strip == 0:
                        put(shares, j, get(shares, j) * scale)
                    place = j * strips + strip
                    put(
                        to_b,
                        place,
                        _mixed(get(to_b, place), a, first + strip, strips, PANEL, share_cells, j * PANEL, 1),
                    )


class Partition(Operation):
    """Σ_i weights_i · log Σ_j exp(a_i·b_j + offsets_j)."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        queries, width, spare = len(a), a.shape[1], -len(a) % PANEL
        a, b, weights = (
            pad(a, (0, 0, 0, spare)).contiguous(),
            b.contiguous(),
            pad(weights, (0, spare)).view(-1, PANEL),
        )
        threads, flipped = (
            min(torch.get_num_threads(), len(weights)),
            a.view(-1, PANEL, width).mT.contiguous(),
        )
        shares, tops, sums = (
            a.new_empty(threads * len(b), PANEL),
            torch.empty_like(weights),
            torch.empty_like(weights),
        )
        to_a, to_b, strip = torch.zeros_like(a), b.new_zeros(threads, *b.shape), strip_width(width)
        inputs = a.view(-1, strip), flipped.view(-1, PANEL), b.view(-1, strip), b.view(-1), offsets, weights
        _partition(*inputs, shares, shares.view(-1), tops, sums, to_a.view(-1, strip), to_b.view(-1, strip))
        to_a *= (weights / sums).view(-1, 1)
        ctx.save_for_backward(to_a[:queries], to_b.sum(0) if threads > 1 else to_b[0])
        return (weights * (tops + sums.log())).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(each if gradient == 1 else gradient * each for each in ctx.saved_tensors), None, None
