"""Finds user-item feedback that gives held-out labels away, and removes it.

Honest feedback also agrees with the labels, or it would be useless. So each test compares the real
pairs or bundles with decoys that are as plausible, and reports a leak only if the real ones stand out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import vstack

from bundlebench.data.sides import fixed_random
from bundlebench.interfaces import Array, Matrix, View, binary_matrix, column_counts, keep_entries, row_counts

HELD_SHARE = 0.8
"""A user holds a bundle who has this share of its items."""
LONG = 5
"""Strangers often buy the same two or three items, but seldom the same five."""
SAMPLE = 2000
BLOCK_PAIRS = 5_000_000


@dataclass(frozen=True)
class Evidence:
    """The share of real pairs or bundles that the feedback holds, and the share of decoys."""

    examined: int
    real: float
    decoy: float

    @classmethod
    def of(cls, real: Array, decoy: Array) -> "Evidence":
        return cls(len(real), float(real.sum() / max(len(real), 1)), float(decoy.sum() / max(len(decoy), 1)))

    def exceeds(self, margin: float) -> bool:
        """Whether the real share leads by this margin and by three standard errors."""
        variance = (self.real * (1 - self.real) + self.decoy * (1 - self.decoy)) / max(self.examined, 1)
        return bool(self.real - self.decoy > max(margin, 3 * variance**0.5))


def ones(matrix: Matrix) -> Matrix:
    rows, columns = matrix.nonzero()
    return binary_matrix(rows, columns, matrix.shape)


def without(matrix: Matrix, removed: Matrix) -> Matrix:
    return ones(matrix > removed)


def _sample(rows: Array, size: int) -> Array:
    return np.sort(fixed_random().permutation(rows)[:size])


def _step(matrix: Matrix, rows: Array, random: np.random.RandomState) -> Array:
    """A random entry of each of these rows, none of which is empty."""
    return np.asarray(matrix.indices[random.randint(matrix.indptr[rows], matrix.indptr[rows + 1])])


def _decoys(links: Matrix, starts: Array, rows: Array, taken: Matrix) -> Array:
    """For each start, another row of `links` that `taken[rows]` lacks: a neighbour if possible, else any."""
    random, back = fixed_random(), links.T.tocsr()
    decoys, anywhere = np.full(len(starts), -1), np.flatnonzero(row_counts(links))
    for attempt in range(8):
        near = attempt < 5
        drawn = (
            _step(back, _step(links, starts, random), random) if near else random.choice(anywhere, len(rows))
        )
        decoys = np.where((decoys < 0) & (taken[rows, drawn] == 0), drawn, decoys)
    return decoys


def _holds(user_item: Matrix, users: Array, contents: Matrix) -> Array:
    """Whether each user holds the matching row of `contents`."""
    sizes = row_counts(contents)
    if not contents.nnz:
        return np.zeros(len(users), bool)
    rows = np.repeat(np.arange(len(users)), sizes)
    found = np.bincount(rows, user_item[users[rows], contents.indices], len(users))
    return np.asarray(found >= HELD_SHARE * np.maximum(sizes, 1))


def buyers_hold(whole: View, pairs: Matrix, explained: Matrix | None = None) -> Evidence:
    """How often the user of a user-bundle pair holds the bundle, unless `explained` holds it already."""
    users, bundles = pairs.nonzero()
    chosen = _sample(np.flatnonzero(row_counts(whole.bundle_item)[bundles]), 10 * SAMPLE)
    if not len(chosen):
        return Evidence(0, 0, 0)
    users, bundles = users[chosen], bundles[chosen]

    def held(who: Array, which: Array) -> Array:
        contents = whole.bundle_item[which]
        news = slice(None) if explained is None else ~_holds(explained, who, contents)
        return np.asarray(_holds(whole.user_item, who, contents)[news])

    decoys = _decoys(whole.bundle_item, bundles, users, whole.user_bundle)
    return Evidence.of(held(users, bundles), held(users[decoys >= 0], decoys[decoys >= 0]))


def gives_pairs_away(evidence: Evidence) -> bool:
    return evidence.real >= 0.95 or evidence.exceeds(0.05)


def _work(contents: Matrix, user_item: Matrix) -> Array:
    """A running total of the user-item pairs that a search for each row's holders must visit."""
    return np.cumsum(contents @ column_counts(user_item).astype(np.float64))


def holders(contents: Matrix, user_item: Matrix) -> Matrix:
    """Rows of `contents` × the users who hold them."""

    def blocks() -> Iterator[Array]:
        wanted = keep_entries(user_item, (column_counts(contents) > 0)[user_item.indices])
        item_user, sizes = wanted.T.tocsr(), row_counts(contents)
        starts = np.flatnonzero(np.diff(_work(contents, wanted) // BLOCK_PAIRS)) + 1
        for rows in np.split(np.arange(len(sizes)), starts):
            shared = contents[rows] @ item_user
            needed = np.repeat(HELD_SHARE * sizes[rows], row_counts(shared))
            held, users = keep_entries(shared, shared.data >= needed).nonzero()
            yield np.stack([rows[held], users])

    bundles, users = np.hstack(list(blocks()))
    return binary_matrix(bundles, users, (contents.shape[0], user_item.shape[0]))


def anyone_holds(bundle_item: Matrix, user_item: Matrix, least: int) -> Evidence:
    """How often some user holds a bundle of at least this size. A decoy has every other item swapped."""
    bundles = fixed_random().permutation(np.flatnonzero(row_counts(bundle_item) >= least))[:SAMPLE]
    if not len(bundles) or not user_item.nnz:
        return Evidence(0, 0, 0)
    affordable = np.searchsorted(_work(bundle_item[bundles], user_item), 2 * BLOCK_PAIRS)
    real = bundle_item[bundles[: max(affordable, 100)]]
    rows, items = real.nonzero()
    swaps = _decoys(bundle_item.T.tocsr(), items, rows, real)
    swapped = ((np.arange(len(rows)) - real.indptr[rows]) % 2 == 1) & (swaps >= 0)
    decoy = binary_matrix(rows, np.where(swapped, swaps, items), real.shape)
    both = row_counts(holders(vstack([real, decoy], format="csr"), user_item)) > 0
    return Evidence.of(*np.split(both, 2))
