"""What a training step sees."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Distinct:
    """Ids without their repeats, so that each row is computed once."""

    ids: Tensor
    """In rising order."""
    places: Tensor
    """Where each original entry is in `ids`, in the original shape."""
    counts: Tensor

    @classmethod
    def of(cls, ids: Tensor) -> Distinct:
        if not ids.is_cpu:  # this waits for a GPU once, and counting would thrice
            return cls(*ids.unique(return_inverse=True, return_counts=True))
        counts = torch.bincount(ids.flatten())
        present = counts > 0
        distinct = present.nonzero().flatten()
        return cls(distinct, (present.cumsum(0) - 1).take(ids), counts[distinct])


@dataclass(frozen=True, eq=False)
class Pairs:
    """A batch for recommendation: training pairs, each with its negatives."""

    user: Tensor
    bundle: Tensor
    """A row for each pair: the positive bundle, then the negatives."""

    @cached_property
    def users(self) -> Distinct:
        return Distinct.of(self.user)

    @cached_property
    def bundles(self) -> Distinct:
        return Distinct.of(self.bundle)

    @property
    def rows(self) -> tuple[Tensor, Tensor]:
        """The users and the bundles whose vectors the step needs."""
        return self.users.ids, self.bundles.ids

    @cached_property
    def positives(self) -> Distinct:
        """The positive bundles, as places in `bundles.ids`."""
        return Distinct.of(self.bundles.places[:, 0])


@dataclass(frozen=True, eq=False)
class Sets:
    """Sets of ids, padded to the longest."""

    members: Tensor
    """A row for each set. Padding repeats a real id."""
    real: Tensor
    """False at padding, which ends a row."""

    @cached_property
    def distinct(self) -> Distinct:
        return Distinct.of(self.members)

    @cached_property
    def sizes(self) -> Tensor:
        return self.real.sum(1)

    @property
    def local(self) -> Sets:
        """The same sets, as places in `distinct.ids`."""
        return Sets(self.distinct.places, self.real)


@dataclass(frozen=True, eq=False)
class Bundles:
    """A batch for construction: whole training bundles."""

    inputs: Sets
    """The items, cut to a random few where a bundle is very long."""
    targets: Sets
