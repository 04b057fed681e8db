"""What a trained model answers: bundles for users, items for a partial bundle, partners for slow items."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bundlebench.errors import UsageError
from bundlebench.interfaces import Array, Queries, Task, binary_matrix, column_counts, row_counts
from bundlebench.running.ids import Ids, Listing, table_of
from bundlebench.running.progress import console
from bundlebench.running.ranker import Ranker, from_arrays
from bundlebench.running.saving import Manifest, read_model, to_matrix, within


class TrainedModel:
    """What `train` and `load_model` give. Ids are the dataset's own, and every answer is a frame."""

    def __init__(
        self, manifest: Manifest, arrays: Mapping[str, Array], rankers: Mapping[Task, Ranker]
    ) -> None:
        self.manifest, self._rankers = manifest, rankers
        self.columns = dict(manifest.columns)
        """The headers of the tables that it is given, by role."""
        self._users, self._bundles = Ids("user", manifest.users), Ids("bundle", manifest.bundles)
        self._items = Ids("item", manifest.items)
        self._titles = pd.array(manifest.titles, "str") if manifest.titles else None
        self._on_offer: Array | None = None
        if "recommendation" in rankers:
            self._bought = to_matrix(within("recommendation/bought", arrays))

    def recommend(self, user: Any = None, k: int = 10, *, bundles: Listing | None = None) -> pd.DataFrame:
        """The best bundles that a user does not have, for one user, several, or by default all."""
        if bundles is not None:
            return self.with_bundles(bundles).recommend(user, k)
        ranker = self._ranker("recommendation")
        users = self._customers if user is None else self._users.find(user)
        queries = Queries(users, ranker.view.user_bundle[users])
        rows, ranks, top, scores = _flat(*ranker.top(queries, _count(k), self._bought[users], self._on_offer))
        names = self._users.names.take(users[rows]), self._bundles.names.take(top)
        return _frame({"user": names[0], "rank": ranks, "bundle": names[1], "score": scores})

    def with_bundles(self, bundles: Listing) -> Self:
        """The model with today's `bundle, item` table. Bundles that it leaves out are not suggested."""
        ranker = self._ranker("recommendation")
        table, where = table_of(bundles, ["bundle", "item"], self.columns)
        rows, items = self._bundles.find(table["bundle"], where), self._items.find(table["item"], where)
        # A withdrawn bundle keeps its items, which still say what its buyers like.
        old_rows, old_items = ranker.view.bundle_item.nonzero()
        withdrawn = ~np.isin(old_rows, rows)
        pairs = np.r_[rows, old_rows[withdrawn]], np.r_[items, old_items[withdrawn]]
        today = copy(self)
        changed = ranker.with_bundles(binary_matrix(*pairs, ranker.view.bundle_item.shape))
        today._rankers, today._on_offer = {**self._rankers, "recommendation": changed}, np.unique(rows)
        if left_out := len(self._bundles) - len(today._on_offer):
            console.print(
                f"{left_out:,} of {len(self._bundles):,} bundles are not listed, so are not suggested."
            )
        return today

    def complete(self, items: Any, k: int = 10, *, only: Listing | None = None) -> pd.DataFrame:
        """The best items to add to these. `only` lists the items that may be suggested."""
        ranker, given = self._ranker("construction"), self._items.find(items)
        if not len(given):
            raise UsageError("Name at least one item to complete.")
        known = binary_matrix(np.zeros_like(given), given, (1, len(self._items)))
        allowed = None if only is None else np.sort(self._items.listed(only, self.columns))
        _, ranks, top, scores = _flat(
            *ranker.top(Queries(np.zeros(1, int), known), _count(k), known, allowed)
        )
        return _frame({"rank": ranks, **self._named("item", "title", top), "score": scores})

    def promote(self, items: Listing, k: int = 10, *, ratio: float = 0.3) -> pd.DataFrame:
        """For each slow item, its best partners among the popular `ratio` of the items."""
        ranker, slow = self._ranker("construction"), self._items.listed(items, self.columns)
        if not 0 < ratio <= 1:
            raise UsageError(f"ratio={ratio}: give a share above 0 and at most 1.")
        popular = np.setdiff1d(self._by_popularity[: math.ceil(ratio * len(self._items) - 1e-9)], slow)
        if not len(popular):
            raise UsageError("Every popular item is listed as slow, so none is left as a partner.")
        known = binary_matrix(np.arange(len(slow)), slow, (len(slow), len(self._items)))
        rows, ranks, top, scores = _flat(*ranker.top(Queries(slow, known), _count(k), known, popular))
        partners = self._named("partner", "partner_title", top)
        return _frame(
            {**self._named("item", "title", slow[rows]), "rank": ranks, **partners, "score": scores}
        )

    def _ranker(self, task: Task) -> Ranker:
        if task not in self._rankers:
            raise UsageError(_lacks(task, list(self._rankers)))
        return self._rankers[task]

    def _named(self, column: str, title: str, items: Array) -> dict[str, Any]:
        return {column: self._items.names.take(items)} | (
            {} if self._titles is None else {title: self._titles.take(items)}
        )

    @cached_property
    def _customers(self) -> Array:
        """The users, less the stand-ins that the dataset made for orders without a customer."""
        guests = np.array([name.startswith("order ") for name in self.manifest.users])
        return np.flatnonzero(~guests | (row_counts(self._bought) > 0))

    @cached_property
    def _by_popularity(self) -> Array:
        """The items that anyone chose, by their users and then by their bundles."""
        view = self._ranker("construction").view
        users, bundles = column_counts(view.user_item), column_counts(view.bundle_item)
        order = np.lexsort([-bundles, -users])
        return order[(users + bundles)[order] > 0]


def _frame(columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns, copy=False)  # copying would take as long as scoring a query


def _count(k: int) -> int:
    if k < 1:
        raise UsageError(f"k={k}: ask for at least one suggestion.")
    return k


def _flat(top: Array, scores: Array) -> tuple[Array, Array, Array, Array]:
    """The query, rank, candidate and score of each suggestion."""
    rows, places = np.nonzero(top >= 0)
    return rows, places + 1, top[rows, places], scores[rows, places]


def _lacks(task: str, tasks: Sequence[str]) -> str:
    return f"This needs a model for {task}, and this one is for {' and '.join(tasks)} only."


def load_model(
    folder: str | Path, task: Task | None = None, plugins: Sequence[type[Any]] = ()
) -> TrainedModel:
    """Open a saved model and encode it, for one task or all. `plugins` are classes that are in no package."""
    manifest, arrays = read_model(Path(folder))
    if task and task not in manifest.tasks:
        raise UsageError(_lacks(task, list(manifest.tasks)))
    tasks = [task] if task else manifest.tasks
    rankers = {name: from_arrays(manifest, name, within(name, arrays), plugins) for name in tasks}
    return TrainedModel(manifest, arrays, rankers)
