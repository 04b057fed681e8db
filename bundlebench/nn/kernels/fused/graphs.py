"""Sparse products, joined to their self-loops, noise, normalising and layer sum.

Each output row is gathered and written once, by one thread. A backward pass gathers over the transpose, so it
needs no zeroed table, and the result does not depend on the number of threads. A table may hold only some
nodes: its `places` then give each node's row, or −1. An empty list of rows or places means all the nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from bundlebench.nn.kernels.fused.compiling import inlined, kernel, share
from bundlebench.nn.kernels.fused.rowwise import inverse_length, strip_width
from bundlebench.nn.kernels.fused.simd import get, prefetch, put, total, with_sign, zeros
from bundlebench.nn.kernels.operation import Operation

_ALL, _NO_LOOPS = np.zeros(0, np.int64), np.zeros(0, np.float32)
_EVERYWHERE = np.zeros(0, np.int32)
SIDES = 0, 1
AHEAD = np.uint64(12)
"""In edges, how early a row is fetched."""


@inlined
def _find(places, node):
    return np.int64(places[np.uint64(node)]) if len(places) else np.int64(node)


@inlined
def _received(starts, columns, weights, loops, node, x, places, own, own_places):
    """A node's row of the product."""
    row, last = zeros(x), np.uint64(len(columns) - 1)
    for edge in range(starts[node], starts[node + np.uint64(1)]):
        place, later = np.int64(columns[edge]), np.int64(columns[min(edge + AHEAD, last)])
        if len(places):
            place, later = places[np.uint64(place)], max(places[np.uint64(later)], 0)
        prefetch(x, later)
        if place >= 0:
            row = row + get(x, place) * weights[edge]
    place = _find(own_places, node) if len(loops) else -1
    if place >= 0:
        row = row + get(own, place) * loops[node]
    return row


@inlined
def _through_normalising(row, gradient, length):
    inverse = inverse_length(total(row * row))
    return (gradient - row * (total(gradient * row) * inverse * inverse)) * (inverse * length)


@kernel
def _product(threads, starts, columns, weights, loops, rows, x, places, own, own_places, out):
    for thread in prange(threads):
        for n in share(len(out), thread, threads):
            node = np.uint64(_find(rows, n))
            put(out, n, _received(starts, columns, weights, loops, node, x, places, own, own_places))


@kernel
def _layer(
    threads, starts, columns, weights, loops, rows, x, own, draws, noise, out, summed, mix, unit, sums
):
    """F = A x with noise; and where a node is `summed`, sums = mix₀ · own + mix₁ · sums + mix₂ · n(F)."""
    for thread in prange(threads):
        for n in share(len(out), thread, threads):
            node = np.uint64(_find(rows, n))
            row = _received(starts, columns, weights, loops, node, x, summed[:0], own, summed[:0])
            squares = total(row * row)
            if len(draws) and squares != 0:
                drawn = get(draws, n)
                row = row + with_sign(drawn, row) * (noise * inverse_length(total(drawn * drawn)))
                squares = total(row * row)
            put(out, n, row)
            place = _find(summed, node)
            if place >= 0:
                before = get(sums, place) if mix[1] else get(own, node) * mix[0]
                put(sums, place, before + row * (mix[2] * inverse_length(squares) if unit else mix[2]))


@kernel
def _layer_back(
    threads,
    starts,
    columns,
    weights,
    loops,
    rows,
    x,
    places,
    own,
    own_places,
    layer,
    summed,
    sums,
    mix,
    unit,
    out,
):
    """A layer's gradient: from the layer above, if there is one, and from the sums."""
    for thread in prange(threads):
        for n in share(len(out), thread, threads):
            node, row = np.uint64(_find(rows, n)), zeros(out)
            if len(x) or len(own):
                row = _received(starts, columns, weights, loops, node, x, places, own, own_places)
            place = _find(summed, node)
            if place >= 0:
                gradient = get(sums, place)
                row = row + (_through_normalising(get(layer, n), gradient, mix) if unit else gradient * mix)
            put(out, n, row)


def _arrays(operator: Any, loops: Tensor | None = None) -> tuple[Any, ...]:
    matrix = operator.matrix
    indices = (part.astype(np.int32, copy=False).view(np.uint32) for part in (matrix.indptr, matrix.indices))
    return (
        *indices,
        matrix.data.astype(np.float32, copy=False),
        _NO_LOOPS if loops is None else loops.view(-1),
    )


def _listed(rows: Tensor | None) -> Any:
    return _ALL if rows is None else rows.long().contiguous()


def _places(rows: Tensor | None, nodes: int) -> Any:
    if rows is None:
        return _EVERYWHERE
    places = np.full(nodes, -1, np.int32)
    places[rows.numpy()] = np.arange(len(rows))
    return places


def _table(like: Tensor, rows: Tensor | None, nodes: int) -> Tensor:
    return like.new_empty(nodes if rows is None else len(rows), like.shape[1])


def _times(operator: Any, rows: Tensor | None, columns: Tensor | None, x: Tensor) -> Tensor:
    out, x = _table(x, rows, operator.shape[0]), x.contiguous()
    places, width = _places(columns, operator.shape[1]), strip_width(x.shape[1])
    for strip, target in zip(x.split(width, 1), out.split(width, 1), strict=True):
        _product(*_arrays(operator), _listed(rows), strip, places, strip, _EVERYWHERE, target)
    return out


class Product(Operation):
    """(A x)[rows], where x holds only the `columns`."""

    @staticmethod
    def forward(ctx: Any, operator: Any, rows: Tensor | None, columns: Tensor | None, x: Tensor) -> Tensor:
        ctx.parts = operator, rows, columns
        return _times(operator, rows, columns, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operator, rows, columns = ctx.parts
        return None, None, None, _times(operator.T, columns, rows, gradient)


def _towards(graph: Any, side: int, back: bool = False) -> tuple[Any, ...]:
    """What brings a side its messages, or going back its gradients."""
    operators = graph.to_left, graph.to_right
    return _arrays(operators[1 - side].T if back else operators[side], graph.loops and graph.loops[side])


class Hop(Operation):
    """One hop over a two-sided graph."""

    @staticmethod
    def forward(ctx: Any, graph: Any, rows: Sequence[Tensor | None], *sides: Tensor) -> tuple[Tensor, ...]:
        x = [each.contiguous() for each in sides]
        out = tuple(_table(x[s], rows[s], len(x[s])) for s in SIDES)
        for s in SIDES:
            _product(*_towards(graph, s), _listed(rows[s]), x[1 - s], _EVERYWHERE, x[s], _EVERYWHERE, out[s])
        ctx.graph, ctx.places = graph, [_places(rows[s], len(x[s])) for s in SIDES]
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        g, places = [each.contiguous() for each in gradients], ctx.places
        out = [_table(g[0], None, nodes) for nodes in ctx.graph.to_left.shape]
        for s in SIDES:
            _product(*_towards(ctx.graph, s, True), _ALL, g[1 - s], places[1 - s], g[s], places[s], out[s])
        return None, None, *out


class Propagate(Operation):
    """The weighted sum of a two-sided graph's layers, at the wanted rows."""

    @staticmethod
    def forward(
        ctx: Any,
        graph: Any,
        rows: Sequence[Tensor | None],
        weights: Sequence[float],
        noise: float,
        draw: Callable[[Tensor], Tensor],
        unit: bool,
        *sides: Tensor,
    ) -> tuple[Tensor, ...]:
        layers, nodes = [[each.contiguous() for each in sides]], graph.to_left.shape
        summed = [_places(rows[s], nodes[s]) for s in SIDES]
        sums = tuple(_table(sides[s], rows[s], nodes[s]) for s in SIDES)
        for depth, weight in enumerate(weights[1:], 1):
            x, wanted = layers[-1], rows if depth == len(weights) - 1 else (None, None)
            mix = np.array([weights[0], depth > 1, weight], np.float32)
            layers.append([_table(x[s], wanted[s], nodes[s]) for s in SIDES])
            for s, out in enumerate(layers[-1]):
                draws = draw(out) if noise else torch.empty(0, out.shape[1], dtype=torch.int16)
                inputs = _listed(wanted[s]), x[1 - s], x[s], draws, float(noise)
                _layer(*_towards(graph, s), *inputs, out, summed[s], mix, unit, sums[s])
        ctx.parts = graph, rows, weights, unit, summed, layers[1:] if unit else None
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        graph, rows, weights, unit, summed, layers = ctx.parts
        sums, nodes = [each.contiguous() for each in gradients], graph.to_left.shape
        above, places = [each[:0] for each in sums], summed
        for depth in reversed(range(len(weights))):
            last, normalised = depth == len(weights) - 1, unit and depth > 0
            wanted = rows if last else (None, None)
            out = [_table(sums[s], wanted[s], nodes[s]) for s in SIDES]
            for s in SIDES:
                inputs = _listed(wanted[s]), above[1 - s], places[1 - s], above[s], places[s]
                own = layers[depth - 1][s] if normalised else out[s], summed[s], sums[s]
                _layer_back(
                    *_towards(graph, s, True), *inputs, *own, float(weights[depth]), normalised, out[s]
                )
            above, places = out, summed if last else [_EVERYWHERE] * 2
        return None, None, None, None, None, None, *above
