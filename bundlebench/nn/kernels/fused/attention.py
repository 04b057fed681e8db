"""Self-attention within ragged sets, averaged over each set. No set is padded to another's size."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from bundlebench.nn.kernels.fused.compiling import inlined, kernel
from bundlebench.nn.kernels.fused.rowwise import exp
from bundlebench.nn.kernels.fused.simd import (
    get,
    highest,
    maximum,
    prefetch,
    put,
    total,
    zeros,
)
from bundlebench.nn.kernels.operation import Operation

TILE = 16
"""A row of attention is cut into tiles of so many members. Four queries' tiles fill the registers."""


@inlined
def _logits(members, queries, values, width, flipped, flipped_tiles, base, tiles, out, first):
    """Q Vᵀ, four queries by one tile at a time. `flipped` takes Vᵀ, tile by tile."""
    size = len(members)
    for j in range(tiles * TILE):
        source, place = members[min(j, size - 1)] * width, (base + j // TILE * width) * TILE + j % TILE
        for d in range(width):
            flipped[np.uint64(place + d * TILE)] = values[np.uint64(source + d)]
    for i in range(0, size, 4):
        i1, i2, i3 = min(i + 1, size - 1), min(i + 2, size - 1), min(i + 3, size - 1)
        q0, q1 = np.uint64(members[i] * width), np.uint64(members[i1] * width)
        q2, q3 = np.uint64(members[i2] * width), np.uint64(members[i3] * width)
        for tile in range(tiles):
            s0 = s1 = s2 = s3 = zeros(out)
            for d in range(np.uint64(width)):
                v = get(flipped_tiles, base + tile * width + np.int64(d))
                s0, s1 = s0 + v * queries[q0 + d], s1 + v * queries[q1 + d]
                s2, s3 = s2 + v * queries[q2 + d], s3 + v * queries[q3 + d]
            put(out, first + i * tiles + tile, s0)
            put(out, first + i1 * tiles + tile, s1)
            put(out, first + i2 * tiles + tile, s2)
            put(out, first + i3 * tiles + tile, s3)


@kernel
def _attend(threads, starts, members, firsts, queries, values, q, v, work, work_tiles, masks, attention, out):
    """Each set's attention has a row for each member, and then their mean."""
    width, cells = len(values) // len(v), attention.view(np.float32)
    for thread in prange(threads):
        for s in range(thread, len(out), threads):
            own = members[starts[s] : starts[s + 1]]
            size, first, base = len(own), firsts[s], np.int64(thread) * (len(work_tiles) // threads)
            tiles, mean = (size + TILE - 1) // TILE, zeros(v)
            _logits(own, queries, values, width, work, work_tiles, base, tiles, attention, first)
            means = first + size * tiles
            for tile in range(tiles):
                put(attention, means + tile, zeros(attention))
            for i in range(size):
                row, later = first + i * tiles, members[min(starts[s + 1] + i, len(members) - 1)]
                prefetch(q, later)
                prefetch(v, later)
                top = get(attention, row + tiles - 1) + get(masks, size % TILE)
                put(attention, row + tiles - 1, top)
                for tile in range(tiles - 1):
                    top = maximum(top, get(attention, row + tile))
                most, sums = highest(top), zeros(attention)
                for tile in range(tiles):
                    shares = exp(get(attention, row + tile) - most)
                    put(attention, row + tile, shares)
                    sums = sums + shares
                inverse = np.float32(1) / total(sums)
                for tile in range(tiles):
                    shares = get(attention, row + tile) * inverse
                    put(attention, row + tile, shares)
                    put(attention, means + tile, get(attention, means + tile) + shares * (1 / size))
            for j in range(size):
                mean = mean + get(v, own[j]) * cells[means * TILE + j]
            put(out, s, mean)


@kernel
def _attend_back(threads, starts, members, firsts, q, v, attention, gradient, work, work_tiles, to_q, to_v):
    """Each thread adds to tables of its own. `work` takes the gradients of the logits, and of the weights."""
    cells = attention.view(np.float32)
    for thread in prange(threads):
        base, own_table = np.int64(thread) * (len(work_tiles) // threads), np.int64(thread) * len(v)
        for s in range(thread, len(gradient), threads):
            own = members[starts[s] : starts[s + 1]]
            size, first, upstream = len(own), firsts[s], get(gradient, s)
            tiles = (size + TILE - 1) // TILE
            weights = base + size * tiles
            for j in range(tiles * TILE):
                work[weights * TILE + j] = total(upstream * get(v, own[j])) / size if j < size else 0
            for i in range(size):
                prefetch(q, own[i])
                prefetch(to_q, own_table + own[i])
                prefetch(to_v, own_table + own[i])
                expected = zeros(attention)
                for tile in range(tiles):
                    expected = expected + get(attention, first + i * tiles + tile) * get(
                        work_tiles, weights + tile
                    )
                centre = total(expected)
                for tile in range(tiles):
                    lead = get(work_tiles, weights + tile) - centre
                    put(work_tiles, base + i * tiles + tile, get(attention, first + i * tiles + tile) * lead)
            for i in range(size):
                row, place = get(to_q, own_table + own[i]), np.uint64((base + i * tiles) * TILE)
                for j in range(np.uint64(size)):
                    row = row + get(v, own[j]) * work[place + j]
                put(to_q, own_table + own[i], row)
            for j in range(size):
                row = get(to_v, own_table + own[j]) + upstream * cells[(first + size * tiles) * TILE + j]
                prefetch(v, members[min(starts[s + 1] + j, len(members) - 1)])
                place, step = np.uint64(base * TILE + j), np.uint64(tiles * TILE)
                for i in range(np.uint64(size)):
                    row = row + get(q, own[i]) * work[place + i * step]
                put(to_v, own_table + own[j], row)


_MASKS = torch.tensor([[0 if j < (size or TILE) else -1e30 for j in range(TILE)] for size in range(TILE)])
"""By a set's size modulo the tile, what hides the end of its last tile."""


class Attend(Operation):
    @staticmethod
    def forward(ctx: Any, members: Tensor, sizes: Tensor, queries: Tensor, values: Tensor) -> Tensor:
        q, v, tiles = queries.contiguous(), values.contiguous(), (sizes + TILE - 1) // TILE
        starts, firsts = (torch.cat([n.new_zeros(1), n.cumsum(0)]) for n in (sizes, (sizes + 1) * tiles))
        ctx.room = int(tiles.max()) * max(v.shape[1], int(sizes.max()) + 1)
        work = torch.empty(torch.get_num_threads() * ctx.room, TILE)
        attention, out = torch.empty(int(firsts[-1]), TILE), torch.empty(len(sizes), v.shape[1])
        _attend(
            starts, members, firsts, q.view(-1), v.view(-1), q, v, work.view(-1), work, _MASKS, attention, out
        )
        ctx.save_for_backward(starts, members, firsts, q, v, attention)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        threads, v = torch.get_num_threads(), ctx.saved_tensors[4]
        work, tables = (
            torch.empty(threads * ctx.room, TILE),
            [torch.zeros(threads, *v.shape) for _ in range(2)],
        )
        flat = (each.flatten(0, 1) for each in tables)
        _attend_back(*ctx.saved_tensors, gradient.contiguous(), work.view(-1), work, *flat)
        return None, None, *(each.sum(0) if threads > 1 else each[0] for each in tables)
