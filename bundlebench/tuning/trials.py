"""The trials of a search: each is tried, logged so that the search can resume, and cleared from the cache."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import optuna
import pandas as pd
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from bundlebench.errors import DataError, UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod
from bundlebench.running.job import Failure, Job
from bundlebench.running.progress import Bars, console
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.storage import cache_dir
from bundlebench.tuning.objective import Objective
from bundlebench.tuning.search import Proposal, Pruned, Search, silent

STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def _journal(path: Path) -> optuna.Study:
    # The caller's own lock keeps others out, so one of Optuna's can only be left from a kill.
    Path(f"{path}.lock").unlink(missing_ok=True)
    storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
    return optuna.create_study(storage=storage, study_name="all", direction="maximize", load_if_exists=True)


class Best(NamedTuple):
    """What a search found."""

    table: pd.DataFrame
    options: dict[str, Any]
    score: float


@dataclass(eq=False)
class SearchJob(Job):
    """Each proposal follows from the trials before it, so one worker runs a whole search."""

    objective: Objective
    budget: int

    def plugins(self) -> Iterator[type[Any]]:
        return (each.plugin for each in (*self.objective.base.plugins, self.objective.scenario_data.scenario))

    def run(self, data: Mapping[str, ScenarioData], environment: FitEnvironment) -> list[Best | Failure]:
        objective = self.objective
        subject = f"{objective.base.label} on {objective.scenario_data.dataset.name}"
        console.print(f"Tuning {', '.join(objective.space)} of {subject}, for {objective.aim}")
        tried = Trials(objective, environment)
        tried.run(self.budget)
        if (best := tried.best[0]).value is None:
            return [Failure("", f"Every trial failed. The first: {best.user_attrs['note']}")]
        return [Best(tried.table(), objective.fixed | tried.search.values(best.params), best.value)]


class Trials:
    """The first has the options as given, so the winner is never worse than they are."""

    def __init__(self, objective: Objective, environment: FitEnvironment) -> None:
        self.objective, self.environment = objective, environment
        # Where the curve is not the objective's, it may only tell which fits are hopeless.
        self.search = Search(objective.space, spared=50 if objective.is_validation else 75)
        self.done: list[tuple[FrozenTrial, ConfiguredMethod]] = []

    @property
    def best(self) -> tuple[FrozenTrial, ConfiguredMethod]:
        return max(self.done, key=lambda pair: -1 if pair[0].value is None else pair[0].value)

    def run(self, budget: int) -> None:
        path = cache_dir("tuning") / f"{self.objective.key}.journal"
        with FileLock(path.with_suffix(".lock")), silent():
            try:
                journal = _journal(path)
            except ValueError, LookupError:  # it is damaged, which costs only time
                path.unlink()
                journal = _journal(path)
            self.done = [(t, self._method(t.params) or self.objective.base) for t in journal.trials[:budget]]
            if self.done:
                console.print(f"{len(self.done)} trials are already finished.")
            with Bars(budget - len(self.done)) as bars:
                while len(self.done) < budget and (proposal := self._propose()):
                    trial, method = self._try(proposal, replace(self.environment, on_epoch=bars.epoch))
                    with suppress(OSError):
                        journal.add_trial(trial)
                    note = f"{STATES[trial.state]} ({trial.user_attrs['note']})"
                    bars.fit_done(f"{method.label}: {note if trial.value is None else f'{trial.value:.4f}'}")
        if len(self.done) < budget:
            console.print(f"The space has no other valid options, so the budget is {len(self.done)}.")

    def _method(self, point: dict[str, Any]) -> ConfiguredMethod | None:
        return self.objective.method(self.search.values(point))

    def _propose(self) -> Proposal | None:
        if not self.done:
            return Proposal({}, lambda epoch, score: False)
        tried = [method.identity for _, method in self.done]

        def is_new(point: dict[str, Any]) -> bool:
            return (method := self._method(point)) is not None and method.identity not in tried

        # The first trial may lie outside the space, or come from the cache without a curve.
        return self.search.propose([trial for trial, _ in self.done[1:]], is_new)

    def _try(self, proposal: Proposal, environment: FitEnvironment) -> tuple[FrozenTrial, ConfiguredMethod]:
        """Of the search's fits, only the first and the best stay in the cache."""
        base = self.objective.base
        method, leader = self._method(proposal.point) or base, self.best[1] if self.done else base
        self.objective.forget([method], kept=[base, leader])  # pruning needs the whole curve
        try:
            self.done.append((self._outcome(method, proposal, environment), method))
        finally:
            self.objective.forget([leader, method], kept=[base, self.best[1] if self.done else base])
        return self.done[-1]

    def _outcome(
        self, method: ConfiguredMethod, proposal: Proposal, environment: FitEnvironment
    ) -> FrozenTrial:
        curve: dict[int, float] = {}

        def on_score(epoch: int, score: float) -> None:
            # A backbone that has no epochs validates its alternatives, which say nothing of its final score.
            if epoch and epoch not in curve:
                curve[epoch] = score
                if proposal.lags(epoch, score):
                    raise Pruned

        try:
            state, value, note = TrialState.COMPLETE, self.objective.score(method, environment, on_score), ""
        except Pruned:
            state, value, note = TrialState.PRUNED, None, f"after epoch {max(curve)}"
        except UsageError, DataError, OSError:
            raise  # no other options would do better, and the search can resume when it is put right
        except Exception as error:
            state, value, note, curve = TrialState.FAIL, None, Failure.of("", error).message, {}
        distributions = {name: self.search.distributions[name] for name in proposal.point}
        found = {"params": proposal.point, "intermediate_values": curve, "user_attrs": {"note": note}}
        return optuna.trial.create_trial(state=state, value=value, distributions=distributions, **found)  # type: ignore[arg-type]

    def table(self) -> pd.DataFrame:
        """A row for each trial, best first."""
        rows, metric = [], self.objective.metric
        for number, (trial, method) in enumerate(self.done, 1):
            options = method.plugins[-1].options.model_dump(mode="json")
            row = {"trial": number, "state": STATES[trial.state], metric: trial.value}
            rows.append(row | {name: options[name] for name in self.objective.space} | trial.user_attrs)
        table = pd.DataFrame(rows).astype({metric: float})
        return table.sort_values(metric, ascending=False, kind="stable", ignore_index=True)
