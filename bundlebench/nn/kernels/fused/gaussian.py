"""Sums over a Gaussian kernel. It is symmetric, so only the squares on and above its diagonal exist."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from bundlebench.nn.kernels.fused.compiling import inlined, kernel, summed
from bundlebench.nn.kernels.fused.dense import TILE, multiply, tiled
from bundlebench.nn.kernels.fused.rowwise import exp
from bundlebench.nn.kernels.fused.simd import get, put, total
from bundlebench.nn.kernels.operation import Operation

SIDE = 64
"""A square has a row for each of so many later points, and a lane for each of so many earlier ones."""
SPAN = SIDE // TILE


@inlined
def _first_row(early, late):
    return (late * (late + 1) // 2 + early) * SIDE


@inlined
def _add_both_ways(square, early, late, weights, sums):
    """The square times the later points' weights, and its mirror image times the earlier ones'."""
    lanes, each_weight, each_sum = get(sums, early), weights.view(np.float32), sums.view(np.float32)
    for j in range(SIDE):
        lanes = lanes + get(square, j) * each_weight[late * SIDE + j]
        if late != early:
            each_sum[late * SIDE + j] += total(get(square, j) * get(weights, early))
    put(sums, early, lanes)


@kernel
def _sums(threads, points, flipped, halves, weights, squares, tiles, sums):
    """`squares` and `tiles` are the same memory. Each thread adds to sums of its own."""
    panels, width = len(weights), len(points) // len(weights) // SIDE
    for thread in prange(threads):
        each_half = halves.view(np.float32)
        for early in range(np.int64(thread), panels, threads):
            for late in range(early, panels):
                first = _first_row(early, late)
                left, right = (points, late * SIDE * width, width, 1), (flipped, early * width * SPAN)
                multiply(left, right, (tiles, first * SPAN), (SIDE, width, SPAN), False)
                for j in range(SIDE):
                    exponent = get(squares, first + j) - get(halves, early) - each_half[late * SIDE + j]
                    put(squares, first + j, exp(exponent))
                _add_both_ways(squares[first:], early, late, weights, sums[thread * panels :])


@kernel
def _sums_back(threads, points, weights, gradient, squares, work, cells, to_weights, pulls):
    """`work` and `cells` are the same memory. Each thread has a part of it, and of both results."""
    panels, wide = len(weights), len(points) // len(weights) // SIDE
    for thread in prange(threads):
        each_weight, each_gradient = weights.view(np.float32), gradient.view(np.float32)
        base, own, shape = np.int64(thread) * SIDE, pulls[thread * len(points) :], (SIDE, SIDE, wide)
        for early in range(np.int64(thread), panels, threads):
            for late in range(early, panels):
                square = squares[_first_row(early, late) :]
                _add_both_ways(square, early, late, gradient, to_weights[thread * panels :])
                for j in range(SIDE):
                    strength = get(gradient, early) * each_weight[late * SIDE + j]
                    strength = strength + get(weights, early) * each_gradient[late * SIDE + j]
                    put(work, base + j, get(square, j) * strength)
                earlier, later = early * SIDE * wide, late * SIDE * wide
                multiply((cells, base * SIDE, 1, SIDE), (points, later), (own, earlier), shape, True)
                if late != early:
                    multiply((cells, base * SIDE, SIDE, 1), (points, earlier), (own, later), shape, True)


def _in_panels(values: Tensor) -> Tensor:
    return pad(values, (0, -len(values) % SIDE)).reshape(-1, SIDE).contiguous()


class GaussianSums(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        points = pad(x, (0, -x.shape[1] % TILE, 0, -len(x) % SIDE)).contiguous()
        panels, halves = len(points) // SIDE, _in_panels(torch.linalg.vecdot(x, x) / 2)
        squares = x.new_empty(panels * (panels + 1) // 2 * SIDE, SIDE)
        flipped, parts = (
            tiled(points.view(panels, SIDE, -1).mT),
            x.new_zeros(torch.get_num_threads(), len(points)),
        )
        _sums(
            points.view(-1),
            flipped,
            halves,
            _in_panels(weights),
            squares,
            tiled(squares),
            parts.view(-1, SIDE),
        )
        sums = summed(parts)[: len(x)]
        ctx.save_for_backward(x, weights, sums, points, squares)
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (x, weights, sums, points, squares), threads = ctx.saved_tensors, torch.get_num_threads()
        work, parts = x.new_empty(threads * SIDE, SIDE), x.new_zeros(threads, len(points))
        pulls, inputs = x.new_zeros(threads, *points.shape), map(_in_panels, (weights, gradient))
        _sums_back(tiled(points), *inputs, squares, work, work.view(-1), parts.view(-1, SIDE), tiled(pulls))
        to_weights, pulled = summed(parts)[: len(x)], summed(pulls)[: len(x), : x.shape[1]]
        # A pair pulls each of its points by the difference between them.
        return pulled.addcmul(x, (gradient * sums + weights * to_weights)[:, None], value=-1), to_weights
