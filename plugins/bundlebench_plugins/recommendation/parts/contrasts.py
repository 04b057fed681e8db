"""Contrasts among a batch's users and among its positive bundles. A repeated row is computed once."""

import math
from typing import Any

import torch
from torch import Tensor

from bundlebench.interfaces import Pairs
from bundlebench.nn import Operation, info_nce, take
from bundlebench_plugins.recommendation.parts.base import Vectors

_BLOCK = 256


def cross_contrast(users: Vectors, bundles: Vectors, batch: Pairs, temperature: float) -> Tensor:
    """NCE(U, U′) + NCE(B, B′), between two views."""
    (users_i, users_b), (bundles_i, bundles_b), positives = users, bundles, batch.positives
    return info_nce(users_i, users_b, temperature, batch.users.counts) + info_nce(
        take(bundles_i, positives.ids), take(bundles_b, positives.ids), temperature, positives.counts
    )


def self_contrast(users: Tensor, bundles: Tensor, batch: Pairs, temperature: float) -> Tensor:
    """NCE(U, U) + NCE(B, B), which spreads the rows apart."""
    positives = take(bundles, batch.positives.ids)
    return info_nce(users, users, temperature, batch.users.counts) + info_nce(
        positives, positives, temperature, batch.positives.counts
    )


class _Uniformity(Operation):
    """The gradient is taken on the way, so that only a block of the upper triangle ever exists."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, counts: Tensor) -> Tensor:
        # exp(−2‖a − b‖²) = exp(−2‖a‖²) exp(4a·b) exp(−2‖b‖²). The outer factors join the counts.
        weights = counts * torch.exp(-2 * x.square().sum(1))
        weighted, scaled = x * weights[:, None], x * (4 * math.log2(math.e))
        sums, pulls = torch.zeros_like(weights), torch.zeros_like(x)
        step = _BLOCK if x.is_cpu else 32 * _BLOCK
        for start in range(0, len(x), step):
            rows, onward, later = slice(start, start + step), slice(start, None), slice(start + step, None)
            closeness = (scaled[rows] @ x[onward].T).exp2_()
            closeness.diagonal().zero_()
            sums[rows].addmv_(closeness, weights[onward])
            pulls[rows].addmm_(closeness, weighted[onward])
            sums[later].addmv_(closeness[:, step:].T, weights[rows])
            pulls[later].addmm_(closeness[:, step:].T, weighted[rows])
        total = weights @ sums + counts @ (counts - 1)  # a row's copies are at distance 0
        ctx.save_for_backward(pulls.addcmul_(x, sums[:, None], value=-1).mul_(8 * weights[:, None] / total))
        return torch.log(total / (counts.sum() * (counts.sum() - 1)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.saved_tensors[0], None


def uniformity(x: Tensor, counts: Tensor) -> Tensor:
    """log mean_{j<k} exp(−2‖x_j − x_k‖²), for rows of length at most 1. Row j stands for `counts[j]` rows."""
    if len(x) == 1:
        return x.new_zeros(())
    return _Uniformity.of(x, counts.to(x))
