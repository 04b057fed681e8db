"""Finds user-item feedback that gives held-out labels away, and removes it.

Honest feedback also agrees with the labels, or it would be useless. So each test compares the real
pairs or bundles with decoys that are as plausible, and reports a leak only if the real ones stand out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import vstack

from bundlebench.data.split.assign import fixed_random
from bundlebench.interfaces import Array, Matrix, View, binary_matrix, column_counts, keep_entries, row_counts

HELD_SHARE = 0.8
"""A user holds a bundle who has this share of its items."""
PARTLY_BY = 0.15
"""The lead over decoys, in the mean share of a bundle's items, from which a log is taken to be partial."""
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
    def of(cls, real: Array, decoy: Array) -> Evidence:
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


def _decoys(contents: Matrix, bundle_item: Matrix, every: int = 2) -> Matrix:
    """Each row with one item in `every` swapped, if possible for one that shares some bundle with it."""
    random, item_bundle = fixed_random(), bundle_item.T.tocsr()
    rows, items = contents.nonzero()
    pending = np.flatnonzero((np.arange(len(rows)) - contents.indptr[rows]) % every == every - 1)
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


def _found(user_item: Matrix, users: Array, contents: Matrix) -> Array:
    """For each entry of `contents`, whether the user of its row has the item."""
    if not contents.nnz:
        return np.zeros(0, bool)
    return np.asarray(user_item[np.repeat(users, row_counts(contents)), contents.indices] > 0)


def _shares(user_item: Matrix, users: Array, contents: Matrix) -> Array:
    """The share of each row of `contents` that its user has."""
    had = row_counts(keep_entries(contents, _found(user_item, users, contents)))
    return np.asarray(had / np.maximum(row_counts(contents), 1))


def _holds(user_item: Matrix, users: Array, contents: Matrix) -> Array:
    return _shares(user_item, users, contents) >= HELD_SHARE


def _sampled(whole: View, pairs: Matrix, size: int) -> tuple[Array, Array]:
    users, bundles = pairs.nonzero()
    chosen = _sample(np.flatnonzero(row_counts(whole.bundle_item)[bundles]), size)
    return users[chosen], bundles[chosen]


def buyers_hold(whole: View, pairs: Matrix, explained: Matrix | None = None) -> Evidence:
    """How often the user of a user-bundle pair holds the bundle, unless `explained` holds it already."""
    users, bundles = _sampled(whole, pairs, 10 * SAMPLE)
    contents = whole.bundle_item[bundles]
    if explained is not None:
        news = ~_holds(explained, users, contents)
        users, contents = users[news], contents[news]
    decoys = _decoys(contents, whole.bundle_item)
    return Evidence.of(_holds(whole.user_item, users, contents), _holds(whole.user_item, users, decoys))


def buyers_have(whole: View, pairs: Matrix, explained: Matrix | None = None) -> Evidence:
    """The mean share of a bundle's items that its user has, of those that `explained` lacks.

    It is what a method that counts shared items lives on. Taste raises it too, so it is compared with the
    better of two decoys: items that are bundled with these, and a bundle that only a fellow buyer chose.
    """

    def shares(users: Array, contents: Matrix) -> Array:
        if explained is not None:
            contents = keep_entries(contents, ~_found(explained, users, contents))
        return np.asarray(_shares(whole.user_item, users, contents)[row_counts(contents) > 0])

    users, bundles = _sampled(whole, pairs, 2 * SAMPLE)
    if not len(users):
        return Evidence(0, 0, 0)
    random, contents = fixed_random(), whole.bundle_item[bundles]
    others = _step(whole.user_bundle, _step(whole.user_bundle.T.tocsr(), bundles, random), random)
    unbought = whole.user_bundle[users, others] == 0
    decoys = (
        shares(users, _decoys(contents, whole.bundle_item, every=1)),
        shares(users[unbought], whole.bundle_item[others[unbought]]),
    )
    real = shares(users, contents)
    return max((Evidence.of(real, decoy) for decoy in decoys), key=lambda evidence: evidence.decoy)


@dataclass(frozen=True)
class Logging:
    """Whether the feedback lists the items of bought bundles, wholly or in part."""

    found: bool
    held: float
    """The share of the pairs whose user holds the bundle."""
    lead: float
    """How much more of a bundle its user has than of a decoy."""

    @classmethod
    def of(cls, whole: View, pairs: Matrix, explained: Matrix | None = None) -> Logging:
        if not whole.user_item.nnz:
            return cls(False, 0, 0)
        hold, have = buyers_hold(whole, pairs, explained), buyers_have(whole, pairs, explained)
        found = hold.real >= 0.95 or hold.exceeds(0.05) or have.exceeds(PARTLY_BY)
        return cls(found, hold.real, have.real - have.decoy)


def find_in_pairs(whole: View, train: Matrix, held_out: Iterable[Matrix], overall: Logging) -> Logging:
    """Whether the feedback gives held-out user-bundle pairs away. `overall` is about all the pairs."""
    implied = ones(train @ whole.bundle_item)
    parts = [Logging.of(whole, pairs, implied) for pairs in held_out]
    held, lead = max(part.held for part in parts), max(part.lead for part in parts)
    # A small leak may stand out only over all pairs. It counts if the held-out ones have their part in it.
    shared = held > overall.held / 2 or lead > max(overall.lead / 2, PARTLY_BY)
    return Logging((overall.found and shared) or any(part.found for part in parts), held, lead)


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

    @property
    def found(self) -> bool:
        return self.by_buyers or self.least is not None

    @classmethod
    def find(cls, whole: View) -> Restatement:
        buyers = Logging.of(whole, whole.user_bundle)
        by_buyers, rest = buyers.found, whole.user_item
        if by_buyers:
            rest = without(rest, ones(whole.user_bundle @ whole.bundle_item))
        for least, margin in ((2, 0.5), (LONG, 0.1)):
            anyone = anyone_holds(whole.bundle_item, rest, least)
            if anyone.exceeds(margin):
                return cls(by_buyers, least, max(anyone.real, buyers.held))
        return cls(by_buyers, None, buyers.held)

    def pairs(self, whole: View, held: Array) -> Matrix:
        """The user-item pairs that restate these bundles."""
        contents = whole.bundle_item[held]
        restaters = whole.user_bundle[:, held] * self.by_buyers
        if self.least:
            long = keep_entries(contents, np.repeat(row_counts(contents) >= self.least, row_counts(contents)))
            restaters = restaters + holders(long, whole.user_item).T
        return ones(restaters @ contents)
