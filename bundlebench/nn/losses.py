"""Losses that models share."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, softplus

from bundlebench.interfaces import Distinct, Pairs, Sets
from bundlebench.nn.functional import normalise, take
from bundlebench.nn.kernels.operation import Operation

_BLOCK = 2**21
_LOG2_E = math.log2(math.e)


class _PairScores(Operation):
    @staticmethod
    def forward(ctx: Any, users: Tensor, bundles: Tensor, batch: Pairs) -> Tensor:
        ctx.batch = batch
        ctx.save_for_backward(users, bundles)
        return take(bundles, batch.bundles.places).mul_(take(users, batch.users.places)[:, None]).sum(-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (users, bundles), batch = ctx.saved_tensors, ctx.batch

        def gathered(own: Distinct, other: Tensor, vectors: Tensor) -> Tensor:
            """For each distinct id, the other side's vectors summed with the gradients as weights."""
            pairs = len(own.order)
            starts = (own.counts.cumsum(0) - own.counts) * (gradient.numel() // pairs)
            ids, weights = (
                part.reshape(pairs, -1).index_select(0, own.order).flatten() for part in (other, gradient)
            )
            return embedding_bag(
                ids, vectors.detach().contiguous(), starts, mode="sum", per_sample_weights=weights
            )

        of_pairs = batch.users.places[:, None].expand_as(gradient)
        return (
            gathered(batch.users, batch.bundles.places, bundles),
            gathered(batch.bundles, of_pairs, users),
            None,
        )


def pair_scores(users: Tensor, bundles: Tensor, batch: Pairs) -> Tensor:
    """Each pair's inner products with its bundles, from the vectors of the batch's distinct ids."""
    return _PairScores.of(users, bundles, batch)


def bpr(scores: Tensor) -> Tensor:
    """The mean of softplus(s⁻ − s⁺). The first column is the positive's."""
    return softplus(scores[:, 1:] - scores[:, :1]).mean()


class _CrossEntropy(Operation):
    """The gradients are taken on the way, so that only a block of the scores ever exists."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, counts: Tensor | None, paired: bool, bounded: bool) -> Tensor:
        copies = b.new_ones(len(b)) if counts is None else counts.to(b)
        weights = a.new_full((len(a), 1), 1 / len(a)) if counts is None else copies[:, None] / copies.sum()
        copied = b if counts is None else b * copies[:, None]
        terms, to_a, to_b = torch.zeros_like(weights), torch.empty_like(a), torch.zeros_like(b)
        step = max(64, (_BLOCK if a.is_cpu else 32 * _BLOCK) // len(b))
        for start in range(0, len(a), step):
            rows = slice(start, start + step)
            scores = (a[rows] * _LOG2_E) @ b.T
            if paired:
                terms[rows] -= scores.diagonal(start)[:, None] / _LOG2_E
            if not bounded:
                highest = scores.amax(1, keepdim=True)
                scores.sub_(highest).clamp_min_(-80)  # the floor avoids slow denormal numbers
                terms[rows] += highest / _LOG2_E
            shares = scores.exp2_()
            sums = (shares @ copies)[:, None]
            terms[rows] += sums.log()
            scale = weights[rows] / sums
            torch.mm(shares, copied, out=to_a[rows]).mul_(scale)
            to_b.addmm_(shares.T, a[rows] * scale)
        if counts is not None:
            to_b *= copies[:, None]
        if paired:
            to_a.addcmul_(weights, b, value=-1)
            to_b.addcmul_(weights, a, value=-1)
        ctx.save_for_backward(to_a, to_b)
        return (weights * terms).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        to_a, to_b = ctx.saved_tensors
        return gradient * to_a, gradient * to_b, None, None, None


def log_partition(a: Tensor, b: Tensor) -> Tensor:
    """mean_j log Σ_k exp(a_j·b_k)."""
    return _CrossEntropy.of(a, b, None, False, False)


def info_nce(a: Tensor, b: Tensor, temperature: float, counts: Tensor | None = None) -> Tensor:
    """−mean_j log softmax_k(cos(a_j, b_k)/τ) at k = j. With `counts`, row j stands for that many rows."""
    unit_a = normalise(a, temperature**-0.5)
    unit_b = unit_a if b is a else normalise(b, temperature**-0.5)
    # Cosines are bounded, so at ordinary temperatures no time need go to preventing an overflow.
    return _CrossEntropy.of(unit_a, unit_b, counts, True, 1 / temperature <= 30)


def reconstruction(queries: Tensor, candidates: Tensor, targets: Sets) -> Tensor:
    """Each query's mean negative log-likelihood of its targets, under a softmax over all candidates."""
    shares = targets.real / targets.sizes[:, None]
    mean_targets = (take(candidates, targets.members) * shares[..., None]).sum(1)
    return log_partition(queries, candidates) - (queries * mean_targets).sum(1).mean()
