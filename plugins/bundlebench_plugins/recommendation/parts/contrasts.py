"""Contrasts among a batch's users and among its positive bundles. A repeated row is computed once."""

import torch
from torch import Tensor

from bundlebench.interfaces import Pairs
from bundlebench.nn import gaussian_sums, info_nce, take
from bundlebench_plugins.recommendation.parts.base import Vectors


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


def uniformity(x: Tensor, counts: Tensor) -> Tensor:
    """log mean_{j≠k} exp(−2‖x_j − x_k‖²). Row j stands for `counts[j]` rows."""
    if len(x) == 1:
        return x.new_zeros(())
    copies = counts.to(x)
    rows = copies.sum()
    return torch.log(copies @ (gaussian_sums(2 * x, copies) - 1) / (rows * (rows - 1)))
