"""Dense operations that models share, each in as few passes over memory as it can."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, leaky_relu

from bundlebench.interfaces import Array, Queries, Scorer
from bundlebench.nn.kernels import STRIP_WIDTHS, ascending, compiled_for
from bundlebench.nn.kernels.operation import Operation


def table(rows: int, width: int, uniform: bool = False) -> nn.Parameter:
    """A trainable table with Xavier's initialisation."""
    initialise = nn.init.xavier_uniform_ if uniform else nn.init.xavier_normal_
    return nn.Parameter(initialise(torch.empty(rows, width)))


def linear(inputs: int, outputs: int, bias: bool = True, bias_std: float = 0) -> nn.Linear:
    """A layer with Xavier-normal weights."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_normal_(layer.weight)
    if bias:
        nn.init.normal_(layer.bias, std=bias_std)
    return layer


class _Take(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ids: Tensor) -> Tensor:
        ctx.ids, ctx.rows = ids, len(x)
        return x.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if ascending(ctx.ids, ctx.rows):
            return gradient.new_zeros(ctx.rows, gradient.shape[1]).index_add_(0, ctx.ids, gradient), None
        # Summing each row's copies as a bag is three times quicker than `index_add`.
        copies = torch.bincount(ctx.ids, minlength=ctx.rows)
        order = torch.from_numpy(ctx.ids.numpy().argsort(kind="stable"))
        return embedding_bag(order, gradient.contiguous(), copies.cumsum(0) - copies, mode="sum"), None


def take(x: Tensor, ids: Tensor | None) -> Tensor:
    """x[ids], with a quick and reproducible backward pass. None is all rows."""
    if ids is None:
        return x
    large = x.requires_grad and x.is_cpu and x.dim() == 2 and ids.numel() > 4096
    rows = _Take.of(x, ids.flatten()) if large else x.index_select(0, ids.flatten())
    return rows if ids.dim() == 1 else rows.view(*ids.shape, *x.shape[1:])


def places(ids: Tensor | None, wanted: Tensor) -> Tensor:
    """Where each wanted id is among the rows of a tap."""
    return wanted if ids is None else torch.searchsorted(ids, wanted.contiguous())


def normalise(x: Tensor, length: float = 1, plus: Tensor | None = None) -> Tensor:
    """length · n(x), along the last axis. Adding `plus` here saves a pass."""
    fits = plus is None or (plus.shape, plus.dtype) == (x.shape, x.dtype)
    if fits and (fused := compiled_for(x, widths=STRIP_WIDTHS)):
        return fused.Normalise.of(x, length, plus)  # type: ignore[no-any-return]
    norms = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    # A zero row stays zero, and passes no gradient on.
    scale: Tensor = norms.clamp_min(1e-12).reciprocal() * norms.detach().sign() * length
    return x * scale if plus is None else torch.addcmul(plus, x, scale)


def layer_sum(layers: Sequence[Tensor], weights: Sequence[float] | None = None, unit: bool = True) -> Tensor:
    """w₀F₀ + Σ w_l n(F_l), or without `unit` the same with no n. Without weights, each is 1."""
    first, *others = weights or [1] * len(layers)
    total = layers[0] if first == 1 else layers[0] * first
    for layer, weight in zip(layers[1:], others, strict=True):
        total = normalise(layer, weight, plus=total) if unit else total.add(layer, alpha=weight)
    return total


def uniform_integers(
    like: Tensor, draw: Callable[[np.random.SFC64, int], Array] = np.random.SFC64.random_raw
) -> Tensor:
    """Uniform whole numbers in [−32768, 32767], in the shape of `like`, from torch's global generator."""
    if not like.is_cpu:
        return torch.randint(-(2**15), 2**15, like.shape, dtype=torch.int16, device=like.device)
    # Cutting each 64-bit word into four numbers is seven times quicker than `torch.rand`.
    words = draw(np.random.SFC64(int(torch.randint(2**62, ()))), like.numel() // 4 + 1)
    return torch.from_numpy(words.view(np.int16)[: like.numel()]).view(like.shape)


def noised(x: Tensor, size: float) -> Tensor:
    """x + size · sign(x) ⊙ n(R), with R uniform on [0, 1). A zero row stays zero."""
    if size == 0:
        return x
    with torch.no_grad():
        noise = uniform_integers(x).float().copysign_(x)
        scale = size * x.any(1, keepdim=True) / torch.linalg.vector_norm(noise, dim=1, keepdim=True)
    return x.addcmul(noise, scale)


def _lowest_kept(rate: float) -> int:
    return int(rate * 2**16) - 2**15


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """Dropout whose rate is rounded down to a multiple of 2⁻¹⁶."""
    if not training or rate == 0:
        return x
    # A comparison in place is vectorised; one that gives booleans is not.
    return x * uniform_integers(x).ge_(_lowest_kept(rate)).to(x.dtype).div_(1 - rate)


def joined(new: Tensor, old: Tensor, rate: float, unit: bool = False) -> Tensor:
    """Dropout(LeakyReLU(new) | old), perhaps with rows of unit length."""
    if rate and new.shape[:-1] == old.shape[:-1] == (len(new),) and (fused := compiled_for(new, old)):
        draws = uniform_integers(new[:, :1].expand(-1, new.shape[1] + old.shape[1]), fused.random_words)
        return fused.Join.of(new, old, draws, _lowest_kept(rate), 1 / (1 - rate), unit)  # type: ignore[no-any-return]
    rows = dropout(torch.cat([leaky_relu(new), old], 1), rate)
    return normalise(rows) if unit else rows


def dot_scorer(users: Tensor, bundles: Tensor) -> Scorer:
    """Scores a user against every bundle by the inner product."""

    def score(queries: Queries) -> Tensor:
        return take(users, torch.as_tensor(queries.ids, device=users.device)) @ bundles.T

    return score
