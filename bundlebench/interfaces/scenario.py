"""A scenario says what a model trains on, and under which conditions it is tested."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from bundlebench.interfaces.metric import USUAL_METRICS
from bundlebench.interfaces.plugin import Plugin
from bundlebench.interfaces.view import Array, Holdout, Split, View


@dataclass(frozen=True, eq=False)
class Condition:
    """One test: the world as the model sees it then, and what it is asked."""

    name: str
    """`all`, or `quantity=number`, which boards plot."""
    view: View
    """Conditions that hold the same object share one encoding of it."""
    holdout: Holdout
    if_empty: str = "no query has a target"
    """The reason that boards give when the holdout has no query."""
    asks: Literal["ranking", "sized set", "set"] = "ranking"
    """Whether the method ranks, or builds a set: of as many as there are targets, or of its own length."""


class Scenario(Plugin, ABC):
    """Scenarios are deterministic: a run's seed changes training only."""

    kind = "scenario"
    headline: ClassVar[str] = "all"
    """The condition by which boards rank."""
    averaged: ClassVar[bool] = False
    """True to rank by the mean over all conditions instead. They must have the same queries."""
    shown: ClassVar[tuple[str, ...]] = ()
    """Further conditions that matter most. They get a column and a pooled verdict each."""
    metrics: ClassVar[tuple[str, ...]] = USUAL_METRICS
    """Those that boards show and test. The first ranks, and `tune` maximises it."""
    beside: ClassVar[str | None] = None
    """A scenario whose score can be traded for this one's. Boards plot the two against each other."""
    default: ClassVar[bool] = False
    """True if commands take it when no scenario is named."""
    listed_items: Callable[[Path], Array]
    """Set by the harness. Gives the internal ids of the items in a user's table."""

    def __init__(self, options: Any) -> None:
        self.options = options

    def training_view(self, view: View) -> View:
        """What to train and validate on. No query knows a user-bundle pair that it removes."""
        return view

    def validation(self, split: Split) -> Holdout:
        """What fits are chosen on. Scenarios share a fit only if this is equal too."""
        return split.valid

    @abstractmethod
    def conditions(self, split: Split) -> list[Condition]:
        """The tests, made from `split.test` and the dataset's whole `split.train`."""
