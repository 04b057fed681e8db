"""A trial tests a recipe in a setting. A job is one fit with all the trials that share it."""

import time
import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from statistics import fmean

import numpy as np

from bundlebench.errors import BundleBenchError, NotFiniteError
from bundlebench.evaluation import measure
from bundlebench.interfaces import Array, Condition, Metric
from bundlebench.reporting.records import BUCKETS, PAIRED_METRICS, Costs, PublishedPart, Record, Result
from bundlebench.running.fitting import Bench, Facts, fit
from bundlebench.running.machine import PeakMemory, reproducible
from bundlebench.running.model import PROTOCOL, Model, Recipe
from bundlebench.running.setting import Setting
from bundlebench.storage import digest


@dataclass(frozen=True, eq=False)
class Trial:
    """It is small: the data travels apart from it, as a `Setting`."""

    setting: str
    """The setting's key."""
    recipe: Recipe
    metrics: Mapping[type[Metric], str]
    """With their revisions."""
    tuning_trials: int = 0

    @cached_property
    def key(self) -> str:
        metrics = sorted([metric.name, revision] for metric, revision in self.metrics.items())
        return digest(self.setting, self.recipe.identity, metrics)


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
class Tally:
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
        values = {
            name: np.concatenate([fold[name] for fold in folds]) for name in (folds[0] if folds else ())
        }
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


def evaluate(model: Model, conditions: Sequence[Condition], metrics: Sequence[Metric], tally: Tally) -> None:
    started = time.perf_counter()
    for view, group in groupby(conditions, lambda condition: condition.view):
        try:
            with model.scoring(own := model.private(view)) as scorer:
                for condition in group:
                    tally.add(condition, measure(scorer, condition.holdout, own, metrics))
        except NotFiniteError:
            raise NotFiniteError(f"A test score of {model.recipe.label} is NaN or infinite.") from None
    tally.seconds += time.perf_counter() - started


def run_job(trials: Sequence[Trial], settings: Mapping[str, Setting], bench: Bench) -> list[Record | Failure]:
    """Fit once for each fold, and test each trial on it. An error fails only the trials that it concerns."""
    tallies = {trial.key: Tally() for trial in trials}
    failures: dict[str, Failure] = {}
    facts, peak_mib = [], 0.0
    with reproducible(bench.device, bench.threads):
        for number, fold in enumerate(settings[trials[0].setting].folds):
            try:
                model, fold_facts = fit(trials[0].recipe, fold.view, fold.valid, bench)
            except (Exception, SystemExit) as error:
                return [Failure.of(trial.key, error) for trial in trials]
            facts.append(fold_facts)
            with PeakMemory() as peak:
                for trial in trials:
                    try:
                        model.attach(trial.recipe.enhancers)
                        conditions = settings[trial.setting].folds[number].conditions
                        evaluate(
                            model, conditions, [metric() for metric in trial.metrics], tallies[trial.key]
                        )
                    except (Exception, SystemExit) as error:
                        failures[trial.key] = Failure.of(trial.key, error)
            peak_mib = max(peak_mib, peak.mib, fold_facts.peak_mib)
            del model
        return [
            failures.get(trial.key)
            or make_record(trial, settings[trial.setting], tallies[trial.key], facts, peak_mib)
            for trial in trials
        ]


def make_record(
    trial: Trial, setting: Setting, tally: Tally, facts: Sequence[Facts], peak_mib: float
) -> Record:
    recipe = trial.recipe
    epoch_seconds = [fold.epoch_seconds for fold in facts if fold.epoch_seconds is not None]
    return Record(
        key=trial.key,
        protocol=PROTOCOL,
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        dataset=setting.dataset,
        task=setting.task,
        scenario=setting.scenario.part(),
        headline=setting.scenario.plugin.headline,
        backbone=recipe.backbone.part(),
        enhancers=[enhancer.part() for enhancer in recipe.enhancers],
        seed=recipe.seed,
        epoch_cap=recipe.epoch_cap,
        tuning_trials=trial.tuning_trials,
        validation={
            name: round(fmean(fold.validation[name] for fold in facts), 6) for name in facts[0].validation
        },
        results=tally.results(),
        published=_published(recipe, setting),
        costs=Costs(
            epochs=round(fmean(fold.epochs for fold in facts)),
            epoch_seconds=round(fmean(epoch_seconds), 5) if epoch_seconds else None,
            train_seconds=round(fmean(fold.train_seconds for fold in facts), 3),
            evaluate_seconds=round(tally.seconds / len(facts), 4),
            peak_mib=round(peak_mib, 1),
        ),
        environment=facts[0].environment,
    )


def _published(recipe: Recipe, setting: Setting) -> list[PublishedPart]:
    """The figures that the method's own class gives for this data and scenario. Stacks have none."""
    if len(recipe.enhancers) > 1 or setting.scenario.changed or setting.preset is None:
        return []
    owner, backbone = (
        (recipe.enhancers[0], recipe.backbone.name) if recipe.enhancers else (recipe.backbone, None)
    )
    return [
        PublishedPart(**{name: getattr(figure, name) for name in PublishedPart.model_fields})
        for figure in vars(owner.plugin).get("published", ())
        if (figure.dataset, figure.scenario, figure.backbone)
        == (setting.dataset.name, setting.scenario.name, backbone)
    ]
