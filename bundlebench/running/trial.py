"""A trial tests a method on a scenario's data. A job is one fit with all the trials that share it."""

import time
import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from statistics import fmean

import numpy as np

from bundlebench import registry
from bundlebench.errors import BundleBenchError, NotFiniteError
from bundlebench.evaluation import measure
from bundlebench.fitting.machine import FitEnvironment, PeakMemory
from bundlebench.fitting.method import PROTOCOL, ConfiguredMethod
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import FitReport, train_model
from bundlebench.interfaces import Array, Condition, Metric
from bundlebench.records.schema import BUCKETS, PAIRED_METRICS, Costs, PublishedPart, Record, Result
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.running.selection import SelectedMetric
from bundlebench.storage import digest


@dataclass(frozen=True, eq=False)
class Trial:
    """It is small: the data travels apart from it, as a `ScenarioData`."""

    data_key: str
    method: ConfiguredMethod
    metrics: Sequence[SelectedMetric]
    tuning_trials: int = 0

    @cached_property
    def key(self) -> str:
        return digest(self.data_key, self.method.identity)


def revisions_of(metrics: Sequence[SelectedMetric]) -> dict[str, str]:
    return {name: revision for metric in metrics for name, revision in metric.revisions.items()}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Failure:
    key: str
    message: str
    details: str = ""
    """The traceback of an error that the harness did not expect."""

    @classmethod
    def of(cls, key: str, error: BaseException) -> "Failure":
        if isinstance(error, BundleBenchError):
            return cls(key, str(error))
        return cls(key, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


@dataclass
class QueryScores:
    """Per-query values by condition, gathered over folds."""

    ids: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    values: dict[str, list[dict[str, Array]]] = field(default_factory=lambda: defaultdict(list))
    if_empty: dict[str, str] = field(default_factory=dict)
    seconds: float = 0

    def add(self, condition: Condition, values: dict[str, Array]) -> None:
        self.ids[condition.name].append(condition.holdout.answerable.queries.ids)
        self.values[condition.name] += [values] if values else []
        self.if_empty[condition.name] = condition.if_empty

    def results(self) -> list[Result]:
        return [self._result(condition) for condition in self.ids]

    def _result(self, condition: str) -> Result:
        buckets, folds = _buckets(np.concatenate(self.ids[condition])), self.values[condition]
        values = {name: np.concatenate([fold[name] for fold in folds]) for name in next(iter(folds), ())}
        counts = {name: int(np.sum(~np.isnan(column))) for name, column in values.items()}
        return Result(
            condition=condition,
            queries=len(buckets),
            metrics={
                name: round(np.nansum(values[name]) / count, 6) for name, count in counts.items() if count
            },
            partial={name: count for name, count in counts.items() if 0 < count < len(buckets)},
            empty=None if len(buckets) else self.if_empty[condition],
            bucket_queries=np.bincount(buckets, minlength=BUCKETS).tolist(),
            bucket_sums={
                name: np.bincount(buckets, values.get(name), BUCKETS).round(5).tolist()
                for name in PAIRED_METRICS
            },
        )


def _buckets(ids: Array) -> Array:
    """SplitMix64's finaliser, so that a query's bucket says nothing about it."""
    mixed = ids.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((mixed >> np.uint64(32)) % np.uint64(BUCKETS), np.int64)


def evaluate(
    model: Model, conditions: Sequence[Condition], metrics: Sequence[Metric], scores: QueryScores
) -> None:
    started = time.perf_counter()
    for view, group in groupby(conditions, lambda condition: condition.view):
        try:
            own = deepcopy(view)  # a metric may read what the method does not
            with model.scoring(model.private(view)) as scorer:
                for condition in group:
                    scores.add(condition, measure(scorer, condition.holdout, own, metrics))
        except NotFiniteError:
            raise NotFiniteError(f"A test score of {model.method.label} is NaN or infinite.") from None
    scores.seconds += time.perf_counter() - started


def run_job(
    trials: Sequence[Trial], data: Mapping[str, ScenarioData], environment: FitEnvironment
) -> list[Record | Failure]:
    """Fit once for each fold, and test each trial on it. An error fails only the trials that it concerns."""
    scores = {trial.key: QueryScores() for trial in trials}
    failures: dict[str, Failure] = {}
    reports, peak_mib = [], 0.0
    for number, fold in enumerate(data[trials[0].data_key].folds):
        try:
            model, report = train_model(trials[0].method.training, fold.view, fold.valid, environment)
        except (Exception, SystemExit) as error:
            return [Failure.of(trial.key, error) for trial in trials]
        reports.append(report)
        with environment.entered(), PeakMemory() as peak:
            for trial in trials:
                try:
                    model.attach(trial.method)
                    conditions = data[trial.data_key].folds[number].conditions
                    evaluate(model, conditions, [metric() for metric in trial.metrics], scores[trial.key])
                except (Exception, SystemExit) as error:
                    failures[trial.key] = Failure.of(trial.key, error)
        peak_mib = max(peak_mib, peak.mib, report.peak_mib)
        del model
    return [
        failures.get(trial.key)
        or make_record(trial, data[trial.data_key], scores[trial.key], reports, peak_mib)
        for trial in trials
    ]


def make_record(
    trial: Trial, data: ScenarioData, scores: QueryScores, folds: Sequence[FitReport], peak_mib: float
) -> Record:
    method = trial.method
    epoch_seconds = [fold.epoch_seconds for fold in folds if fold.epoch_seconds is not None]
    return Record(
        key=trial.key,
        protocol=PROTOCOL,
        created=now(),
        dataset=data.dataset,
        reads=method.reads(data.task, data.scenario),
        task=data.task,
        scenario=data.scenario.part,
        headline=data.scenario.plugin.headline,
        backbone=method.backbone.part,
        enhancers=[enhancer.part for enhancer in method.enhancers],
        seed=method.seed,
        epoch_cap=method.epoch_cap,
        tuning_trials=trial.tuning_trials,
        validation={
            name: round(fmean(fold.validation[name] for fold in folds), 6) for name in folds[0].validation
        },
        metrics=revisions_of(trial.metrics),
        results=scores.results(),
        published=_published(method, data),
        costs=Costs(
            epochs=round(fmean(fold.epochs for fold in folds)),
            epoch_seconds=round(fmean(epoch_seconds), 5) if epoch_seconds else None,
            train_seconds=round(fmean(fold.train_seconds for fold in folds), 3),
            evaluate_seconds=round(scores.seconds / len(folds), 4),
            peak_mib=round(peak_mib, 1),
        ),
        environment=folds[0].environment,
    )


def _published(method: ConfiguredMethod, data: ScenarioData) -> list[PublishedPart]:
    """The figures that the method's own class gives for this data and scenario. Stacks have none."""
    if len(method.enhancers) > 1 or data.scenario.changed or not data.published_as:
        return []
    subject = data.scenario.name, method.backbone.name if method.enhancers else None
    usual = registry.default("scenario").name
    return [
        PublishedPart(**{name: getattr(figure, name) for name in PublishedPart.model_fields})
        for figure in vars(method.plugins[-1].plugin).get("published", ())
        if figure.dataset in (data.published_as, data.dataset.name)
        and (figure.scenario or usual, figure.backbone) == subject
    ]
