"""The softmax over a catalogue, with its gradients taken on the way. Only a panel of scores ever exists."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from bundlebench.nn.kernels.fused.compiling import inlined, kernel, summed
from bundlebench.nn.kernels.fused.dense import TILE, multiply, tiled
from bundlebench.nn.kernels.fused.rowwise import exp
from bundlebench.nn.kernels.fused.simd import get, maximum, put, zeros
from bundlebench.nn.kernels.operation import Operation

PANEL, BLOCK = 64, 48
"""So many queries are scored against all candidates at once. A block of those scores fits the cache."""
SPAN = PANEL // TILE


@inlined
def _scores(b_cells, flipped, width, offsets, shares, tiles):
    """Each candidate's row of a panel's scores, without its offset. Gives each query's highest, with it."""
    top = zeros(shares) - 1e30
    for start in range(0, len(offsets), BLOCK):
        size = min(BLOCK, len(offsets) - start)
        multiply(
            (b_cells, start * width, width, 1),
            (flipped, 0),
            (tiles, start * SPAN),
            (size, width, SPAN),
            False,
        )
        for j in range(start, start + size):
            top = maximum(top, get(shares, j) + offsets[j])
    return top


@inlined
def _shares(b, wide, offsets, top, shares, cells, to_a):
    """The scores become exponentials, which weigh the candidates into `to_a`. Gives each query's sum."""
    sums = zeros(shares)
    for start in range(0, len(offsets), BLOCK):
        size = min(BLOCK, len(offsets) - start)
        for j in range(start, start + size):
            put(shares, j, exp(get(shares, j) + offsets[j] - top))
            sums = sums + get(shares, j)
        multiply((cells, start * PANEL, 1, PANEL), (b, start * wide), (to_a, 0), (PANEL, size, wide), True)
    return sums


@kernel
def _partition(threads, a, flipped, b, b_cells, offsets, weights, rows, tiles, cells, tops, sums, to_a, to_b):
    """`rows`, `tiles` and `cells` are the same memory. Each thread has a part of it, and of `to_b`."""
    count, wide, denominators = len(offsets), len(b) // len(offsets), sums.view(np.float32)
    for thread in prange(threads):
        own = np.int64(thread) * count
        for panel in range(np.int64(thread), len(tops), threads):
            first, shares, numbers = panel * PANEL * wide, rows[own:], cells[own * PANEL :]
            top = _scores(b_cells, flipped[first:], wide * TILE, offsets, shares, tiles[own * SPAN :])
            put(tops, panel, top)
            put(sums, panel, _shares(b, wide, offsets, top, shares, numbers, to_a[first:]))
            for i in range(panel * PANEL, (panel + 1) * PANEL):
                scale = weights[i] / denominators[i]
                for t in range(i * wide, (i + 1) * wide):
                    put(a, t, get(a, t) * scale)
                    put(to_a, t, get(to_a, t) * scale)
            multiply((numbers, 0, PANEL, 1), (a, first), (to_b, own * wide), (count, PANEL, wide), True)


class Partition(Operation):
    """Σ_i weights_i · log Σ_j exp(a_i·b_j + offsets_j)."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        (queries, width), panels = a.shape, -(-len(a) // PANEL)
        threads = min(torch.get_num_threads(), panels)
        padded = a.new_zeros(panels * PANEL, width + -width % TILE)
        padded[:queries, :width], weights = a, pad(weights, (0, len(padded) - queries))
        flipped, candidates = tiled(padded.view(panels, PANEL, -1).mT), tiled(b)
        shares, (tops, sums) = a.new_empty(threads * len(b), PANEL), a.new_empty(2, panels, PANEL)
        to_a, to_b = torch.zeros_like(padded), b.new_zeros(threads, len(b), padded.shape[1])
        inputs = tiled(padded), flipped, candidates, candidates.view(-1), offsets, weights
        _partition(*inputs, shares, tiled(shares), shares.view(-1), tops, sums, tiled(to_a), tiled(to_b))
        ctx.save_for_backward(to_a[:queries, :width], summed(to_b)[:, :width])
        return torch.dot(weights, (tops + sums.log()).view(-1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(each if gradient == 1 else gradient * each for each in ctx.saved_tensors), None, None
