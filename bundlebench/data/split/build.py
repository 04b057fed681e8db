"""Builds each task's training views and held-out sets, sealed against the leaks that it finds."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bundlebench.data.numbering import TEST, TRAIN, VALID, Numbered
from bundlebench.data.split.assign import (
    bundle_sides,
    has_owners,
    hidden_members,
    order_times,
    pair_sides,
    pair_times,
    period_end,
)
from bundlebench.data.split.leaks import Logging, Restatement, find_in_pairs, ones, without
from bundlebench.interfaces import (
    Array,
    Holdout,
    Matrix,
    Queries,
    Split,
    View,
    binary_matrix,
    column_counts,
    keep_entries,
    row_counts,
)


@dataclass(frozen=True, eq=False)
class Prepared:
    """One task's splits, and what was found on the way."""

    splits: tuple[Split, ...]
    rule: str
    leaks: bool
    """Whether the feedback, as it was given, gives held-out labels away."""
    given_away: float
    """The share of the examined pairs or bundles that it holds."""
    notes: tuple[str, ...]
    everything: View | None
    """For a final model: all the data, with nothing held out, cut or sealed."""


def _holdout(known: Matrix, targets: Matrix, rows: Array) -> Holdout:
    rows = rows[row_counts(targets)[rows] > 0]
    return Holdout(Queries(rows, known[rows]), targets[rows])


def _resealed(view: View, user_item: Matrix) -> View:
    # Ready-made feedback features were learned from the pairs that are being removed.
    features = {name: rows for name, rows in view.features.items() if name != "feedback"}
    return replace(view, user_item=user_item, features=features)


def _unsealed(finding: str) -> str:
    return f"This data leaks: {finding}. It is kept as published, only for comparison with papers."


def _pairs(rows: pd.DataFrame, whole: View) -> Matrix:
    return binary_matrix(rows["user"], rows["item"], whole.user_item.shape)


def _cut(data: Numbered, end: int | None, notes: list[str]) -> tuple[View, Matrix | None]:
    """The data with only the feedback that time cannot clear; and the feedback of the training period."""
    whole, dated = data.whole, data.dated_feedback
    if end is None or dated is None:
        return whole, None
    if later := np.sum(dated["timestamp"] > end):
        notes.append(
            f"Left out {later:,} of {len(dated):,} user-item pairs, which are from after the training period."
        )
    return replace(whole, user_item=data.undated_feedback), _pairs(dated[dated["timestamp"] <= end], whole)


def _with_feedback(view: View, *more: Matrix | None) -> View:
    added = [pairs for pairs in more if pairs is not None]
    return replace(view, user_item=ones(sum(added, view.user_item))) if added else view


def _with_purchases(view: View) -> View:
    """The feedback with all the items of every bought bundle.

    A method can tell a whole log from taste, and allow for it. A partial one would only mislead it.
    """
    return _with_feedback(view, view.user_bundle @ view.bundle_item)


def _listed(logging: Logging) -> str:
    if logging.held >= logging.lead:
        where = f"in {logging.held:.0%} of held-out user-bundle pairs"
        return f"{where}, the user-item table lists the bundle's items"
    return f"the user-item table lists about {logging.lead:.0%} of the items of a held-out user-bundle pair"


def recommendation(data: Numbered, seal: bool, final: bool) -> Prepared | str:
    """The task's split, or why the data cannot support it."""
    whole = data.whole
    if not whole.user_bundle.nnz or has_owners(data):
        return "no bundle has more than one user"
    sides = pair_sides(data, final)
    train, valid, test = (
        keep_entries(whole.user_bundle, sides.folds[0] == side) for side in (TRAIN, VALID, TEST)
    )
    if not (train.nnz and valid.nnz and (test.nnz or final)):
        return "there are too few user-bundle pairs to train, validate and test"

    def examine(view: View) -> tuple[Logging, Logging]:
        overall = Logging.of(view, view.user_bundle)
        return overall, find_in_pairs(view, train, (valid, test), overall)

    notes: list[str] = []
    logged, as_given = examine(whole)
    undated, earlier = _cut(data, period_end(pair_times(data), sides.folds[0]) if seal else None, notes)
    leak = as_given if earlier is None else examine(undated)[1]
    view = replace(undated, user_bundle=train)
    if leak.found and seal:
        unbundled = column_counts(whole.bundle_item)[view.user_item.indices] == 0
        view = _with_purchases(_resealed(view, keep_entries(view.user_item, unbundled)))
        notes.append(
            f"Sealed: {_listed(leak)}. Pairs on bundled items were replaced by those that the training "
            f"bundles imply, which removed {without(undated.user_item, view.user_item).nnz:,} of "
            f"{undated.user_item.nnz:,} user-item pairs."
        )
    elif leak.found:
        notes.append(_unsealed(_listed(leak)))
    view = _with_feedback(view, earlier)
    if seal and (logged if earlier is None else Logging.of(view, train)).found:
        view = _with_purchases(view)
    if data.overlap:
        notes.append(f"{data.overlap:,} pairs were listed in several splits, and count in the earliest only.")
    users = np.arange(whole.users)
    split = Split(view, _holdout(train, valid, users), _holdout(train, test, users))
    everything = (_with_purchases(whole) if logged.found else whole) if final else None
    return Prepared((split,), sides.rule, as_given.found, as_given.held, tuple(notes), everything)


def _of_bundles(whole: View, bundles: Array, times: Array | None) -> View:
    """The view for construction that has only these bundles. Dated orders go oldest first."""
    if times is not None:
        bundles = bundles[np.argsort(times[bundles], kind="stable")]
    owners, contents = ones(whole.user_bundle[:, bundles]), whole.bundle_item[bundles]
    return replace(
        whole, task="construction", user_bundle=owners, bundle_item=contents, by_time=times is not None
    )


def _lone_orders(data: Numbered, end: int | None, as_given: bool) -> Matrix | None:
    """Orders of one item, as far as they train."""
    if (lone := data.lone_orders) is None:
        return None
    if as_given:
        return _pairs(lone[lone["split"] == TRAIN], data.whole)
    return _pairs(lone if end is None else lone[lone["timestamp"] <= end], data.whole)


def construction(data: Numbered, seal: bool, final: bool, may_fold: bool) -> Prepared | str:
    """The task's split or folds, or why the data cannot support it."""
    whole, sides, times = data.whole, bundle_sides(data, final, may_fold), order_times(data)
    if not all(side in sides.folds[0] for side in ((TRAIN, VALID) if final else (TRAIN, VALID, TEST))):
        return "there are too few different bundles of two or more items to train, validate and test"
    hidden = hidden_members(data)
    visible, targets = keep_entries(whole.bundle_item, ~hidden), keep_entries(whole.bundle_item, hidden)

    notes: list[str] = []
    end = period_end(times, sides.folds[0])
    undated, earlier = _cut(data, end if seal else None, notes)
    as_given = Restatement.find(whole)
    restated = as_given if earlier is None else Restatement.find(undated)
    lone = _lone_orders(data, end, "split" in data.members and not final)
    splits, removed = [], []
    for fold in sides.folds:
        train, valid, test = (np.flatnonzero(fold == side) for side in (TRAIN, VALID, TEST))
        view = _of_bundles(undated, train, times)
        if restated.found and seal:
            telling = restated.pairs(undated, np.flatnonzero(fold != TRAIN))
            telling = without(telling, ones(view.user_bundle @ view.bundle_item))
            view = _resealed(view, without(undated.user_item, telling))
            removed.append(undated.user_item.nnz - view.user_item.nnz)
        view = _with_feedback(view, earlier, lone)
        if whole.orders or (restated.by_buyers and seal):
            view = _with_purchases(view)
        splits.append(Split(view, _holdout(visible, targets, valid), _holdout(visible, targets, test)))

    finding = (
        f"for {restated.share:.0%} of the bundles examined, one user's feedback lists the bundle's items"
    )
    if restated.by_buyers and restated.share < 0.05:
        finding = "the feedback of a bundle's users lists a part of its items"
    if removed:
        fold_mean = " in the mean fold" if len(removed) > 1 else ""
        count = f"{np.mean(removed):,.0f} of {undated.user_item.nnz:,}{fold_mean}"
        notes.append(
            f"Sealed: {finding}. User-item pairs that restate held-out bundles were removed: {count}."
        )
    elif restated.found:
        notes.append(_unsealed(finding))
    everything = None
    if final:
        everything = _of_bundles(whole, np.flatnonzero(row_counts(whole.bundle_item)), times)
        everything = _with_feedback(everything, _lone_orders(data, None, False))
        if whole.orders or as_given.by_buyers:
            everything = _with_purchases(everything)
    return Prepared(tuple(splits), sides.rule, as_given.found, as_given.share, tuple(notes), everything)
