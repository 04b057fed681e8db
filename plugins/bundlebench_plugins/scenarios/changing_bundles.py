"""Bundles whose items change after training. The bundle-item pairs are dealt once into ten folds."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from bundlebench.interfaces import Condition, Scenario, Split, View, keep_entries
from bundlebench_plugins.papers import RDIFFBR


def with_folds(view: View, folds: Iterable[int]) -> View:
    pairs = view.bundle_item.nnz
    fold_of = np.random.RandomState(0).permutation(pairs) * 10 // pairs  # a stream that NumPy never changes
    return replace(view, bundle_item=keep_entries(view.bundle_item, np.isin(fold_of, list(folds))))


class Variability(Scenario):
    """Train on half of each bundle's items; test with (5 + ρ) tenths of them, for ρ from −4 to 5."""

    name, revision = "variability", 1
    reads = ()
    paper = RDIFFBR
    tasks = ("recommendation",)
    headline, averaged = "rho=0", True
    shown: ClassVar[tuple[str, ...]] = "rho=-4", "rho=0", "rho=4"

    def training_view(self, view: View) -> View:
        return with_folds(view, range(5))

    def conditions(self, split: Split) -> list[Condition]:
        return [
            Condition(f"rho={rho}", with_folds(split.train, range(5 + rho)), split.test)
            for rho in range(-4, 6)
        ]


class Replacement(Variability):
    """Train as for variability; test with k of the five training folds swapped for unseen ones."""

    name, revision = "replacement", 1
    reads = ()
    headline, averaged, shown = "k=2", False, ()

    def conditions(self, split: Split) -> list[Condition]:
        views = {k: with_folds(split.train, [*range(5 - k), *range(5, 5 + k)]) for k in range(1, 5)}
        return [Condition(f"k={k}", view, split.test) for k, view in views.items()]
