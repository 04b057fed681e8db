"""A training schedule is data: stages, each with its batches, optimiser settings and stopping rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from bundlebench.nn.samplers import Sampler


class Validation(NamedTuple):
    """Where the user names a metric to select by, it stands for both."""

    epoch: int
    recall: float
    ndcg: float


class Step(NamedTuple):
    epoch: int
    """Counted from 1 in each stage."""
    first: bool
    last: bool
    """Whether this is the epoch's first batch, and its last."""
    stage: int = 0
    """Its place among the backbone's stages."""
    epochs: int = 1
    """The most that the stage may have, under any cap."""


type StopRule = Callable[[Sequence[Validation], Validation], bool]
"""Decides from the stage's validations so far, and the one that is kept."""


def both_improve(new: Validation, kept: Validation) -> bool:
    return new.recall > kept.recall and new.ndcg > kept.ndcg


def recall_improves(new: Validation, kept: Validation) -> bool:
    return new.recall > kept.recall


def patience(epochs: int | None) -> StopRule:
    """Stop so many epochs after the kept one. None never stops early."""
    return lambda history, kept: epochs is not None and history[-1].epoch - kept.epoch >= epochs


def after_drops(count: int) -> StopRule:
    """Stop when recall has fallen from one validation to the next so many times."""
    return lambda history, kept: sum(new.recall < old.recall for old, new in pairwise(history)) >= count


@dataclass(frozen=True)
class Stage:
    """Each stage starts from the best weights so far, with a fresh Adam, and ends on its own best."""

    sampler: Sampler
    epochs: int
    learning_rate: float
    weight_decay: float
    validate_every: int
    stops: StopRule
    keeps: Callable[[Validation, Validation], bool] = both_improve
    parameters: Sequence[Tensor] | None = None
    """Those that it trains. None is all."""
