"""A trial, and the way from its per-query values and its fit's report to its record."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from bundlebench import registry
from bundlebench.fitting.method import PROTOCOL, ConfiguredMethod
from bundlebench.fitting.metrics import SelectedMetric
from bundlebench.fitting.training import FitReport
from bundlebench.interfaces import Array, Condition
from bundlebench.records.schema import BUCKETS, Costs, Layout, PublishedPart, Record, Result
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.storage import digest


@dataclass(frozen=True, eq=False)
class Trial:
    """A method on a scenario's data. It is small: the data travels apart from it, as a `ScenarioData`."""

    data_key: str
    method: ConfiguredMethod
    metrics: Sequence[SelectedMetric]
    compared: Sequence[str] = ()
    """The metrics, beside the scenario's, that its record keeps enough of for a paired test."""
    budgets: dict[str, int] = field(default_factory=dict)
    added: bool = False
    """Whether it is a baseline that nobody named, for which a reference record will do."""

    @cached_property
    def key(self) -> str:
        return digest(self.data_key, self.method.identity)

    @property
    def revisions(self) -> dict[str, str]:
        return {name: metric.revision for metric in self.metrics for name in metric.names}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass
class QueryScores:
    """Per-query values by condition, gathered over folds. Frames would take longer than a small test pass."""

    ids: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    values: dict[str, dict[str, list[Array]]] = field(default_factory=dict)
    if_empty: dict[str, str] = field(default_factory=dict)
    seconds: float = 0

    def add(self, condition: Condition, values: dict[str, Array]) -> None:
        self.ids[condition.name].append(ids := condition.holdout.answerable.queries.ids)
        by_metric = self.values.setdefault(condition.name, {})
        for metric, each in values.items():
            by_metric.setdefault(metric, []).append(np.broadcast_to(each, len(ids)))
        self.if_empty[condition.name] = condition.if_empty

    def of(self, condition: str) -> dict[str, Array]:
        """Each metric's values, with NaN for a query that it leaves out."""
        return {metric: np.concatenate(folds) for metric, folds in self.values[condition].items()}

    def frame(self) -> pd.DataFrame:
        """A column for each metric, by condition and the query's internal id."""
        frames = {name: pd.DataFrame(self.of(name), np.concatenate(ids)) for name, ids in self.ids.items()}
        return pd.concat(frames, names=["condition", "query"])

    def result(self, condition: str, compared: Sequence[str]) -> Result:
        values, buckets = self.of(condition), _buckets(np.concatenate(self.ids[condition]))
        counted = {m: kept for m, each in values.items() if (kept := ~np.isnan(each)).any()}
        sums = {
            m: np.bincount(buckets[counted[m]], values[m][counted[m]], BUCKETS)
            for m in compared
            if m in counted
        }
        return Result(
            condition=condition,
            queries=len(buckets),
            metrics={m: values[m][kept].mean().round(6).item() for m, kept in counted.items()},
            partial={m: int(kept.sum()) for m, kept in counted.items() if not kept.all()},
            empty=None if len(buckets) else self.if_empty[condition],
            bucket_queries=np.bincount(buckets, minlength=BUCKETS).tolist(),
            bucket_sums={name: each.round(5).tolist() for name, each in sums.items()},
        )


def _buckets(ids: Array) -> Array:
    """SplitMix64's finaliser, so that a query's bucket says nothing about it."""
    mixed = ids.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((mixed >> np.uint64(32)) % np.uint64(BUCKETS), np.int64)


def make_record(
    trial: Trial, data: ScenarioData, scores: QueryScores, folds: Sequence[FitReport], peak_mib: float
) -> Record:
    method, compared = trial.method, [*data.scenario.plugin.metrics, *trial.compared]
    epoch_seconds = [fold.epoch_seconds for fold in folds if fold.epoch_seconds is not None]
    return Record(
        **description(trial, data),
        key=trial.key,
        protocol=PROTOCOL,
        created=now(),
        dataset=data.dataset,
        reads=method.reads(data.task, data.scenario),
        task=data.task,
        scenario=data.scenario.part,
        backbone=method.backbone.part,
        enhancers=[enhancer.part for enhancer in method.enhancers],
        seed=method.seed,
        epoch_cap=method.epoch_cap,
        select_by=method.select_by,
        tuning_trials=sum(trial.budgets.get(each.name, 0) for each in method.plugins if each.changed),
        budgets=trial.budgets,
        validation={m: round(fmean(fold.validation[m] for fold in folds), 6) for m in folds[0].validation},
        metrics=trial.revisions,
        results=[scores.result(condition, compared) for condition in scores.ids],
        costs=Costs(
            epochs=round(fmean(fold.epochs for fold in folds)),
            epoch_seconds=round(fmean(epoch_seconds), 5) if epoch_seconds else None,
            train_seconds=round(fmean(fold.train_seconds for fold in folds), 3),
            evaluate_seconds=round(scores.seconds / len(folds), 4),
            peak_mib=round(peak_mib, 1),
        ),
        curves=folds[0].curves,
        environment=folds[0].environment,
    )


def description(trial: Trial, data: ScenarioData) -> dict[str, Any]:
    """What a record says of its plugins. It holds no number of the run, so it may be brought up to date."""
    method, scenario = trial.method, data.scenario.plugin
    marks = [each.variant for each in method.plugins if each.variant]
    if (shaped_by := vars(method.backbone.plugin).get("developed_on")) is not None:
        shaped = {data.dataset.name, data.preset} & set(shaped_by)
        marks.append("our own, developed on these data" if shaped else "our own")
    layout = {name: getattr(scenario, name) for name in Layout.model_fields.keys() - {"special"}}
    return {
        "headline": scenario.headline,
        "layout": Layout(**layout, special=scenario.headline == "all" and not vars(scenario).get("default")),
        "deterministic": method.deterministic,
        "marks": marks,
        "published": _published(method, data),
    }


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
