"""What the harness lends to a study: one dataset, and the means to train on it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.interfaces import Data, Options, Study
from bundlebench.reporting.records import Record
from bundlebench.running.choice import Choice
from bundlebench.running.executors import Compute
from bundlebench.running.experiment import Experiment
from bundlebench.running.fitting import fit
from bundlebench.running.identity import revision
from bundlebench.running.machine import reproducible
from bundlebench.running.model import Recipe
from bundlebench.running.plan import Plan
from bundlebench.running.progress import Bars
from bundlebench.running.runner import finish_plan, raise_failures
from bundlebench.running.setting import Setting
from bundlebench.running.single import single_choice, single_recipe, unfit
from bundlebench.running.trial import Trial
from bundlebench.studies.fitted import Fitted
from bundlebench.studies.runs import Method, Runs


@dataclass(frozen=True)
class Request:
    """A study with the user's selectors applied."""

    study: type[Study]
    experiment: Experiment
    backbones: list[str]
    enhancer: str | None
    against: list[str]
    classes: Mapping[tuple[str, str], type[Any]]
    """By kind and name, since the user's own need not be installed."""
    compute: Compute
    out: Path


class Lab:
    def __init__(self, request: Request, data: Data) -> None:
        self._request, self._task = request, request.study.tasks[0]
        self.data, self.enhancer, self.against = data, request.enhancer, request.against
        self.seeds = request.experiment.seeds
        self.skipped: dict[str, str] = {}
        """What the page leaves out, and why."""
        self.records: dict[str, Record] = {}
        """Those that the study has used so far, by key."""
        if self._task not in data.splits:
            raise self._refusal(f"it is about {self._task}, which the dataset does not support")
        self.view = data.splits[self._task][0].train
        """The first fold's whole training view."""
        self.study = request.study(self._usable(request.study).options)
        self._settings = {
            name: Setting.of(data, self._task, self._usable(self._plugin("scenario", name)))
            for name in request.study.scenarios
        }
        self.backbones = [name for name in request.backbones if self._fits(Method(name))]
        self.enhanced = [name for name in self.backbones if self._fits(Method(name, self.enhancer))]
        """The backbones that the enhancer fits."""
        if not self.enhanced:
            raise self._refusal("; ".join(f"{name}: {why}" for name, why in self.skipped.items()))

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"{self._request.study.name} does not fit {self.data.name}: {reason}.")

    def _plugin(self, kind: str, name: str) -> type[Any]:
        return self._request.classes.get((kind, name)) or registry.find(kind, name)

    def _usable(self, plugin: type[Any]) -> Choice:
        choice = single_choice(plugin, self._request.experiment, self.data, self.view)
        if reason := plugin.skip(choice.options, self.view):
            raise self._refusal(reason)
        return choice

    def _recipe(self, method: Method) -> Recipe:
        stack = method.enhancer.split("+") if method.enhancer else []
        plugins = [self._plugin("backbone", method.backbone), *(self._plugin("enhancer", n) for n in stack)]
        experiment, varied = self._request.experiment, plugins[-1].name
        options = experiment.options | {varied: {**experiment.options.get(varied, {}), **method.options}}
        return single_recipe(
            plugins, experiment.model_copy(update={"options": options}), self.data, self.view
        )

    def _fits(self, method: Method) -> bool:
        for_task = self._task in self._plugin("backbone", method.backbone).tasks
        if reason := unfit(self._recipe(method), self.view) if for_task else f"it is not for {self._task}":
            self.skipped[str(method)] = reason
        return not reason

    def options(self, method: Method) -> Options:
        """The resolved options of the method's enhancer, or without one of its backbone."""
        recipe = self._recipe(method)
        return (recipe.backbone, *recipe.enhancers)[-1].options

    def run(self, methods: Iterable[Method], scenarios: Sequence[str] = ()) -> list[Runs]:
        """Run the trials that have no record, and give each scenario's. What does not fit is skipped."""
        request, plan = self._request, Plan()
        settings = [self._settings[name] for name in scenarios or self._settings]
        plan.settings = {setting.key: setting for setting in settings}
        recipes = {method: self._recipe(method) for method in methods if self._fits(method)}
        if not recipes:
            raise self._refusal("none of its methods does")
        metrics = {m: revision(m) for m in registry.plugins("metric").values() if self._task in m.tasks}
        keys: dict[str, dict[Method, list[str]]] = {key: {m: [] for m in recipes} for key in plan.settings}
        for seed, method, setting in product(range(self.seeds), recipes, plan.settings):
            trial = Trial(setting, replace(recipes[method], seed=seed), metrics)
            plan.trials[trial.key] = trial
            keys[setting][method].append(trial.key)
        if plan.trials.keys() - self.records.keys():
            self.records |= {record.key: record for record in finish_plan(plan, request.compute, request.out)}
            raise_failures(plan)
        return [
            Runs({method: [self.records[key] for key in its] for method, its in by_method.items()})
            for by_method in keys.values()
        ]

    def fitted(self, method: Method) -> Iterator[Fitted]:
        """Each fold's model for the first scenario, from the cache or else trained here."""
        if not self._fits(method):
            raise self._refusal(f"{method}: {self.skipped[str(method)]}")
        recipe, setting = self._recipe(method), next(iter(self._settings.values()))
        bench = self._request.compute.bench
        for number, fold in enumerate(setting.folds, 1):
            with Bars(1) as bars, reproducible(bench.device, bench.threads):
                model, _ = fit(recipe, fold.view, fold.valid, replace(bench, on_epoch=bars.epoch))
                bars.fit_done(f"{recipe.label} ({self.data.name}, fold {number} of {len(setting.folds)})")
            model.attach(recipe.enhancers)
            conditions = {condition.name: condition for condition in fold.conditions}
            headline = conditions.get(setting.scenario.plugin.headline, fold.conditions[0])
            yield Fitted(model, bench.threads, conditions, headline)
