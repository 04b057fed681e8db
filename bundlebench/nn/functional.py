"""Dense operations that models share, each in as few passes over memory as it can."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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


def take(x: Tensor, ids: Tensor | None) -> Tensor:
    """x[ids], with a quick and reproducible backward pass. None is all rows."""
    if ids is None:
        return x
    rows = x.index_select(0, ids.flatten())
    return rows if ids.dim() == 1 else rows.view(*ids.shape, *x.shape[1:])


def places(ids: Tensor | None, wanted: Tensor) -> Tensor:
    """Where each wanted id is among the rows of a tap."""
    return wanted if ids is None else torch.searchsorted(ids, wanted.contiguous())


class _Normalise(Operation):
    @staticmethod
    def forward(ctx: Any, x: Tensor, length: float) -> Tensor:
        norms = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        # A zero row stays zero, and passes no gradient on.
        scale = (length / norms.clamp_min(1e-12)).masked_fill_(norms == 0, 0)
        scaled: Tensor = x * scale
        ctx.save_for_backward(scaled, scale)
        ctx.length = length
        return scaled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        scaled, scale = ctx.saved_tensors
        result = gradient * scaled
        along = result.sum(-1, keepdim=True)
        return torch.addcmul(gradient, scaled, along, value=-1 / ctx.length**2, out=result).mul_(scale), None


def normalise(x: Tensor, length: float = 1) -> Tensor:
    """length · n(x), along the last axis."""
    return _Normalise.of(x, length)


def uniform_integers(like: Tensor) -> Tensor:
    """Uniform whole numbers in [−32768, 32767], in the shape of `like`, from torch's global generator."""
    if not like.is_cpu:
        return torch.randint(-(2**15), 2**15, like.shape, dtype=torch.int16, device=like.device)
    # Cutting each 64-bit word into four numbers is seven times quicker than `torch.rand`.
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(like.numel() // 4 + 1)
    return torch.from_numpy(words.view(np.int16)[: like.numel()]).view(like.shape)


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """Dropout whose rate is rounded to a multiple of 2⁻¹⁶."""
    if not training or rate == 0:
        return x
    # Arithmetic on floats is vectorised; comparisons that give booleans are not.
    threshold = round(rate * 2**16) - 2**15
    return x * uniform_integers(x).to(x.dtype).ge_(threshold).mul_(1 / (1 - rate))


def dot_scorer(users: Tensor, bundles: Tensor) -> Scorer:
    """Scores a user against every bundle by the inner product."""

    def score(queries: Queries) -> Tensor:
        return take(users, torch.as_tensor(queries.ids, device=users.device)) @ bundles.T

    return score
