"""The trials of a search: each is tried, logged so that the search can resume, and cleared from the cache."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from bundlebench.errors import DataError, UsageError
from bundlebench.running.fitting import Bench
from bundlebench.running.model import Recipe
from bundlebench.running.objective import METRIC, Objective
from bundlebench.running.progress import Bars, console
from bundlebench.running.search import Attempt, Proposal, Pruned, Search
from bundlebench.running.trial import Failure
from bundlebench.storage import atomic, cache_dir

_LOG = TypeAdapter(list[Attempt])


def _read(log: Path) -> list[Attempt]:
    try:
        return _LOG.validate_json(log.read_bytes())
    except (FileNotFoundError, ValidationError):
        return []


def _attempt(objective: Objective, recipe: Recipe, proposal: Proposal, bench: Bench) -> Attempt:
    curve: dict[int, float] = {}

    def on_recall(epoch: int, recall: float) -> None:
        # A backbone that has no epochs validates its alternatives, which say nothing of its final score.
        if epoch and epoch not in curve:
            curve[epoch] = recall
            if proposal.lags(epoch, recall):
                raise Pruned

    try:
        value = objective.score(recipe, bench, on_recall)
    except Pruned:
        return Attempt(state="pruned", point=proposal.point, curve=curve, note=f"after epoch {max(curve)}")
    except (UsageError, DataError, OSError):
        raise  # no other options would do better, and the search can resume when it is put right
    except Exception as error:
        return Attempt(state="failed", point=proposal.point, note=Failure.of("", error).message)
    return Attempt(state="complete", point=proposal.point, value=value, curve=curve)


class Trials:
    """The first has the options as given, so the winner is never worse than they are."""

    def __init__(self, objective: Objective, bench: Bench) -> None:
        self.objective, self.bench = objective, bench
        # Where the curve is not the objective's, it may only tell which fits are hopeless.
        self.search = Search(objective.space, spared=50 if objective.is_validation else 75)
        self.done: list[tuple[Attempt, Recipe]] = []

    @property
    def best(self) -> tuple[Attempt, Recipe]:
        return max(self.done, key=lambda pair: -1 if pair[0].value is None else pair[0].value)

    def run(self, budget: int) -> None:
        log = cache_dir("tuning") / f"{self.objective.key}.json"
        log.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(log.with_suffix(".lock")):
            self.done = [(a, self._recipe(a.point) or self.objective.base) for a in _read(log)[:budget]]
            if self.done:
                console.print(f"{len(self.done)} trials are already finished.")
            with Bars(budget - len(self.done)) as bars:
                while len(self.done) < budget and (proposal := self._propose()):
                    attempt, recipe = self._try(proposal, replace(self.bench, on_epoch=bars.epoch))
                    with atomic(log) as path:
                        path.write_bytes(_LOG.dump_json([each for each, _ in self.done]))
                    told = (
                        f"{attempt.state} ({attempt.note})"
                        if attempt.value is None
                        else f"{attempt.value:.4f}"
                    )
                    bars.fit_done(f"{recipe.label}: {told}")
        if len(self.done) < budget:
            console.print(f"The space has no other valid options, so the budget is {len(self.done)}.")

    def _recipe(self, point: dict[str, Any]) -> Recipe | None:
        return self.objective.recipe(self.search.values(point))

    def _propose(self) -> Proposal | None:
        if not self.done:
            return Proposal({}, lambda epoch, recall: False)
        tried = [recipe.identity for _, recipe in self.done]

        def is_new(point: dict[str, Any]) -> bool:
            return (recipe := self._recipe(point)) is not None and recipe.identity not in tried

        # The first trial may lie outside the space, or come from the cache without a curve.
        return self.search.propose([attempt for attempt, _ in self.done[1:]], is_new)

    def _try(self, proposal: Proposal, bench: Bench) -> tuple[Attempt, Recipe]:
        """Of the search's fits, only the first and the best stay in the cache."""
        base = self.objective.base
        recipe, leader = self._recipe(proposal.point) or base, self.best[1] if self.done else base
        self.objective.forget([recipe], kept=[base, leader])  # pruning needs the whole curve
        try:
            self.done.append((_attempt(self.objective, recipe, proposal, bench), recipe))
        finally:
            self.objective.forget([leader, recipe], kept=[base, self.best[1] if self.done else base])
        return self.done[-1]

    def table(self) -> pd.DataFrame:
        """A row for each trial, best first."""
        rows = []
        for number, (attempt, recipe) in enumerate(self.done, 1):
            options = (recipe.backbone, *recipe.enhancers)[-1].options.model_dump(mode="json")
            row = {"trial": number, "state": attempt.state, METRIC: attempt.value}
            rows.append(row | {name: options[name] for name in self.objective.space} | {"note": attempt.note})
        table = pd.DataFrame(rows).astype({METRIC: float})
        return table.sort_values(METRIC, ascending=False, kind="stable", ignore_index=True)
