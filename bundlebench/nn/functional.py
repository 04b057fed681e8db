"""Dense operations that models share, each in as few passes over memory as it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from bundlebench.interfaces import Queries, Scorer


class Operation(torch.autograd.Function):
    """An operation with a hand-written backward pass."""

    @classmethod
    def of(cls, *inputs: Any) -> Tensor:
        return cls.apply(*inputs)  # type: ignore[no-any-return, no-untyped-call]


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


class _AddNormalised(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, length: float, plus: Tensor | None) -> Tensor:
        norms = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        # A zero row stays zero, and passes no gradient on.
        inverse: Tensor = norms.clamp_min(1e-12).reciprocal_().mul_(norms.sign())
        ctx.save_for_backward(x, inverse)
        ctx.scale = scale = inverse * length
        return x * scale if plus is None else torch.addcmul(plus, x, scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        x, inverse = ctx.saved_tensors
        result = gradient * x
        along = result.sum(-1, keepdim=True).mul_(inverse).mul_(inverse)
        torch.addcmul(gradient, x, along, value=-1, out=result).mul_(ctx.scale)
        return result, None, gradient if ctx.needs_input_grad[2] else None


def normalise(x: Tensor, length: float = 1, plus: Tensor | None = None) -> Tensor:
    """length · n(x), along the last axis. Adding `plus` here saves a pass."""
    return _AddNormalised.of(x, length, plus)


def layer_sum(layers: Sequence[Tensor], weights: Sequence[float] | None = None) -> Tensor:
    """w₀F₀ + Σ w_l n(F_l). Without weights, each is 1."""
    total = layers[0] * weights[0] if weights else layers[0]
    for number, layer in enumerate(layers[1:], 1):
        total = normalise(layer, weights[number] if weights else 1, plus=total)
    return total


def uniform_integers(like: Tensor) -> Tensor:
    """Uniform whole numbers in [−32768, 32767], in the shape of `like`, from torch's global generator."""
    if not like.is_cpu:
        return torch.randint(-(2**15), 2**15, like.shape, dtype=torch.int16, device=like.device)
    # Cutting each 64-bit word into four numbers is seven times quicker than `torch.rand`.
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(like.numel() // 4 + 1)
    return torch.from_numpy(words.view(np.int16)[: like.numel()]).view(like.shape)


class _Masked(Operation):
    """x · mask · scale in one pass, each way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.mask, ctx.scale = mask, scale
        return torch.addcmul(x.new_zeros(()), x, mask, value=scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Masked.of(gradient, ctx.mask, ctx.scale), None, None


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """Dropout whose rate is rounded down to a multiple of 2⁻¹⁶."""
    if not training or rate == 0:
        return x
    # A comparison in place is vectorised; one that gives booleans is not.
    kept = uniform_integers(x).ge_(int(rate * 2**16) - 2**15)
    return _Masked.of(x, kept.to(x.dtype), 1 / (1 - rate))


def dot_scorer(users: Tensor, bundles: Tensor) -> Scorer:
    """Scores a user against every bundle by the inner product."""

    def score(queries: Queries) -> Tensor:
        return take(users, torch.as_tensor(queries.ids, device=users.device)) @ bundles.T

    return score
