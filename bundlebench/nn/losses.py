"""Losses that models share."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bundlebench.interfaces import Pairs, Sets
from bundlebench.nn.functional import normalise, take
from bundlebench.nn.kernels import TILE_WIDTHS, compiled_for
from bundlebench.nn.kernels.operation import Operation

COLDEST_SYMMETRIC, MOST_SYMMETRIC_ROWS = 0.02, 2**13
"""For a contrast by `gaussian_sums`. Beyond them, a zero row underflows, or the pairs fill the memory."""


def pair_scores(users: Tensor, bundles: Tensor, batch: Pairs) -> Tensor:
    """Each pair's inner products with its bundles, from the vectors of the batch's distinct ids."""
    of_users, of_bundles = batch.users.places[:, None], batch.bundles.places
    fit = [users.shape, bundles.shape] == [(len(ids), users.shape[-1]) for ids in batch.rows]
    if fit and (fused := compiled_for(users, bundles, widths=TILE_WIDTHS)):
        return fused.PairDots.of(users, bundles, of_users.expand_as(of_bundles), of_bundles)  # type: ignore[no-any-return]
    return (take(users, of_users) * take(bundles, of_bundles)).sum(-1)


def bpr(scores: Tensor) -> Tensor:
    """The mean of softplus(s⁻ − s⁺). The first column is the positive's."""
    return softplus(scores[:, 1:] - scores[:, :1]).mean()


def log_partition(a: Tensor, b: Tensor, counts: Tensor | None = None) -> Tensor:
    """mean_j log Σ_k exp(a_j·b_k). With `counts`, row j of both stands for that many rows."""
    weights = a.new_full((len(a),), 1 / len(a)) if counts is None else counts.to(a) / counts.sum()
    offsets = b.new_zeros(len(b)) if counts is None else counts.to(b).log()
    fit = (a.shape, b.shape) == ((len(weights), a.shape[-1]), (len(offsets), a.shape[-1]))
    # For wider vectors, torch's matrix products are nearly all the work.
    if fit and (fused := compiled_for(a, b, widths=range(257))):
        return fused.Partition.of(a, b, weights, offsets)  # type: ignore[no-any-return]
    return weights @ torch.addmm(offsets, a, b.T).logsumexp(1)


def gaussian_sums(x: Tensor, weights: Tensor) -> Tensor:
    """Σ_k weights_k exp(−‖x_j − x_k‖² / 2), for each row j."""
    fit = x.shape[:-1] == weights.shape == (len(x),) and x.dtype == weights.dtype
    if fit and (fused := compiled_for(x, x, widths=TILE_WIDTHS)):
        return fused.GaussianSums.of(x, weights)  # type: ignore[no-any-return]
    halves: Tensor = torch.linalg.vecdot(x, x) / 2
    return torch.addmm(-halves, x, x.T).sub_(halves[:, None]).exp_() @ weights


def info_nce(a: Tensor, b: Tensor, temperature: float, counts: Tensor | None = None) -> Tensor:
    """−mean_j log softmax_k(cos(a_j, b_k)/τ) at k = j. With `counts`, row j stands for that many rows."""
    unit_a, copies = normalise(a, temperature**-0.5), a.new_ones(len(a)) if counts is None else counts.to(a)
    symmetric = b is a and temperature >= COLDEST_SYMMETRIC and len(a) <= MOST_SYMMETRIC_ROWS
    if symmetric and compiled_for(a, b, widths=TILE_WIDTHS):
        # With one length for all rows, products differ as distances do. A zero row lacks that length.
        lack = ~a.any(1) / (2 * temperature)
        return (gaussian_sums(unit_a, copies * (-lack).exp()).log() + lack) @ copies / copies.sum()
    unit_b = unit_a if b is a else normalise(b, temperature**-0.5)
    own: Tensor = torch.linalg.vecdot(unit_a, unit_b)
    return log_partition(unit_a, unit_b, counts) - own @ copies / copies.sum()


def reconstruction(queries: Tensor, candidates: Tensor, targets: Sets) -> Tensor:
    """Each query's mean negative log-likelihood of its targets, under a softmax over all candidates."""
    shares = targets.real / targets.sizes[:, None]
    mean_targets = (take(candidates, targets.members) * shares[..., None]).sum(1)
    return log_partition(queries, candidates) - (queries * mean_targets).sum(1).mean()


class _Distillation(Operation):
    """The gradients are taken on the way, so that only a block of scores ever exists."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, candidates: Tensor, taught: Tensor, taught_candidates: Tensor
    ) -> Tensor:
        step = max(64, (2**20 if queries.is_cpu else 2**27) // len(candidates))
        total, to_queries, to_candidates = queries.new_zeros(()), [], torch.zeros_like(candidates)
        for own, teachers in zip(queries.split(step), taught.split(step), strict=True):
            student = (own @ candidates.T).log_softmax(1)
            teacher = (teachers @ taught_candidates.T).log_softmax(1)
            wanted = teacher.exp()
            total += wanted.view(-1) @ teacher.sub_(student).view(-1)
            excess = student.exp_().sub_(wanted)
            to_queries.append(excess @ candidates)
            to_candidates.addmm_(excess.T, own)
        ctx.save_for_backward(torch.cat(to_queries), to_candidates)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * each for each in ctx.saved_tensors), None, None


def distillation(student: tuple[Tensor, Tensor], teacher: tuple[Tensor, Tensor]) -> Tensor:
    """The queries' mean KL(teacher ‖ student) over the candidates. Each is a pair: queries, candidates."""
    return _Distillation.of(*student, *teacher) / len(student[0])
