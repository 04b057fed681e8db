"""The small dense product inside the attention and softmax kernels."""

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from bundlebench.nn.kernels.fused.compiling import inlined
from bundlebench.nn.kernels.fused.simd import get, put, zeros

TILE, ROWS = 16, 6
"""Rows are cut into tiles of so many numbers. A tile of each of so many rows fills the registers."""


def tiled(x: Tensor) -> Tensor:
    """The rows' tiles, one after another. Zeros fill each row's last."""
    spare = -x.shape[-1] % TILE
    return (pad(x, (0, spare)) if spare else x).reshape(-1, TILE).contiguous()


@inlined
def product(left, rows, right, depth):
    """One tile of each of up to six rows of left · right, where right has `depth` rows.

    `left` is a list of numbers, the place of its first, and the steps to its next row and its next column.
    `right` is a list of tiles, the place of its first, and the step to its next row.
    """
    (numbers, corner, down, across), (tiles, first, step) = left, right
    last = corner + (rows.stop - 1) * down  # it is computed again in the place of any row past it
    r0 = corner + rows.start * down
    r1, r2, r3, r4 = (
        min(r0 + down, last),
        min(r0 + 2 * down, last),
        min(r0 + 3 * down, last),
        min(r0 + 4 * down, last),
    )
    s0 = s1 = s2 = s3 = s4 = s5 = zeros(tiles)
    for k in range(depth):
        tile, column = get(tiles, first + k * step), k * across
        s0, s1 = s0 + tile * numbers[np.uint64(r0 + column)], s1 + tile * numbers[np.uint64(r1 + column)]
        s2, s3 = s2 + tile * numbers[np.uint64(r2 + column)], s3 + tile * numbers[np.uint64(r3 + column)]
        s4, s5 = s4 + tile * numbers[np.uint64(r4 + column)], s5 + tile * numbers[np.uint64(last + column)]
    return s0, s1, s2, s3, s4, s5


@inlined
def multiply(left, right, out, shape, add):
    """out = left · right, or += with `add`. `shape` has the rows of out and of right, and a row's tiles."""
    (tiles, first), (target, start), (count, depth, span) = right, out, shape
    for i in range(0, count, ROWS):
        rows = range(i, min(i + ROWS, count))
        for t in range(span):
            found = product(left, rows, (tiles, first + t, span), depth)
            for n in range(ROWS):  # a fixed count keeps the sums in their registers
                place = start + (i + n) * span + t
                if i + n < count:
                    put(target, place, get(target, place) + found[n] if add else found[n])
