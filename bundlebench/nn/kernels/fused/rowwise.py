"""What is done to each row by itself: the exponential, normalising, and activation with dropout."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from bundlebench.nn.kernels.fused.compiling import inlined, kernel, share
from bundlebench.nn.kernels.fused.simd import above, get, maximum, power_of_two, put, rounded_product, total
from bundlebench.nn.kernels.operation import Operation

LEAK = np.float32(0.01)
LOG2_E, LN_2 = math.log2(math.e), math.log(2)


@inlined
def exp(x):
    """For x ≤ 0: a power of two, times Taylor's series of what is left. It is exact to float32."""
    x = maximum(-60, x)  # the floor avoids slow denormal numbers
    whole = rounded_product(x, LOG2_E)
    r = x - whole * LN_2
    series = (((((r * (1 / 720) + 1 / 120) * r + 1 / 24) * r + 1 / 6) * r + 1 / 2) * r + 1) * r + 1
    return series * power_of_two(whole)


def strip_width(width: int) -> int:
    """A sum of rows wider than 64 would not fit in the registers, so they are taken in strips."""
    return min(width, 64)


@inlined
def inverse_length(squares):
    """A zero row stays zero, and passes no gradient on."""
    return np.float32(1) / max(np.sqrt(squares), np.float32(1e-12)) if squares != 0 else np.float32(0)


@inlined
def dot(x, y, strips):
    found = np.float32(0)
    for strip in strips:
        found += total(get(x, strip) * get(y, strip))
    return found


@kernel
def _normalise(threads, x, strips, length, plus, out):
    for thread in prange(threads):
        for n in share(len(x) // strips, thread, threads):
            row = range(n * strips, (n + 1) * strips)
            scale = length * inverse_length(dot(x, x, row))
            for k in row:
                put(out, k, get(x, k) * scale + get(plus, k) if len(plus) else get(x, k) * scale)


@kernel
def _normalise_back(threads, x, strips, length, gradient, out):
    for thread in prange(threads):
        for n in share(len(x) // strips, thread, threads):
            row = range(n * strips, (n + 1) * strips)
            inverse = inverse_length(dot(x, x, row))
            along = dot(gradient, x, row) * inverse * inverse
            for k in row:
                put(out, k, (get(gradient, k) - get(x, k) * along) * (inverse * length))


class Normalise(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, length: float, plus: Tensor | None) -> Tensor:
        rows, out = x.reshape(-1, strip_width(x.shape[-1])).contiguous(), x.new_empty(x.shape)
        added = rows[:0] if plus is None else plus.reshape(rows.shape).contiguous()
        ctx.settings = x.shape[-1] // rows.shape[1], float(length)
        _normalise(rows, *ctx.settings, added, out.view_as(rows))
        ctx.save_for_backward(rows)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        (rows,), out = ctx.saved_tensors, gradient.new_empty(gradient.shape)
        _normalise_back(rows, *ctx.settings, gradient.reshape(rows.shape).contiguous(), out.view_as(rows))
        return out, None, gradient if ctx.needs_input_grad[2] else None


@kernel
def _join(threads, new, old, new_draws, old_draws, lowest, scale, unit, out_new, out_old, inverses):
    for thread in prange(threads):
        for n in share(len(new), thread, threads):
            message = get(new, n)
            first = maximum(message, message * LEAK) * above(get(new_draws, n), lowest)
            second = get(old, n) * above(get(old_draws, n), lowest)
            inverses[n] = inverse_length((total(first * first) + total(second * second)) * scale * scale)
            factor = scale * inverses[n] if unit else scale
            put(out_new, n, first * factor)
            put(out_old, n, second * factor)


@kernel
def _join_back(threads, out_new, out_old, old_draws, lowest, scale, unit, inverses, g_new, g_old, new, old):
    for thread in prange(threads):
        for n in share(len(new), thread, threads):
            first, to_first, to_second = get(out_new, n), get(g_new, n), get(g_old, n)
            factor = scale * inverses[n] if unit else scale
            if unit:
                along = total(to_first * first) + total(to_second * get(out_old, n))
                to_first, to_second = to_first - first * along, to_second - get(out_old, n) * along
            # A dropped entry is exactly 0, so the output's sign gives both the mask and the slope.
            put(new, n, to_first * (above(first, 0) + above(0, first) * LEAK) * factor)
            put(old, n, to_second * above(get(old_draws, n), lowest) * factor)


class Join(Operation):
    @staticmethod
    def forward(
        ctx: Any, new: Tensor, old: Tensor, draws: Tensor, lowest: int, scale: float, unit: bool
    ) -> Tensor:
        out, inverses, widths = (
            new.new_empty(draws.shape),
            new.new_empty(len(new)),
            [new.shape[1], old.shape[1]],
        )
        ctx.settings, ctx.widths = (lowest - 0.5, scale, unit), widths
        parts = new.contiguous(), old.contiguous(), *draws.split(widths, 1)
        _join(*parts, *ctx.settings, *out.split(widths, 1), inverses)
        ctx.save_for_backward(out, parts[3], inverses)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out, draws, inverses = ctx.saved_tensors
        new, old = (torch.empty(len(out), width) for width in ctx.widths)
        gradients = gradient.contiguous().split(ctx.widths, 1)
        _join_back(*out.split(ctx.widths, 1), draws, *ctx.settings, inverses, *gradients, new, old)
        return new, old, None, None, None, None
