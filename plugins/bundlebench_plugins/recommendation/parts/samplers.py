"""Other negatives than the uniform ones. BGCN's and HyperMBR's are drawn on the CPU."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bundlebench.interfaces import Array, Matrix, Pairs, View, column_counts
from bundlebench.nn import PairSampler


def _generator() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, ())))


class HardNegatives(PairSampler):
    """Mostly bundles that share items with the user's history (45%) or with the positive (40%)."""

    TRIES = 64

    def __init__(self, view: View, batch_size: int, device: torch.device) -> None:
        super().__init__(view.user_bundle, batch_size, device)
        self.view, self.item_bundle = view, view.bundle_item.T.tocsr()

    def negatives(self, user: Tensor, positive: Tensor) -> Tensor:
        generator = _generator()
        negatives = super().negatives(user, positive).cpu().numpy()
        users, kind = user.cpu().numpy(), generator.random(len(user))
        by_history, by_positive = np.flatnonzero(kind < 0.45), np.flatnonzero(kind >= 0.6)
        for pairs, items in (
            (by_history, self.view.user_item[users[by_history]]),
            (by_positive, self.view.bundle_item[positive.cpu().numpy()[by_positive]]),
        ):
            tries = self.nth_free(*self._ranks(users[pairs], generator)).cpu().numpy()
            hard = self._in_top(items, tries, generator)
            # Where no try is hard, the first is as good as the uniform draw that it replaces.
            negatives[pairs, 0] = tries[np.arange(len(pairs)), hard.argmax(1)]
        return torch.as_tensor(negatives, device=self.device)

    def _ranks(self, users: Array, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
        user = torch.as_tensor(users, device=self.device)[:, None]
        return user, torch.as_tensor(generator.integers(2**62, size=(len(users), self.TRIES))).to(
            user
        ) % self.free[user]

    def _in_top(self, items: Matrix, tries: Array, generator: np.random.Generator) -> Array:
        """Whether each try is among the 30% of bundles that have most of the row's items, ties at random."""
        shared = (items @ self.item_bundle).toarray() + generator.random(self.candidates, np.float32)
        place = int(0.7 * self.candidates)
        return np.asarray(np.take_along_axis(shared, tries, 1) >= np.partition(shared, place)[:, place, None])


class DistinctNegatives(PairSampler):
    """Many different negatives for each pair. A user who has too few other bundles gets them repeated."""

    def __init__(self, view: View, batch_size: int, device: torch.device, count: int) -> None:
        super().__init__(view.user_bundle, batch_size, device)
        self.count = min(count, view.bundles - 1)

    def negatives(self, user: Tensor, positive: Tensor) -> Tensor:
        generator, free = _generator(), self.free[user].cpu().numpy().astype(np.int32)

        def draw(limits: Array) -> Array:
            return np.asarray(generator.random(limits.shape) * limits, np.int32)

        ranks = draw(np.broadcast_to(free[:, None], (len(free), self.count)))
        # Redrawing repeats ends quickly only where most bundles are left to draw.
        crowded = free < 2 * self.count
        for pair in np.flatnonzero(crowded):
            ranks[pair] = np.resize(generator.permutation(free[pair]), self.count)
        rows = np.flatnonzero(~crowded)
        while len(rows):
            part = np.sort(ranks[rows])
            row, column = np.divmod(np.flatnonzero(part[:, 1:] == part[:, :-1]), max(1, self.count - 1))
            part[row, column] = draw(free[rows[row]])
            ranks[rows], rows = part, rows[np.unique(row)]
        return self.nth_free(user[:, None], torch.as_tensor(ranks, device=self.device))


class WarmNegatives(PairSampler):
    """Negatives among the bundles that have a training pair."""

    def __init__(self, view: View, batch_size: int, device: torch.device, drop_last: bool) -> None:
        warm = np.flatnonzero(column_counts(view.user_bundle))
        super().__init__(view.user_bundle[:, warm], batch_size, device, drop_last)
        self.warm = torch.tensor(warm, device=device)

    def __iter__(self) -> Iterator[Pairs]:
        return (Pairs(batch.user, self.warm[batch.bundle]) for batch in super().__iter__())
