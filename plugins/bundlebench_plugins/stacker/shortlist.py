"""What the signals of either task hand to the combiner."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from bundlebench.evaluation import top_k
from bundlebench.interfaces import Holdout, Matrix, Queries


class Signals(NamedTuple):
    """Each is candidates × queries, or broadcasts to that. Sparse products give them this way round."""

    prior: Tensor
    """Chooses the shortlist, and orders the candidates that are off it."""
    features: Sequence[tuple[str, Tensor]]
    """Each with the name of the signal that it belongs to."""


TrainingLists: TypeAlias = tuple[Callable[[Queries], Signals], Holdout]
"""Training queries, with signals that do not know their answers."""


class Shortlist(NamedTuple):
    ids: Tensor
    """Queries × places. −1 pads a list for which too few candidates are left."""
    features: Tensor


def blocks(queries: int) -> list[slice]:
    """Few enough queries at a time for their columns to stay in the cache."""
    return [slice(start, start + 64) for start in range(0, queries, 64)]


def entries(rows: Matrix) -> tuple[Tensor, Tensor]:
    """Where the entries of `rows` are in its `dense_columns`."""
    queries, candidates = (torch.from_numpy(part.astype(np.int64)) for part in rows.nonzero())
    return candidates, queries


def make_relative(signal: Tensor, known: tuple[Tensor, Tensor]) -> Tensor:
    """In place: clear the known candidates, and divide by the mean magnitude so that queries compare."""
    signal[known] = 0
    return signal.div_(signal.abs().mean(0).clamp_min(1e-12))


def shortlist(signals: Signals, known: Matrix, length: int, without: tuple[str, ...]) -> Shortlist:
    prior = signals.prior.T.clone(memory_format=torch.contiguous_format)
    prior[entries(known)[::-1]] = -torch.inf
    ids = top_k(prior, min(length, prior.shape[1]))[1]
    places = ids.clamp_min(0)
    used = [feature for name, feature in signals.features if name not in without]
    features = torch.stack([feature.T.expand_as(prior).gather(1, places) for feature in used], -1)
    return Shortlist(ids, features.asinh())
