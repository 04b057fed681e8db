"""From scores to ranked candidates, a block of queries at a time."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from bundlebench.errors import BundleBenchError, NotFiniteError
from bundlebench.interfaces import Array, Matrix, Queries, Scorer, fixed_shuffle, row_counts

BLOCK_SCORES = 2**21
"""Scores in a block: few enough to stay in the processor's cache."""


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, which is slow per entry. The k best lie in the k groups that have the highest maxima."""
    rows, width = scores.shape
    size = math.isqrt(width // k)
    if size < 3:
        return scores.topk(k)
    groups = width // size
    maxima = scores[:, : groups * size].unflatten(1, (size, groups)).amax(1)
    chosen = maxima.topk(k, sorted=False).indices
    members = (chosen[:, None] + groups * torch.arange(size, device=scores.device)[:, None]).flatten(1)
    ungrouped = torch.arange(groups * size, width, device=scores.device).expand(rows, -1)
    members = torch.cat([members, ungrouped], 1)
    values, best = scores.gather(1, members).topk(k)
    return values, members.gather(1, best)


@lru_cache(maxsize=8)
def _priorities(shuffled: int, width: int, device: torch.device) -> Tensor:
    """Among equals, the higher goes first. They are floats, which torch compares and multiplies quickest."""
    order = torch.cat([torch.from_numpy(fixed_shuffle(shuffled)), torch.arange(shuffled, width)])
    return (width - order.argsort()).to(device, torch.float32 if width <= 2**24 else torch.float64)


def _first_equals(scores: Tensor, values: Tensor, ids: Tensor, priorities: Tensor) -> Tensor:
    """The ids, with those at the lowest of the values replaced by the first of all that have that score."""
    k, lowest = ids.shape[1], values[:, -1:]
    equals = largest(scores.eq_(lowest).to(priorities.dtype).mul_(priorities), k)[1]
    places = torch.arange(k, device=ids.device) - (values > lowest).sum(1, keepdim=True)
    return torch.where(places < 0, ids, equals.gather(1, places.clamp_min(0)))


def top_k(scores: Tensor, k: int, shuffled: bool = True) -> tuple[Tensor, Tensor]:
    """The k best scores of each row, and their columns. −∞ gives column −1.

    Ties follow a fixed shuffle of the columns, or else go to the lower one.
    """
    candidates = scores.shape[1]
    if scores.shape[1] <= k:
        scores = pad(scores, (0, k + 1 - scores.shape[1]), value=-torch.inf)
    values, ids = largest(scores, k + 1)
    ties = values[:, 1:] == values[:, :-1]
    values, ids = values[:, :k], ids[:, :k]
    if ties.any():
        priorities = _priorities(candidates if shuffled else 0, scores.shape[1], scores.device)
        if len(cut := ties[:, -1].nonzero()[:, 0]):  # where equal scores lie on both sides of the k-th place
            ids[cut] = _first_equals(scores.index_select(0, cut), values[cut], ids[cut], priorities)
        order = priorities[ids].argsort(dim=1, descending=True)
        order = order.gather(1, values.gather(1, order).argsort(dim=1, descending=True, stable=True))
        ids = ids.gather(1, order)
    return values, ids.masked_fill(values == -torch.inf, -1)


def own_copy(scores: Array | Tensor) -> Tensor:
    """What a scorer gave may be its own state, so it is never written to."""
    if isinstance(scores, Tensor):
        return scores.clone(memory_format=torch.contiguous_format)
    return torch.from_numpy(np.array(scores, order="C"))


def _checked(scores: Tensor, shape: tuple[int, int]) -> Tensor:
    if scores.shape != shape:
        raise BundleBenchError(f"Scores have the shape {tuple(scores.shape)}, not {shape}.")
    if not scores.is_floating_point():
        return scores.double()
    if not (scores.sum().isfinite() or scores.isfinite().all()):  # a sum is quick, but may overflow
        raise NotFiniteError("A score is NaN or infinite.")
    return scores


@torch.no_grad()
def rank(
    scorer: Scorer,
    queries: Queries,
    k: int,
    block: int | None = None,
    shuffled: bool = True,
    among: Matrix | None = None,
) -> tuple[Array, Array]:
    """Each query's k best candidates, less those that it knows, and their scores. −1 pads a short list.

    `among` limits the candidates, as `Holdout.candidates` does.
    """
    candidates = queries.known.shape[1]
    block = block or max(64, BLOCK_SCORES // candidates)
    top, best = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
    for start in range(0, len(queries), block):
        rows = slice(start, start + block)
        part = queries[rows]
        # Read before the scorer is called, which may write into what it is handed.
        known = np.repeat(np.arange(len(part)), row_counts(part.known)), part.known.indices.astype(np.int64)
        shape = len(part), candidates
        scores = _checked(own_copy(scorer(part)), shape)
        scores[known] = -torch.inf
        if among is not None:
            barred = (among if among.shape[0] == 1 else among[rows]).toarray() == 0
            scores.masked_fill_(torch.from_numpy(barred).to(scores.device), -torch.inf)
        values, ids = top_k(scores, k, shuffled)
        top[rows], best[rows] = ids.cpu().numpy(), values.double().cpu().numpy()
    return top, best
