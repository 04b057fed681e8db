"""Batches for an epoch, drawn with tensor operations from torch's global generator."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from bundlebench.interfaces import Bundles, Matrix, Pairs, Sets, row_counts

LONGEST_INPUT = 200


class Sampler(Protocol):
    def __len__(self) -> int:
        """The number of batches in an epoch."""

    def __iter__(self) -> Iterator[Any]:
        """One epoch's batches."""


class PairSampler:
    """Shuffled training pairs, each with a negative that is uniform over the user's other bundles."""

    def __init__(self, pairs: Matrix, batch_size: int, device: torch.device, drop_last: bool = False) -> None:
        self.batch_size, self.drop_last, self.device = batch_size, drop_last, device
        self.candidates = pairs.shape[1]
        degrees = row_counts(pairs)
        users = np.repeat(np.arange(len(degrees)), degrees)
        # A user who has every bundle has no negative to learn from.
        usable = degrees[users] < self.candidates
        self.user, self.positive = self._tensor(users[usable]), self._tensor(pairs.indices[usable])
        self.starts, self.free = self._tensor(pairs.indptr), self._tensor(self.candidates - degrees)
        free_before = pairs.indices - (np.arange(pairs.nnz) - pairs.indptr[users])
        self._free_before = self._tensor(users * self.candidates + free_before)

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)

    def nth_free(self, user: Tensor, rank: Tensor) -> Tensor:
        """The user's rank-th bundle among those that are not positives. So no draw is ever rejected."""
        passed = torch.searchsorted(self._free_before, user * self.candidates + rank, right=True)
        return rank + passed - self.starts[user]

    def negatives(self, user: Tensor, positive: Tensor) -> Tensor:
        """A row of negatives for each pair of a batch."""
        rank = torch.randint(2**62, user.shape, device=self.device) % self.free[user]
        return self.nth_free(user, rank)[:, None]

    def __len__(self) -> int:
        whole, rest = divmod(len(self.user), self.batch_size)
        return whole if self.drop_last and whole else whole + (rest > 0)

    def __iter__(self) -> Iterator[Pairs]:
        order = torch.randperm(len(self.user), device=self.device)
        for chosen in order.split(self.batch_size)[: len(self)]:
            user, positive = self.user[chosen], self.positive[chosen]
            yield Pairs(user, torch.cat([positive[:, None], self.negatives(user, positive)], 1))


def padded(matrix: Matrix, device: torch.device, longest: int | None = None) -> Sets:
    """Each row's columns, lowest ids first, cut to `longest`."""
    sizes = row_counts(matrix)
    width = max(1, min(sizes.max(initial=0), longest or matrix.shape[1]))
    slots = np.arange(width)
    real = slots < sizes[:, None]
    members = np.append(matrix.indices, 0)[matrix.indptr[:-1, None] + slots * real]
    return Sets(torch.tensor(members, dtype=torch.int64, device=device), torch.tensor(real, device=device))


def random_subsets(sets: Sets, sizes: Tensor) -> Sets:
    """So many random members of each set, in their old order."""
    ranks = torch.rand(sets.real.shape, device=sizes.device).masked_fill_(~sets.real, 2).argsort(1).argsort(1)
    dropped = ranks >= sizes[:, None]
    order = dropped.byte().argsort(dim=1, stable=True)[:, : max(1, int(sizes.max()))]
    return Sets(sets.members.gather(1, order), ~dropped.gather(1, order))


class BundleSampler:
    """Shuffled training bundles. Each is both the input and the target."""

    def __init__(self, bundle_item: Matrix, batch_size: int, device: torch.device) -> None:
        self.bundles = bundle_item[row_counts(bundle_item) > 0]
        self.batch_size, self.device = batch_size, device

    def __len__(self) -> int:
        return int(-(-self.bundles.shape[0] // self.batch_size))

    def __iter__(self) -> Iterator[Bundles]:
        for chosen in torch.randperm(self.bundles.shape[0]).split(self.batch_size)[: len(self)]:
            inputs = targets = padded(self.bundles[chosen.numpy()], self.device)
            if targets.members.shape[1] > LONGEST_INPUT:
                inputs = random_subsets(targets, targets.sizes.clamp_max(LONGEST_INPUT))
            yield Bundles(inputs, targets)
