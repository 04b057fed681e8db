"""Self-attention within ragged sets, averaged over each set. No set is padded to another's size.

A set's attention is kept with a row for each value and a lane for each query, so that the softmax goes down
the rows. Its last row holds what normalises each lane, and 0 in the lanes that are past the set's end.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from bundlebench.nn.kernels.fused.compiling import inlined, kernel, summed
from bundlebench.nn.kernels.fused.dense import ROWS, TILE, product, tiled
from bundlebench.nn.kernels.fused.rowwise import dot, exp
from bundlebench.nn.kernels.fused.simd import above, get, maximum, prefetch, put, total, transpose, zeros
from bundlebench.nn.kernels.operation import Operation

_LANES = torch.arange(float(TILE))[None]


@inlined
def _gather(table, own, wide, out):
    for j in range(len(own)):
        for t in range(wide):
            put(out, j * wide + t, get(table, own[j] * wide + t))


@inlined
def _fetch(table, members, rows, t, wide):
    """A tile of each of a few members. Fetched little by little, they arrive while a product is computed."""
    for j in rows:
        prefetch(table, members[min(j, len(members) - 1)] * wide + t)


@inlined
def _flip(queries, size, span, wide, out):
    for tile in range(size * wide, span * TILE * wide):
        put(queries, tile, zeros(queries))
    for t in range(span):
        for d in range(wide):
            transpose(queries, t * TILE * wide + d, wide, out, d * TILE * span + t, span)


@inlined
def _softmax(table, size, span, lanes, means):
    """The logits become exponentials, and `means` gets each value's mean attention."""
    for t in range(span):
        top, sums = get(table, t), zeros(table)
        for j in range(size):
            top = maximum(top, get(table, j * span + t))
        for j in range(size):
            put(table, j * span + t, exp(get(table, j * span + t) - top))
            sums = sums + get(table, j * span + t)
        put(table, size * span + t, above(size - t * TILE, lanes) / sums)
    for j in range(size):
        shares = zeros(table)
        for t in range(span):
            shares = shares + get(table, j * span + t) * get(table, size * span + t)
        means[j] = total(shares) / np.float32(size)


@inlined
def _softmax_back(table, size, span, to_means, out):
    for t in range(span):
        inverse, centre = get(table, size * span + t), zeros(table)
        for j in range(size):
            centre = centre + get(table, j * span + t) * to_means[j]
        for j in range(size):
            put(out, j * span + t, get(table, j * span + t) * ((to_means[j] - centre * inverse) * inverse))


@kernel
def _attend(threads, starts, members, firsts, wide, q, v, lanes, work, cells, attention, means, out):
    """A row is `wide` tiles, and a row of attention `span`. `work` and `cells` are the same memory."""
    room = len(work) // threads // 3
    for thread in prange(threads):
        base = 3 * room * np.int64(thread)
        values, queries, flipped = work[base:], work[base + room :], work[base + 2 * room :]
        for s in range(np.int64(thread), len(starts) - 1, threads):
            own, later = members[starts[s] : starts[s + 1]], members[min(starts[s + 1], len(members) - 1) :]
            size, span, table = len(own), (len(own) + TILE - 1) // TILE, attention[firsts[s] :]
            _gather(v, own, wide, values)
            _gather(q, own, wide, queries)
            _flip(queries, size, span, wide, flipped)
            for i in range(0, size, ROWS):
                rows = range(i, min(i + ROWS, size))
                for t in range(max(span, wide)):
                    _fetch(q, later, rows, t, wide)
                    _fetch(v, later, rows, t, wide)
                    if t < span:
                        numbers = cells, base * TILE, wide * TILE, 1
                        logits = product(numbers, rows, (flipped, t, span), wide * TILE)
                        for j in rows:
                            put(table, j * span + t, logits[j - i])
            _softmax(table, size, span, get(lanes, 0), means[starts[s] :])
            for t in range(wide):
                mean = zeros(out)
                for j in range(size):
                    mean = mean + get(values, j * wide + t) * means[starts[s] + j]
                put(out, s * wide + t, mean)


@kernel
def _attend_back(
    threads, starts, members, firsts, wide, q, v, attention, means, back, work, cells, to_q, to_v
):
    """Each thread adds to tables of its own."""
    room = len(work) // threads // 4
    for thread in prange(threads):
        base, own_q, own_v = 4 * room * np.int64(thread), to_q[thread * len(v) :], to_v[thread * len(v) :]
        values, queries, to_means = (
            work[base + room :],
            work[base + 2 * room :],
            cells[(base + 3 * room) * TILE :],
        )
        for s in range(np.int64(thread), len(starts) - 1, threads):
            own, later = members[starts[s] : starts[s + 1]], members[min(starts[s + 1], len(members) - 1) :]
            size, span, gradient = len(own), (len(own) + TILE - 1) // TILE, back[s * wide :]
            if dot(gradient, gradient, range(wide)) == 0:  # the batch does not reach this set
                continue
            _gather(q, own, wide, queries)
            _gather(v, own, wide, values)
            for j in range(size):
                to_means[j] = dot(gradient, values[j * wide :], range(wide)) / np.float32(size)
            _softmax_back(attention[firsts[s] :], size, span, to_means, work[base:])
            for i in range(0, size, ROWS):
                rows = range(i, min(i + ROWS, size))
                for t in range(wide):
                    _fetch(own_q, own, rows, t, wide)
                    _fetch(q, later, rows, t, wide)
                    found = product((cells, base * TILE, 1, span * TILE), rows, (values, t, wide), size)
                    for j in rows:
                        put(own_q, own[j] * wide + t, get(own_q, own[j] * wide + t) + found[j - i])
                        prefetch(attention, firsts[s + 1] + j * wide + t)
                    _fetch(own_v, own, rows, t, wide)
                    _fetch(v, later, rows, t, wide)
                    found = product((cells, base * TILE, span * TILE, 1), rows, (queries, t, wide), size)
                    for j in rows:
                        direct = get(gradient, t) * means[starts[s] + j]
                        put(own_v, own[j] * wide + t, get(own_v, own[j] * wide + t) + found[j - i] + direct)


class Attend(Operation):
    @staticmethod
    def forward(ctx: Any, members: Tensor, sizes: Tensor, queries: Tensor, values: Tensor) -> Tensor:
        q, v, spans = tiled(queries), tiled(values), (sizes + TILE - 1) // TILE
        starts, firsts = (torch.cat([n.new_zeros(1), n.cumsum(0)]) for n in (sizes, (sizes + 1) * spans))
        wide, span, ctx.width = len(v) // len(values), int(spans.max()), values.shape[1]
        ctx.sets, ctx.room = (starts, members, firsts, wide), span * TILE * max(span, wide)
        work = v.new_empty(3 * torch.get_num_threads() * ctx.room, TILE)
        attention, means = v.new_empty(int(firsts[-1]), TILE), v.new_empty(len(members))
        out = v.new_empty(len(sizes), wide * TILE)
        _attend(*ctx.sets, q, v, _LANES, work, work.view(-1), attention, means, tiled(out))
        ctx.save_for_backward(q, v, attention, means)
        return out[:, : ctx.width].contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        threads, wide, v = torch.get_num_threads(), ctx.sets[-1], ctx.saved_tensors[1]
        work = v.new_empty(4 * threads * ctx.room, TILE)
        tables = [v.new_zeros(threads, len(v) // wide, wide * TILE) for _ in range(2)]
        _attend_back(*ctx.sets, *ctx.saved_tensors, tiled(gradient), work, work.view(-1), *map(tiled, tables))
        return None, None, *(summed(each)[:, : ctx.width] for each in tables)
