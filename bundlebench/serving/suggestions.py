"""What a trained model answers: bundles for users, items for a partial bundle, partners and whole bundles."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from bundlebench.data.lookup import Ids, names_of, table_of
from bundlebench.data.read.options import Listing
from bundlebench.data.read.tables import Source, counted, examples
from bundlebench.errors import UsageError
from bundlebench.evaluation import distinct_sets
from bundlebench.interfaces import (
    Array,
    Queries,
    Task,
    binary_matrix,
    by_popularity,
    column_counts,
)
from bundlebench.running.progress import console
from bundlebench.serving.ranker import Ranker
from bundlebench.serving.recommender import Recommender, without
from bundlebench.serving.restoring import from_arrays
from bundlebench.serving.saving import Manifest, read_model, to_matrix
from bundlebench.storage import within


class TrainedModel:
    """What `train` and `load_model` give. Ids are the dataset's own, and every answer is a frame.

    What an answer skipped or fell back on is printed, and is in the frame's `attrs["notes"]`.
    """

    def __init__(
        self, manifest: Manifest, arrays: Mapping[str, Array], rankers: Mapping[Task, Ranker]
    ) -> None:
        self.manifest, self._rankers = manifest, rankers
        self.columns = dict(manifest.columns)
        """The headers of the tables that it is given, by role."""
        self.encoding: str | None = None
        """Of those tables. By default, each one's is detected."""
        self._items = Ids("item", manifest.items)
        self._titles = pd.array(manifest.titles, "str") if manifest.titles else None
        if ranker := rankers.get("recommendation"):
            today = ranker.view
            if bought := within("recommendation/bought", arrays):  # format 1's validation pairs
                today = replace(today, user_bundle=to_matrix(bought))
            ids = Ids("user", manifest.users), Ids("bundle", manifest.bundles)
            self._recommender = Recommender(ranker, *ids, today, np.ones(today.bundles, bool))

    def recommend(
        self,
        user: Any = None,
        k: int = 10,
        *,
        items: Any = None,
        history: Source | None = None,
        bundles: Listing | None = None,
        exclude: Listing | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The best bundles that a user does not have, for one user, several, or by default all.

        A user may be new. `items` are what the named users have bought since training; `history` and
        `bundles` are as for `with_history` and `with_bundles`. `exclude` lists bundles never to suggest.
        """
        self._ranker("recommendation")
        notes: list[str] = []
        today = self._recommender if bundles is None else self._with_bundles(bundles, notes)
        if items is not None:
            if user is None:
                raise UsageError("Name the user who bought these items. The user may be new.")
            pairs = pd.MultiIndex.from_product([names_of(user), names_of(items)], names=["user", "item"])
            today = self._with_history(today, pairs.to_frame(index=False), notes)
        if history is not None:
            today = self._with_history(today, history, notes)
        if user is None:
            users = without(np.arange(len(today.users)), today.users.numbers(self.manifest.guests))
            names = today.users.names.take(users)
        else:
            users = today.users.numbers(asked := names_of(user))
            names = pd.array(asked, "str")
        unwanted = self._unwanted(today.bundles, exclude, notes)
        if len(unwanted) and np.isin(np.flatnonzero(today.on_offer), unwanted).all():
            raise UsageError("Every bundle is excluded, so none is left to suggest.")
        *found, fell_back = today.top(users, _count(k), unwanted)
        if fell_back.any():
            notes.append(_fallback(today, list(names[fell_back]), list(names[users < 0])))
        rows, ranks, top, scores = _flat(*found)
        columns = {"user": names.take(rows), "rank": ranks, "bundle": today.bundles.names.take(top)}
        columns["score"] = scores
        if explain:
            own, known = ~fell_back[rows], today.ranker.view.user_bundle
            queries = Queries(users[rows[own]], known[users[rows[own]]])
            columns["why"] = np.full(len(rows), "A best seller", object)
            columns["why"][own] = self._why(
                today.ranker, queries, np.arange(len(queries)), top[own], today.bundles
            )
        return _frame(columns, notes)

    def with_bundles(self, bundles: Listing) -> Self:
        """The model with today's `bundle, item` table. New bundles are scored, and absent ones are not."""
        self._ranker("recommendation")
        notes: list[str] = []
        return self._with(self._with_bundles(bundles, notes), notes)

    def with_history(self, history: Source) -> Self:
        """The model with purchases since training, of known or new users: `user`, and `item` or `bundle`."""
        self._ranker("recommendation")
        notes: list[str] = []
        return self._with(self._with_history(self._recommender, history, notes), notes)

    def complete(
        self,
        items: Any,
        k: int = 10,
        *,
        only: Listing | None = None,
        exclude: Listing | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The best items to add to these: of those that `only` lists, and none that `exclude` lists."""
        notes: list[str] = []
        if isinstance(items, pd.DataFrame | PathLike):
            items = table_of(items, ["item"], self.columns, self.encoding)[0]["item"]
        if not (names := names_of(items)):
            raise UsageError("Name at least one item to complete.")
        given = (numbers := self._items.known(names, "", notes))[numbers >= 0]
        queries = Queries(np.zeros(1, int), binary_matrix(np.zeros_like(given), given, (1, len(self._items))))
        rows, ranks, top, scores = _flat(
            *self._partners(queries, k, self._allowed(only, exclude, notes), notes)
        )
        columns = {"rank": ranks, **self._named("item", "title", top), "score": scores}
        why = {"why": self._why(self._ranker("construction"), queries, rows, top)} if explain else {}
        return _frame(columns | why, notes)

    def promote(
        self,
        items: Listing,
        k: int = 10,
        *,
        ratio: float = 0.3,
        exclude: Listing | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """For each slow item, its best partners among the popular `ratio` of the items, less `exclude`."""
        notes: list[str] = []
        slow = self._items.listed(items, self.columns, self.encoding, notes)
        if not 0 < ratio <= 1:
            raise UsageError(f"ratio={ratio}: give a share above 0 and at most 1.")
        allowed = without(self._best_sellers, self._unwanted(self._items, exclude, notes))
        offered = self._by_popularity[np.isin(self._by_popularity, allowed)]
        popular = np.setdiff1d(offered[: math.ceil(ratio * len(allowed) - 1e-9)], slow)
        if not len(popular):
            raise UsageError("Every popular item is slow or excluded, so none is left as a partner.")
        queries, allowed = self._each_alone(slow), allowed[np.isin(allowed, popular)]
        rows, ranks, top, scores = _flat(*self._partners(queries, k, allowed, notes))
        columns = {**self._named("item", "title", slow[rows]), "rank": ranks}
        columns |= {**self._named("partner", "partner_title", top), "score": scores}
        why = {"why": self._why(self._ranker("construction"), queries, rows, top)} if explain else {}
        return _frame(columns | why, notes)

    def compose(
        self, items: Listing, size: int = 3, *, only: Listing | None = None, exclude: Listing | None = None
    ) -> pd.DataFrame:
        """A bundle of this size around each listed item, which has rank 1. No two bundles are the same.

        The other items are among those that `only` lists, and no item is one that `exclude` lists.
        """
        notes: list[str] = []
        listed = self._items.listed(items, self.columns, self.encoding, notes)
        allowed = self._allowed(only, exclude, notes)
        seeds = without(listed, self._unwanted(self._items, exclude, []))
        if not 2 <= size <= len(allowed) + 1:
            raise UsageError(
                f"size={size}: a bundle has its listed item and 1 to {len(allowed):,} others here."
            )
        if len(seeds) < len(listed):
            names = examples(list(self._items.names[without(listed, seeds)]))
            notes.append(f"No bundle was built around the items that are excluded{names}.")

        def best(queries: Queries, k: int) -> Array:
            first_step = queries.known.nnz == len(queries) == len(seeds)
            return self._partners(queries, k, allowed, notes if first_step else [])[0]

        bundles = np.column_stack([seeds, distinct_sets(best, self._each_alone(seeds), size - 1)])
        if not (whole := (bundles >= 0).all(1)).all():
            names = examples(list(self._items.names[seeds[~whole]]))
            notes.append(f"Too few items are left for a new bundle around{names}.")
        rows, places = np.indices(bundles[whole].shape).reshape(2, -1)
        members = self._named("item", "title", bundles[whole].ravel())
        return _frame({"bundle": rows + 1, "rank": places + 1, **members}, notes)

    def _each_alone(self, items: Array) -> Queries:
        return Queries(items, binary_matrix(np.arange(len(items)), items, (len(items), len(self._items))))

    def _partners(self, queries: Queries, k: int, allowed: Array, notes: list[str]) -> tuple[Array, Array]:
        ranker, level = self._ranker("construction"), np.zeros(len(queries), bool)

        def watch(scores: Tensor, rows: Array) -> Tensor:
            level[rows] = (scores.amin(1) == scores.amax(1)).numpy()
            return scores

        found = ranker.top(queries, _count(k), queries.known, allowed, watch)
        if level.any():
            names = examples(list(self._items.names[queries.known[level].indices]))
            notes.append(f"Best sellers, since {ranker.model.method.label} knows nothing about{names}.")
        return found

    def _why(
        self, ranker: Ranker, queries: Queries, rows: Array, top: Array, bundles: Ids | None = None
    ) -> list[str]:
        """Each suggestion's strongest evidence. A bundle that the backbone never saw has none."""

        def name(role: str | None, number: int) -> str:
            if role == "item":
                return str(
                    (self.manifest.titles and self.manifest.titles[number]) or self._items.names[number]
                )
            return str(bundles.names[number]) if bundles and role else ""

        seen = top < queries.known.shape[1]
        reasons = iter(ranker.explainer(queries, rows[seen], top[seen]) if seen.any() else ())
        new = "New, and like other bundles that rank high", None, -1
        found = (next(reasons) if known else new for known in seen)
        return [text.replace("{}", name(role, number)) for text, role, number in found]

    def _with(self, recommender: Recommender, notes: list[str]) -> Self:
        _tell(notes)
        changed = copy(self)
        changed._recommender = recommender
        _ = recommender.ranker  # encoded now, so that no query waits for it
        return changed

    def _with_bundles(self, bundles: Listing, notes: list[str]) -> Recommender:
        today = self._recommender
        table, where = table_of(bundles, ["bundle", "item"], self.columns, self.encoding)
        items = self._items.known(table["item"].tolist(), where, notes)
        changed = today.with_bundles(table["bundle"][items >= 0].tolist(), items[items >= 0])
        if new := list(changed.bundles.names[len(today.bundles) :]):
            count = counted(len(new), "new bundle")
            notes.append(f"Scored {count} by the items{examples(new)}.{today.bundles.hint(new)}")
        if left_out := np.sum(~changed.on_offer):
            count = f"{left_out:,} of {len(today.bundles):,} bundles"
            notes.append(f"{count} are not listed, so are not suggested.")
        return changed

    def _with_history(self, today: Recommender, history: Source, notes: list[str]) -> Recommender:
        table, where = table_of(history, ["user"], self.columns, self.encoding, optional=["item", "bundle"])
        if not {"item", "bundle"} & set(table):
            raise UsageError(f"The history{where} needs a column 'item' or 'bundle' beside 'user'.")
        found = []
        for ids in (self._items, today.bundles):
            names = table[ids.role].tolist() if ids.role in table else [""] * len(table)
            found.append(ids.numbers(names))
            notes += ids.skipped([name for name in names if name], where)
        return today.with_history(table["user"].tolist(), *found)

    def _unwanted(self, ids: Ids, exclude: Listing | None, notes: list[str]) -> Array:
        if exclude is None:
            return np.zeros(0, int)
        table, where = table_of(exclude, [ids.role], self.columns, self.encoding, may_be_empty=True)
        notes += ids.skipped(names := table[ids.role].tolist(), where)
        return ids.numbers(names)

    def _allowed(self, only: Listing | None, exclude: Listing | None, notes: list[str]) -> Array:
        allowed = without(self._best_sellers, self._unwanted(self._items, exclude, notes))
        if only is not None:
            allowed = allowed[np.isin(allowed, self._items.listed(only, self.columns, self.encoding, notes))]
        if not len(allowed):
            raise UsageError("Every listed item is excluded or not on sale, so none is left to suggest.")
        return allowed

    def _ranker(self, task: Task) -> Ranker:
        if task not in self._rankers:
            raise UsageError(_lacks(task, list(self._rankers)))
        return self._rankers[task]

    def _named(self, column: str, title: str, items: Array) -> dict[str, Any]:
        titles = {} if self._titles is None else {title: self._titles.take(items)}
        return {column: self._items.names.take(items), **titles}

    @cached_property
    def _best_sellers(self) -> Array:
        """The items on sale, by their bundles and then by their users. Ties in a score follow this order."""
        view = self._ranker("construction").view
        order = np.lexsort([-column_counts(view.user_item), -column_counts(view.bundle_item)])
        return without(order, self._items.numbers(self.manifest.withdrawn))

    @cached_property
    def _by_popularity(self) -> Array:
        """The items that anyone chose, the most popular first."""
        view = self._ranker("construction").view
        counts = column_counts(view.user_item if view.user_item.nnz else view.bundle_item)
        return by_popularity(counts)[::-1][: np.count_nonzero(counts)]


def _fallback(today: Recommender, users: list[str], strangers: list[str]) -> str:
    method = today.trained.model.method.label
    if len(strangers) == len(users):
        cause = "who are new and have no history" if len(users) > 1 else "who is new and has no history"
    else:
        cause = f"in whose history {method} finds nothing that it can use"
    count = counted(len(users), "user")
    return f"Best sellers for {count}, {cause}{examples(users)}.{today.users.hint(strangers)}"


def _tell(notes: list[str]) -> None:
    for note in notes:
        console.print(note)


def _frame(columns: dict[str, Any], notes: list[str]) -> pd.DataFrame:
    _tell(notes)
    frame = pd.DataFrame(columns, copy=False)  # copying would take as long as scoring a query
    frame.attrs["notes"] = notes
    return frame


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
