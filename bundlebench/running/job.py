"""A job is one fit with all the trials that share it, or any other work that one worker does at a time."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from bundlebench.errors import BundleBenchError, NotFiniteError
from bundlebench.evaluation import measure
from bundlebench.fitting.machine import FitEnvironment, PeakMemory
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import FitReport, enhance, train_model
from bundlebench.interfaces import Condition, Metric
from bundlebench.records.schema import Record
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.running.trial import QueryScores, Trial, make_record


@dataclass(frozen=True)
class Failure:
    key: str
    message: str
    traceback: str = ""
    expected: bool = True
    """Whether the message says enough, so that only `--debug` shows the traceback."""

    @classmethod
    def of(cls, key: str, error: BaseException) -> Failure:
        expected = isinstance(error, BundleBenchError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        return cls(key, message, "".join(traceback.format_exception(error)), expected)


class PerQuery(NamedTuple):
    key: str
    values: pd.DataFrame


class Job(ABC):
    data_keys: frozenset[str] = frozenset()
    """The data that travels apart from it."""

    @abstractmethod
    def plugins(self) -> Iterator[type[Any]]:
        """Those that a worker must have too."""

    @abstractmethod
    def run(self, data: Mapping[str, ScenarioData], environment: FitEnvironment) -> list[Any]: ...

    def lost(self, message: str) -> list[Failure]:
        return [Failure("", message)]


def evaluate(
    model: Model, conditions: Sequence[Condition], metrics: Sequence[Metric], scores: QueryScores
) -> None:
    started = time.perf_counter()
    for view, group in groupby(conditions, lambda condition: condition.view):
        try:
            own = deepcopy(view)  # a metric may read what the method does not
            with model.scoring(model.private(view)) as scorer:
                for test in group:
                    composer = test.asks != "ranking" and model.backbone.composer(model.encoded, scorer)
                    scores.add(test, measure(scorer, replace(test, view=own), metrics, composer or None))
        except NotFiniteError as error:
            raise NotFiniteError(f"A test score of {model.method.label} is NaN or infinite.") from error
    scores.seconds += time.perf_counter() - started


class SharedFit(Job):
    """Fits once for each fold, and tests each trial on it. An error fails only the trials it concerns."""

    def __init__(self, trials: Sequence[Trial], per_query: bool = False) -> None:
        self.trials, self.per_query = trials, per_query
        self.data_keys = frozenset(trial.data_key for trial in trials)

    def plugins(self) -> Iterator[type[Any]]:
        yield from (each.plugin for trial in self.trials for each in trial.method.plugins)
        yield from (metric.plugin for trial in self.trials for metric in trial.metrics)

    def lost(self, message: str) -> list[Failure]:
        return [Failure(trial.key, message) for trial in self.trials]

    def run(self, data: Mapping[str, ScenarioData], environment: FitEnvironment) -> list[Any]:
        scores = {trial: QueryScores() for trial in self.trials}
        reports: dict[Trial, list[FitReport]] = {trial: [] for trial in self.trials}
        failures, peak_mib, first = dict[Trial, Failure](), 0.0, self.trials[0]
        for number, fold in enumerate(data[first.data_key].folds):
            try:
                model, report = train_model(first.method.training, fold.view, fold.valid, environment)
            except (Exception, SystemExit) as error:
                return [Failure.of(trial.key, error) for trial in self.trials]
            with environment.entered(), PeakMemory(environment.device) as peak:
                for trial in self.trials:
                    try:
                        own = enhance(model, report, trial.method, fold.view, fold.valid, environment)
                        reports[trial].append(own)
                        conditions = data[trial.data_key].folds[number].conditions
                        evaluate(model, conditions, [metric() for metric in trial.metrics], scores[trial])
                    except (Exception, SystemExit) as error:
                        failures[trial] = Failure.of(trial.key, error)
            peak_mib = max(peak_mib, peak.mib, report.peak_mib)
            del model
        outcomes: list[Record | PerQuery | Failure] = [*failures.values()]
        for trial in (trial for trial in self.trials if trial not in failures):
            outcomes.append(make_record(trial, data[trial.data_key], scores[trial], reports[trial], peak_mib))
            outcomes += [PerQuery(trial.key, scores[trial].frame())] if self.per_query else []
        return outcomes
