"""Finds user-item feedback that gives held-out labels away, and removes it.

Honest feedback also agrees with the labels, or it would be useless. So each test compares the real
pairs or bundles with decoys that are as plausible, and reports a leak only if the real ones stand out.
"""

from collections.abc import Iterable, Iterator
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


def _decoys(contents: Matrix, bundle_item: Matrix) -> Matrix:
    """Each row with every other item swapped, if possible for one that shares some bundle with it."""
    random, item_bundle = fixed_random(), bundle_item.T.tocsr()
    rows, items = contents.nonzero()
    pending = np.flatnonzero((np.arange(len(rows)) - contents.indptr[rows]) % 2)
    for nearby in (True,) * 5 + (False,) * 3:
        if not len(pending):
            break
        if nearby:
            drawn = _step(bundle_item, _step(item_bundle, items[pending], random), random)
        else:
            drawn = random.choice(bundle_item.indices, len(pending))
        new = contents[rows[pending], drawn] == 0
        items[pending[new]], pending = drawn[new], pending[~new]
    return binary_matrix(rows, items, contents.shape)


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
    users, contents = users[chosen], whole.bundle_item[bundles[chosen]]
    if explained is not None:
        news = ~_holds(explained, users, contents)
        users, contents = users[news], contents[news]
    decoys = _decoys(contents, whole.bundle_item)
    return Evidence.of(_holds(whole.user_item, users, contents), _holds(whole.user_item, users, decoys))


def gives_pairs_away(evidence: Evidence) -> bool:
    return evidence.real >= 0.95 or evidence.exceeds(0.05)


def find_in_pairs(whole: View, train: Matrix, held_out: Iterable[Matrix]) -> tuple[bool, float]:
    """Whether the feedback gives held-out user-bundle pairs away, and the share of them that it holds."""
    implied = ones(train @ whole.bundle_item)
    found = [buyers_hold(whole, pairs, implied) for pairs in held_out]
    share, overall = max(evidence.real for evidence in found), buyers_hold(whole, whole.user_bundle)
    # A partial leak may stand out only over all pairs. It counts if the held-out ones have their part in it.
    partial = gives_pairs_away(overall) and share > overall.real / 2
    return partial or any(map(gives_pairs_away, found)), share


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
    """How often some user holds a bundle of at least this size."""
    bundles = fixed_random().permutation(np.flatnonzero(row_counts(bundle_item) >= least))[:SAMPLE]
    if not len(bundles) or not user_item.nnz:
        return Evidence(0, 0, 0)
    affordable = np.searchsorted(_work(bundle_item[bundles], user_item), 2 * BLOCK_PAIRS)
    real = bundle_item[bundles[: max(affordable, 100)]]
    both = row_counts(holders(vstack([real, _decoys(real, bundle_item)], format="csr"), user_item)) > 0
    return Evidence.of(*np.split(both, 2))


@dataclass(frozen=True)
class Restatement:
    """How the feedback restates bundles. It is judged on all of them, so that folds agree."""

    by_buyers: bool
    least: int | None
    """The size from which a bundle is restated by users who are not known to have bought it."""
    share: float

    @classmethod
    def find(cls, whole: View) -> "Restatement":
        buyers = buyers_hold(whole, whole.user_bundle)
        by_buyers, rest = gives_pairs_away(buyers), whole.user_item
        if by_buyers:
            rest = without(rest, ones(whole.user_bundle @ whole.bundle_item))
        for least, margin in ((2, 0.5), (LONG, 0.1)):
            anyone = anyone_holds(whole.bundle_item, rest, least)
            if anyone.exceeds(margin):
                return cls(by_buyers, least, max(anyone.real, buyers.real))
        return cls(by_buyers, None, buyers.real)

    def pairs(self, whole: View, held: Array) -> Matrix:
        """The user-item pairs that restate these bundles."""
        contents = whole.bundle_item[held]
        tellers = whole.user_bundle[:, held] * self.by_buyers
        if self.least:
            long = keep_entries(contents, np.repeat(row_counts(contents) >= self.least, row_counts(contents)))
            tellers = tellers + holders(long, whole.user_item).T
        return ones(tellers @ contents)
