"""Losses that models share."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bundlebench.interfaces import Pairs, Sets
from bundlebench.nn.functional import Operation, normalise, take

_BLOCK = 2**22


def pair_scores(users: Tensor, bundles: Tensor, batch: Pairs) -> Tensor:
    """Each pair's inner products with its bundles, from the vectors of the batch's distinct ids."""
    return (take(users, batch.users.places)[:, None] * take(bundles, batch.bundles.places)).sum(-1)


def bpr(scores: Tensor) -> Tensor:
    """The mean of softplus(s⁻ − s⁺). The first column is the positive's."""
    return softplus(scores[:, 1:] - scores[:, :1]).mean()


class _SummedLogPartition(Operation):
    """The gradients are taken on the way, so that only a block of the scores ever exists."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        total, to_a, to_b = a.new_zeros(()), torch.empty_like(a), torch.zeros_like(b)
        step = max(64, _BLOCK // len(b))
        for start in range(0, len(a), step):
            rows = slice(start, start + step)
            scores = a[rows] @ b.T if bias is None else torch.addmm(bias, a[rows], b.T)
            highest = scores.amax(1, keepdim=True)
            shares = scores.sub_(highest).clamp_min_(-60).exp_()  # the floor avoids slow denormal numbers
            sums = shares.sum(1, keepdim=True)
            total += weights[rows] @ (highest + sums.log()).flatten()
            scale = weights[rows, None] / sums
            to_a[rows] = (shares @ b) * scale
            to_b.addmm_(shares.T, a[rows] * scale)
        ctx.save_for_backward(to_a, to_b)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        to_a, to_b = ctx.saved_tensors
        return gradient * to_a, gradient * to_b, None, None


def log_partition(a: Tensor, b: Tensor, counts: Tensor | None = None) -> Tensor:
    """mean_j log Σ_k exp(a_j·b_k). With `counts`, row j of both stands for that many equal rows."""
    if counts is None:
        weights, bias = a.new_full((len(a),), 1 / len(a)), None
    else:
        weights, bias = counts / counts.sum(), counts.log()
    return _SummedLogPartition.of(a, b, weights, bias)


def info_nce(a: Tensor, b: Tensor, temperature: float, counts: Tensor | None = None) -> Tensor:
    """−mean_j log softmax_k(cos(a_j, b_k)/τ) at k = j. With `counts`, row j stands for that many rows."""
    unit_a = normalise(a, temperature**-0.5)
    unit_b = unit_a if b is a else normalise(b, temperature**-0.5)
    matching = (unit_a * unit_b).sum(1)
    mean = matching.mean() if counts is None else (matching * counts).sum() / counts.sum()
    return log_partition(unit_a, unit_b, counts) - mean


def reconstruction(queries: Tensor, candidates: Tensor, targets: Sets) -> Tensor:
    """Each query's mean negative log-likelihood of its targets, under a softmax over all candidates."""
    shares = targets.real / targets.sizes[:, None]
    mean_targets = (take(candidates, targets.members) * shares[..., None]).sum(1)
    return log_partition(queries, candidates) - (queries * mean_targets).sum(1).mean()
