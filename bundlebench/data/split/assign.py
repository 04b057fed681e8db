"""Decides which pairs and bundles train, validate and test. It depends on the data alone."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy.sparse.csgraph import connected_components

from bundlebench.data.numbering import TEST, TRAIN, VALID, Numbered
from bundlebench.interfaces import Array, Matrix, binary_matrix, column_counts, row_counts

LEFT_OUT = -1
SHARES = (0.7, 0.1, 0.2)
FOLDS = 5
FOLDS_BELOW = 3000
"""Fewer bundles than this leave too few long-tail queries in one split."""
FINAL_VALID_SHARE = 0.2
MOST_FINAL_VALID = {"pairs": 10_000, "bundles": 2_500}
"""More would hardly sharpen the choice of a final model, and would leave it less to learn from."""


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """For each fold, the side of every user-bundle pair (recommendation) or bundle (construction)."""

    folds: tuple[Array, ...]
    rule: str


def fixed_random(purpose: int = 0) -> np.random.RandomState:
    """NumPy freezes this generator's stream, so splits outlast its releases."""
    return np.random.RandomState(purpose)


def _deal(groups: Array, shares: tuple[float, ...], times: Array | None = None) -> Array:
    """Deal whole groups into parts of about these shares, oldest first or at random.

    `groups` numbers each element's group from 0. No part is empty while there are groups enough.
    """
    sizes = np.bincount(groups)
    order = fixed_random().permutation(len(sizes))
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    ends = np.searchsorted(np.cumsum(sizes[order]), np.round(np.cumsum(shares[:-1]) * len(groups)), "right")
    ends = np.minimum(ends, len(sizes) - np.arange(len(ends), 0, -1))
    ends = np.array(list(accumulate(ends, lambda before, end: max(end, before + 1), initial=0))[1:])
    parts = np.empty(len(sizes), np.int8)
    parts[order] = np.searchsorted(ends, np.arange(len(sizes)), "right")
    return np.asarray(parts[groups])


def _final(groups: Array, unit: str, times: Array | None = None) -> SplitAssignment:
    share = min(FINAL_VALID_SHARE, MOST_FINAL_VALID[unit] / len(groups))
    rule = "seeded" if times is None else "by time"
    return SplitAssignment((_deal(groups, (1 - share, share), times),), rule)


def _as_given(sides: Array, unit: str) -> SplitAssignment:
    if VALID in sides or np.sum(sides == TRAIN) < 2:
        return SplitAssignment((sides,), "as given")
    sides[sides == TRAIN] = _deal(np.arange(np.sum(sides == TRAIN)), (0.9, 0.1))
    return SplitAssignment((sides,), f"as given, with a seeded tenth of the training {unit} for validation")


def has_owners(data: Numbered) -> bool:
    """Whether no bundle has more than one user."""
    return bool(column_counts(data.whole.user_bundle).max(initial=0) == 1)


def pair_times(data: Numbered) -> Array | None:
    return data.purchases["timestamp"].to_numpy() if "timestamp" in data.purchases else None


def pair_sides(data: Numbered, final: bool) -> SplitAssignment:
    pairs, times = np.arange(len(data.purchases)), pair_times(data)
    if final:
        return _final(pairs, "pairs", times)
    if "split" in data.purchases:
        return _as_given(data.purchases["split"].to_numpy(copy=True), "pairs")
    rule = "70/10/20, seeded" if times is None else "70/10/20 by time"
    return SplitAssignment((_deal(pairs, SHARES, times),), rule)


def copies(bundle_item: Matrix) -> Array:
    """A number for each bundle, from 0, shared by those with the same items."""
    tokens = fixed_random().randint(2**63, size=bundle_item.shape[1], dtype=np.uint64)
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(tokens[bundle_item.indices])])
    return np.unique(np.diff(running[bundle_item.indptr]), return_inverse=True)[1]


def _with_owners(copy: Array, owners: Array) -> Array:
    """Groups that keep together both the copies of a bundle and the bundles of an owner."""
    nodes = len(copy) + owners.max() + 1
    links = binary_matrix(copy, len(copy) + owners, (nodes, nodes))
    return np.unique(connected_components(links, directed=False)[1][copy], return_inverse=True)[1]


def order_times(data: Numbered) -> Array | None:
    """When each bundle was ordered, where the bundles are orders with a time."""
    if not data.whole.orders or "timestamp" not in data.purchases:
        return None
    return np.asarray(data.purchases.sort_values("bundle")["timestamp"])


def _groups(data: Numbered, cuttable: Array) -> tuple[Array, str]:
    """Bundles that must stay on one side share a number. Also what such a group is."""
    if data.whole.orders:
        # Tomorrow's orders repeat today's, and come from the same customers, so a test of them must too.
        return np.arange(len(cuttable)), "order"
    groups = copies(data.whole.bundle_item[cuttable])
    if has_owners(data):
        owners = data.whole.users + np.arange(data.whole.bundles)
        owners[data.purchases["bundle"]] = data.purchases["user"]
        joined = _with_owners(groups, owners[cuttable])
        # Copies can chain most owners into one group, which no split could balance.
        if np.bincount(joined).max() <= len(joined) / FOLDS:
            return joined, "owner"
    return groups, "bundle"


def _held_sides(data: Numbered, cuttable: Array, final: bool, may_fold: bool) -> SplitAssignment:
    groups, rule = _groups(data, cuttable)
    times = None if (ordered := order_times(data)) is None else ordered[cuttable]
    if final:
        return _final(groups, "bundles", times)
    if times is not None:
        return SplitAssignment((_deal(groups, SHARES, times),), "70/10/20 by time")
    if not may_fold or len(cuttable) >= FOLDS_BELOW or groups.max() < FOLDS:
        return SplitAssignment((_deal(groups, SHARES),), f"70/10/20 by {rule}, seeded")
    parts = _deal(groups, (*[0.9 / FOLDS] * FOLDS, 0.1))
    folds = (np.select([parts == FOLDS, parts == fold], [VALID, TEST], TRAIN) for fold in range(FOLDS))
    return SplitAssignment(tuple(folds), f"five folds by {rule}, seeded, with one validation set")


def bundle_sides(data: Numbered, final: bool, may_fold: bool) -> SplitAssignment:
    sizes = row_counts(data.whole.bundle_item)
    base = np.where(sizes > 0, TRAIN, LEFT_OUT)
    if "split" in data.members and not final:
        base[data.members["bundle"]] = data.members["split"]
        return _as_given(base, "bundles")
    cuttable = np.flatnonzero(sizes > 1)
    if not len(cuttable):
        return SplitAssignment((base,), "none")
    held = _held_sides(data, cuttable, final, may_fold)
    folds = np.tile(base, (len(held.folds), 1))
    folds[:, cuttable] = held.folds
    return SplitAssignment(tuple(folds), held.rule)


def period_end(times: Array | None, sides: Array) -> int | None:
    """The last time of the training period, if the split is by time. Nothing is held out at or before it."""
    if times is None:
        return None
    last, first_held = times[sides == TRAIN].max(), times[sides > TRAIN].min()
    return int(min(last, first_held - 1)) if last <= first_held else None


def hidden_members(data: Numbered) -> Array:
    """For each bundle-item entry, whether it is a target when its bundle is held out: ⌊size/2⌋ are."""
    bundle_item, rows = data.whole.bundle_item, data.members["bundle"].to_numpy()
    places = np.empty(len(rows), np.int64)
    places[np.lexsort((fixed_random(1).random_sample(len(rows)), rows))] = np.arange(len(rows))
    hidden = places - bundle_item.indptr[rows] < row_counts(bundle_item)[rows] // 2
    if "hidden" in data.members:
        hidden = np.where(data.members["split"] == TRAIN, hidden, data.members["hidden"])
    return np.asarray(hidden)
