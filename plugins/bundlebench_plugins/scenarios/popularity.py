"""Test bundles cut again by their items' popularity. All four scenarios share the standard fit."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bundlebench.interfaces import (
    Array,
    Condition,
    Holdout,
    Matrix,
    Options,
    Queries,
    Scenario,
    Split,
    View,
    by_popularity,
    column_counts,
    keep_entries,
    row_counts,
    shuffled_ranks,
)
from bundlebench_plugins.papers import DIET
from bundlebench_plugins.shared.option_types import File, Some


def head_and_tail(view: View, ratio: float) -> tuple[Array, Array]:
    """Masks of the items with the most users and the fewest. No count is in both."""
    users = column_counts(view.user_item)
    rank = by_popularity(users).argsort()
    size = int(ratio * view.items + 1e-9)
    tail = rank < size
    return (rank >= view.items - size) & (users > users[tail].max(initial=-1)), tail


def halves(sets: Matrix) -> tuple[Matrix, Matrix]:
    """A seeded half of each row, rounded up, and the rest."""
    sizes = row_counts(sets)
    first = shuffled_ranks(sets, np.random.RandomState(0)) < np.repeat((sizes + 1) // 2, sizes)
    return keep_entries(sets, first), keep_entries(sets, ~first)


class PopularityOptions(Options):
    ratios: Some[Annotated[float, Field(gt=0, le=0.5)]] = (0.5, 0.4, 0.3, 0.2, 0.1)
    """The share of the items that counts as popular, and as long tail."""
    strict: bool = False
    """Leave out every bundle that has any other item, rather than only those items."""
    tail: File | None = None
    """A table with an `item` column. These items are the long tail, and `ratios` sizes only the head."""


class PopularityScenario(Scenario):
    paper = DIET
    tasks = ("construction",)
    headline = "ratio=0.3"
    options: PopularityOptions
    query: ClassVar[Literal["popular", "long-tail"]]
    target: ClassVar[Literal["popular", "long-tail"]]

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return None if view.user_item.nnz else "popularity needs user-item feedback"

    def conditions(self, split: Split) -> list[Condition]:
        reason = f"no test bundle has a {self.query} item and another that is {self.target}"
        groups = {ratio: head_and_tail(split.train, ratio) for ratio in self.options.ratios}
        if self.options.tail:
            listed = self.listed_items(self.options.tail)
            tail = np.isin(np.arange(split.train.items), listed)
            groups = {ratio: (head & ~tail, tail) for ratio, (head, _) in groups.items()}
        return [
            Condition(f"ratio={ratio}", split.train, self.recut(split.test, *masks), reason)
            for ratio, masks in groups.items()
        ]

    def recut(self, test: Holdout, head: Array, tail: Array) -> Holdout:
        whole = test.queries.known + test.targets
        groups = {"popular": head, "long-tail": tail}
        query, target = (
            keep_entries(whole, groups[side][whole.indices]) for side in (self.query, self.target)
        )
        if self.query == self.target:
            query, target = halves(query)
        usable = (row_counts(query) > 0) & (row_counts(target) > 0)
        if self.options.strict:
            usable &= row_counts(query) + row_counts(target) == row_counts(whole)
        return Holdout(Queries(test.queries.ids, query), target)[usable]


class PopToLT(PopularityScenario):
    """Given a bundle's popular items, find its long-tail ones."""

    name, revision = "pop-to-lt", 1
    reads = ()
    query, target = "popular", "long-tail"
    beside = "standard"  # any bias against popular items raises this score, at a cost to that one


class LTToPop(PopularityScenario):
    """Given a bundle's long-tail items, find its popular ones."""

    name, revision = "lt-to-pop", 1
    reads = ()
    query, target = "long-tail", "popular"


class PopToPop(PopularityScenario):
    """Given half of a bundle's popular items, find the other half."""

    name, revision = "pop-to-pop", 1
    reads = ()
    query, target = "popular", "popular"


class LTToLT(PopularityScenario):
    """Given half of a bundle's long-tail items, find the other half."""

    name, revision = "lt-to-lt", 1
    reads = ()
    query, target = "long-tail", "long-tail"
