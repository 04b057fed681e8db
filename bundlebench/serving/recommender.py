"""Ranks bundles for today's shop, which has users, purchases and bundles that training did not see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bundlebench.data.lookup import Ids
from bundlebench.interfaces import (
    Array,
    Matrix,
    Queries,
    View,
    binary_matrix,
    column_counts,
    keep_entries,
    row_counts,
)
from bundlebench.nn import Sparse, inverse_power
from bundlebench.serving.ranker import Ranker


def without(ids: Array, unwanted: Array) -> Array:
    return ids[~np.isin(ids, unwanted)] if len(unwanted) else ids


def _grown(matrix: Matrix, shape: tuple[int, int], rows: ArrayLike = (), columns: ArrayLike = ()) -> Matrix:
    """The matrix in a larger shape, with these pairs added."""
    old_rows, old_columns = matrix.nonzero()
    return binary_matrix(np.r_[old_rows, rows], np.r_[old_columns, columns], shape)


@dataclass(frozen=True, eq=False)
class Recommender:
    """New users and bundles are numbered after the known ones."""

    trained: Ranker
    users: Ids
    bundles: Ids
    today: View
    on_offer: Array
    """A flag for each bundle."""
    changed: bool = False

    def with_bundles(self, names: list[str], items: Array) -> Self:
        """With these bundle-item pairs in place of the old. Bundles that they leave out are not on offer."""
        bundles, view = self.bundles.plus(names), self.today
        rows, shape = bundles.numbers(names), (len(bundles), view.items)
        on_offer = np.isin(np.arange(len(bundles)), rows)
        # A withdrawn bundle keeps its items, which still say what its buyers like.
        withdrawn = keep_entries(view.bundle_item, ~on_offer[view.bundle_item.nonzero()[0]])
        bought = _grown(view.user_bundle, (view.users, len(bundles)))
        today = replace(view, user_bundle=bought, bundle_item=_grown(withdrawn, shape, rows, items))
        return replace(self, bundles=bundles, today=today, on_offer=on_offer, changed=True)

    def with_history(self, names: list[str], items: Array, bundles: Array) -> Self:
        """With these purchases added. Each is of the item or the bundle that is not −1."""
        users, view = self.users.plus(names), self.today
        rows = users.numbers(names)

        def added(matrix: Matrix, columns: Array) -> Matrix:
            return _grown(matrix, (len(users), matrix.shape[1]), rows[columns >= 0], columns[columns >= 0])

        today = replace(
            view, user_bundle=added(view.user_bundle, bundles), user_item=added(view.user_item, items)
        )
        return replace(self, users=users, today=today, changed=True)

    def scores_new(self, what: str) -> bool:
        method = self.trained.model.method
        return what in method.backbone.plugin.scores_new and not method.enhancers

    @cached_property
    def ranker(self) -> Ranker:
        """It sees as much of today as its backbone can take."""
        if not self.changed:
            return self.trained
        known = self.trained.view
        people = self.today if self.scores_new("users") else known
        bundles = self.today.bundles if self.scores_new("bundles") else known.bundles
        bought = _grown(people.user_bundle[:, :bundles], (people.users, bundles))
        contents = self.today.bundle_item[:bundles]
        seen = replace(known, user_bundle=bought, user_item=people.user_item, bundle_item=contents)
        return Ranker(self.trained.model, known, seen)

    @cached_property
    def _sales(self) -> Array:
        return column_counts(self.today.user_bundle)

    @cached_property
    def _best_sellers(self) -> Array:
        order = np.argsort(-self._sales, kind="stable")
        return order[self.on_offer[order]]

    @cached_property
    def _has_history(self) -> Array:
        """For each user that the ranker sees, whether any purchase links it to a bundle or another user."""
        view = self.ranker.view
        linked = (column_counts(view.bundle_item) > 0) | (column_counts(view.user_item) > 1)
        return np.asarray(row_counts(view.user_bundle) + view.user_item @ linked > 0)

    @cached_property
    def _stand_ins(self) -> Sparse:
        """For each bundle that the ranker does not see, weights on those that it does, by shared items."""
        contents, seen = Sparse(self.today.bundle_item), self.ranker.view.bundles
        unit = contents.scaled(inverse_power(contents.row_sums, 0.5)).matrix
        weights = unit[seen:] @ unit[:seen].T
        # The closest bundles decide, and a copy takes its original's score.
        weights.data = weights.data**3 / np.maximum(1 - weights.data, 1e-5)
        return Sparse(weights).row_mean()

    def _with_new_bundles(self, scores: Tensor, bought: Matrix) -> Tensor:
        if scores.shape[1] == self.today.bundles:
            return scores
        # A backbone's score for what the user has means nothing, but the user surely likes it.
        owned = torch.from_numpy(bought[:, : scores.shape[1]].toarray() > 0)
        lowest = scores.amin(1, keepdim=True)
        liked = scores.where(~owned, scores.where(~owned, lowest).amax(1, keepdim=True))
        return torch.cat([scores, (self._stand_ins @ (liked - lowest).T).T + lowest], 1)

    def top(self, users: Array, k: int, unwanted: Array) -> tuple[Array, Array, Array]:
        """Each user's best bundles, their scores, and whether those are only best sellers. −1 is anyone."""
        view = self.ranker.view
        seen = np.where((users >= 0) & (users < view.users), users, 0)
        fell_back = (seen != users) | ~self._has_history[seen]
        bought = self.today.user_bundle[users.clip(0)]
        if (users < 0).any():
            bought = keep_entries(bought, np.repeat(users >= 0, row_counts(bought)))

        def rescore(scores: Tensor, rows: Array) -> Tensor:
            scores = scores if scores.is_floating_point() else scores.double()
            fell_back[rows] |= (scores.amin(1) == scores.amax(1)).numpy()
            scores = self._with_new_bundles(scores, bought if len(rows) == len(users) else bought[rows])
            if fell_back[rows].any():
                scores[fell_back[rows]] = torch.tensor(self._sales, dtype=scores.dtype)
            return scores

        allowed = without(self._best_sellers, unwanted)
        return *self.ranker.top(Queries(seen, view.user_bundle[seen]), k, bought, allowed, rescore), fell_back
