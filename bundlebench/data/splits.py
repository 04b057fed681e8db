"""Builds each task's training views and held-out sets, sealed against the leaks that it finds."""

from dataclasses import dataclass, replace

import numpy as np

from bundlebench.data import leaks
from bundlebench.data.leaks import ones, without
from bundlebench.data.numbering import TEST, TRAIN, VALID, Numbered
from bundlebench.data.sides import (
    LEFT_OUT,
    Sides,
    bundle_sides,
    has_owners,
    hidden_members,
    order_times,
    pair_sides,
)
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


def _holdout(known: Matrix, targets: Matrix, rows: Array) -> Holdout:
    rows = rows[row_counts(targets)[rows] > 0]
    return Holdout(Queries(rows, known[rows]), targets[rows])


def _resealed(view: View, user_item: Matrix) -> View:
    # Ready-made feedback features were learned from the pairs that are being removed.
    features = {name: rows for name, rows in view.features.items() if name != "feedback"}
    return replace(view, user_item=user_item, features=features)


def _unsealed(finding: str) -> str:
    return f"This data leaks: {finding}. It is kept as published, only for comparison with papers."


def recommendation(data: Numbered, seal: bool, final: bool) -> Prepared | str:
    """The task's split, or why the data cannot support it."""
    whole = data.whole
    if not whole.user_bundle.nnz or has_owners(data):
        return "no bundle has more than one user"

    def divide(sides: Sides) -> list[Matrix]:
        return [keep_entries(whole.user_bundle, sides.folds[0] == side) for side in (TRAIN, VALID, TEST)]

    train, valid, test = divide(sides := pair_sides(data, final=False))
    if not (train.nnz and valid.nnz and (test.nnz or final)):
        return "there are too few user-bundle pairs to train, validate and test"
    leaking, share = leaks.find_in_pairs(whole, train, (valid, test))
    if final:
        # The verdict on leaks stands, as it rests on more held-out pairs than are left here.
        train, valid, test = divide(sides := pair_sides(data, final=True))

    view, notes = replace(whole, user_bundle=train), []
    finding = f"in {share:.0%} of held-out user-bundle pairs, the user-item table lists the bundle's items"
    if leaking and seal:
        implied = train @ whole.bundle_item
        unbundled = column_counts(whole.bundle_item)[whole.user_item.indices] == 0
        view = _resealed(view, ones(keep_entries(whole.user_item, unbundled) + implied))
        notes.append(
            f"Sealed: {finding}. Pairs on bundled items were replaced by those that the training bundles "
            f"imply, which removed {without(whole.user_item, view.user_item).nnz:,} of "
            f"{whole.user_item.nnz:,} user-item pairs."
        )
    elif leaking:
        notes.append(_unsealed(finding))
    if data.overlap:
        notes.append(f"{data.overlap:,} pairs were listed in several splits, and count in the earliest only.")
    users = np.arange(whole.users)
    split = Split(view, _holdout(train, valid, users), _holdout(train, test, users))
    return Prepared((split,), sides.rule, leaking, share, tuple(notes))


def _with_training_orders(view: View, data: Numbered, sides: Array, final: bool) -> View:
    if (lone := data.lone_orders) is None:
        return view
    if (times := order_times(data)) is not None and not final:
        lone = lone[lone["timestamp"] <= times[sides == TRAIN].max()]
    singles = binary_matrix(lone["user"], lone["item"], view.user_item.shape)
    return replace(view, user_item=ones(view.user_item + singles + view.user_bundle @ view.bundle_item))


def construction(data: Numbered, seal: bool, final: bool, may_fold: bool) -> Prepared | str:
    """The task's split or folds, or why the data cannot support it."""
    whole, sides = data.whole, bundle_sides(data, final, may_fold)
    if not all(side in sides.folds[0] for side in ((TRAIN, VALID) if final else (TRAIN, VALID, TEST))):
        return "there are too few different bundles of two or more items to train, validate and test"
    hidden = hidden_members(data)
    visible, targets = keep_entries(whole.bundle_item, ~hidden), keep_entries(whole.bundle_item, hidden)
    restated = leaks.Restatement.find(whole)
    leaking = restated.by_buyers or restated.least is not None
    splits, removed = [], []
    for fold in sides.folds:
        train, valid, test = (np.flatnonzero(fold == side) for side in (TRAIN, VALID, TEST))
        owners = ones(whole.user_bundle[:, train])
        view = replace(whole, task="construction", user_bundle=owners, bundle_item=whole.bundle_item[train])
        if leaking and seal:
            telling = restated.pairs(whole, np.flatnonzero(fold != TRAIN))
            telling = without(telling, ones(owners @ view.bundle_item))
            view = _resealed(view, without(whole.user_item, telling))
            removed.append(whole.user_item.nnz - view.user_item.nnz)
        view = _with_training_orders(view, data, fold, final)
        splits.append(Split(view, _holdout(visible, targets, valid), _holdout(visible, targets, test)))

    notes = []
    finding = (
        f"for {restated.share:.0%} of the bundles examined, one user's feedback lists the bundle's items"
    )
    if removed:
        count = f"{np.mean(removed):,.0f} of {whole.user_item.nnz:,}" + " in the mean fold" * (
            len(removed) > 1
        )
        notes.append(
            f"Sealed: {finding}. User-item pairs that restate held-out bundles were removed: {count}."
        )
    elif leaking:
        notes.append(_unsealed(finding))
    if repeats := np.sum((sides.folds[0] == LEFT_OUT) & (row_counts(whole.bundle_item) > 0)):
        notes.append(f"{repeats:,} held-out orders repeat an order of an earlier period, and were left out.")
    return Prepared(tuple(splits), sides.rule, leaking, restated.share, tuple(notes))
