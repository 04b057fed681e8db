"""The trials of a search: each is tried, logged so that the search can resume, and cleared from the cache."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from bundlebench.errors import DataError, UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod
from bundlebench.running.progress import Bars, console
from bundlebench.running.trial import Failure
from bundlebench.storage import cache_dir
from bundlebench.tuning.objective import METRIC, Objective
from bundlebench.tuning.search import Proposal, Pruned, Search, silent

STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def _journal(path: Path) -> optuna.Study:
    # The caller's own lock keeps others out, so one of Optuna's can only be left from a kill.
    Path(f"{path}.lock").unlink(missing_ok=True)
    storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
    return optuna.create_study(storage=storage, study_name="all", direction="maximize", load_if_exists=True)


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
            except (ValueError, LookupError):  # it is damaged, which costs only time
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
            return Proposal({}, lambda epoch, recall: False)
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

        def on_recall(epoch: int, recall: float) -> None:
            # A backbone that has no epochs validates its alternatives, which say nothing of its final score.
            if epoch and epoch not in curve:
                curve[epoch] = recall
                if proposal.lags(epoch, recall):
                    raise Pruned

        try:
            state, value, note = TrialState.COMPLETE, self.objective.score(method, environment, on_recall), ""
        except Pruned:
            state, value, note = TrialState.PRUNED, None, f"after epoch {max(curve)}"
        except (UsageError, DataError, OSError):
            raise  # no other options would do better, and the search can resume when it is put right
        except Exception as error:
            state, value, note, curve = TrialState.FAIL, None, Failure.of("", error).message, {}
        distributions = {name: self.search.distributions[name] for name in proposal.point}
        found = {"params": proposal.point, "intermediate_values": curve, "user_attrs": {"note": note}}
        return optuna.trial.create_trial(state=state, value=value, distributions=distributions, **found)  # type: ignore[arg-type]

    def table(self) -> pd.DataFrame:
        """A row for each trial, best first."""
        rows = []
        for number, (trial, method) in enumerate(self.done, 1):
            options = method.plugins[-1].options.model_dump(mode="json")
            row = {"trial": number, "state": STATES[trial.state], METRIC: trial.value}
            rows.append(row | {name: options[name] for name in self.objective.space} | trial.user_attrs)
        table = pd.DataFrame(rows).astype({METRIC: float})
        return table.sort_values(METRIC, ascending=False, kind="stable", ignore_index=True)
