"""What the harness lends to a study: one dataset, the means to train on it, and a look inside a model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import Array, Condition, Data, Options, Scorer, Study, View
from bundlebench.records.schema import Record
from bundlebench.running.command import finish_plan, raise_failures
from bundlebench.running.plan import Plan
from bundlebench.running.progress import Bars
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.studies.runs import Method, Runs


@dataclass(frozen=True, eq=False)
class Fitted:
    """One fold's model of seed 0, as its trials test it."""

    _model: Model
    _environment: FitEnvironment
    conditions: dict[str, Condition]
    headline: Condition

    @contextmanager
    def scorer(self, view: View) -> Iterator[Scorer]:
        """Rank with it through `bundlebench.evaluation.rank`, which excludes what a query knows."""
        model = self._model
        with self._environment.entered(), model.scoring(model.private(view)) as scorer:
            yield scorer

    def tapped(self, tap: str, view: View, enhanced: bool = True) -> Array:
        """The last matrix to pass the tap as the view is encoded: after the enhancers, or before them."""
        enhancers, queries = self._model.backbone.enhancers if enhanced else (), self.headline.holdout.queries
        with self._environment.entered():
            return self._model.tapped(tap, view, enhancers, queries[:1])[-1].cpu().numpy()


@dataclass(frozen=True)
class Subjects:
    """A study, and the methods that the user's selectors give it."""

    study: type[Study]
    backbones: list[str]
    enhancer: str | None
    against: list[str]
    classes: Mapping[tuple[str, str], type[Any]]
    """By kind and name, since the user's own need not be installed."""


class Lab:
    def __init__(self, request: Request, subjects: Subjects, data: Data) -> None:
        self._request, self._subjects, task = request, subjects, subjects.study.tasks[0]
        self.data, self.enhancer, self.against = data, subjects.enhancer, subjects.against
        self.seeds = request.seeds
        self.skipped: dict[str, str] = {}
        """What the page leaves out, and why."""
        self.records: dict[str, Record] = {}
        """Those that the study has used so far, by trial."""
        if task not in data.splits:
            raise self._refusal(f"it is about {task}, which the dataset does not support")
        self.view = data.splits[task][0].train
        """The first fold's whole training view."""
        self.study = subjects.study(self._usable(subjects.study).options)
        self._tests = {
            name: ScenarioData.of(data, task, self._usable(self._plugin("scenario", name)), request.out)
            for name in subjects.study.scenarios or [registry.default("scenario").name]
        }
        self.backbones = [name for name in subjects.backbones if self._runs(Method(name))]
        self.enhanced = [name for name in self.backbones if self._runs(Method(name, self.enhancer))]
        """The backbones that the enhancer can be attached to."""
        if not self.enhanced:
            raise self._refusal("; ".join(f"{name}: {why}" for name, why in self.skipped.items()))

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"{self._subjects.study.name} does not fit {self.data.name}: {reason}.")

    def _plugin(self, kind: str, name: str) -> type[Any]:
        return self._subjects.classes.get((kind, name)) or registry.find(kind, name)

    def _usable(self, plugin: type[Any]) -> ConfiguredPlugin:
        configured = self._request.configured(plugin, self.data, self.view)
        if reason := configured.skip_reason(self.view):
            raise self._refusal(reason)
        return configured

    def _configured(self, method: Method) -> ConfiguredMethod:
        stack = method.enhancer.split("+") if method.enhancer else []
        plugins = [self._plugin("backbone", method.backbone), *(self._plugin("enhancer", n) for n in stack)]
        options, varied = self._request.options, plugins[-1].name
        request = self._request.but(options=options | {varied: {**options.get(varied, {}), **method.options}})
        return request.method(plugins, self.data, self.view)

    def _runs(self, method: Method) -> bool:
        if reason := self._configured(method).skip_reason(self.view):
            self.skipped[str(method)] = reason
        return not reason

    def options(self, method: Method) -> Options:
        """The resolved options of the method's enhancer, or without one of its backbone."""
        return self._configured(method).plugins[-1].options

    def run(self, methods: Iterable[Method], scenarios: Sequence[str] = ()) -> list[Runs]:
        """Run the trials that have no record, and give each scenario's. What cannot run is skipped."""
        plan, names = Plan(self._request.but(baselines=False)), scenarios or list(self._tests)
        if not (configured := {method: self._configured(method) for method in methods if self._runs(method)}):
            raise self._refusal("none of its methods does")
        keys = {
            (name, method, seed): plan.add(replace(configured[method], seed=seed), self._tests[name]).key
            for seed, method, name in product(range(self.seeds), configured, names)
        }
        if plan.trials.keys() - self.records.keys():
            self.records |= finish_plan(plan).records
            raise_failures(plan)
        return [
            Runs({m: [self.records[keys[name, m, seed]] for seed in range(self.seeds)] for m in configured})
            for name in names
        ]

    def fitted(self, method: Method) -> Iterator[Fitted]:
        """Each fold's model for the first scenario, from the cache or else trained here."""
        if not self._runs(method):
            raise self._refusal(f"{method}: {self.skipped[str(method)]}")
        configured, test = self._configured(method), next(iter(self._tests.values()))
        for number, fold in enumerate(test.folds, 1):
            with Bars(1) as bars:
                environment = replace(self._request.environment, on_epoch=bars.epoch)
                model, _ = train_model(configured, fold.view, fold.valid, environment)
                bars.fit_done(f"{configured.label} ({self.data.name}, fold {number} of {len(test.folds)})")
            conditions = {condition.name: condition for condition in fold.conditions}
            headline = conditions.get(test.scenario.plugin.headline, fold.conditions[0])
            yield Fitted(model, environment, conditions, headline)
