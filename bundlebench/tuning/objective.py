"""What `tune` maximises: a scenario's headline score, with validation data in the place of its test data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

import numpy as np

from bundlebench.errors import UsageError, unknown
from bundlebench.fitting.cache import CachedFit
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin, configure
from bundlebench.fitting.metrics import SelectedMetric
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import USUAL_METRICS, Condition, Data, Space, Task, View
from bundlebench.running.job import evaluate
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import Fold, ScenarioData
from bundlebench.running.trial import QueryScores
from bundlebench.storage import digest


@dataclass(frozen=True, eq=False)
class Objective:
    """It holds no test label."""

    base: ConfiguredMethod
    """With the options as given. Its last plugin is the one that is tuned."""
    fixed: dict[str, Any]
    """The tuned plugin's options that the user set."""
    scenario_data: ScenarioData
    conditions: list[Condition]
    """The score is the mean over these."""
    metric: str
    whole: View
    """The training view before the scenario, by which `run` too resolves options."""

    @classmethod
    def of(
        cls, request: Request, plugins: Sequence[type[Any]], scenario: type[Any], data: Data, at: str | None
    ) -> Self:
        task = _only_task([*plugins, scenario], request, data)
        split = data.splits[task][0]
        base = request.method(plugins, data, split.train)
        choice = request.configured(scenario, data, split.train)
        if reason := base.skip_reason(split.train) or choice.skip_reason(split.train):
            raise UsageError(f"{base.label} cannot be tuned for {choice.name} on {data.name}: {reason}.")
        blind = replace(data, splits={task: (replace(split, test=split.valid),)})
        scenario_data = ScenarioData.of(blind, task, choice, request.out)
        conditions = {each.name: each for each in scenario_data.folds[0].conditions}
        names = list(conditions) if scenario.averaged and not at else [at or scenario.headline]
        for name in names:
            if name not in conditions:
                raise unknown("condition", name, conditions)
            if not len(conditions[name].holdout.answerable):
                raise UsageError(f"The validation data has no query for {choice.name} at {name}.")
        fixed, metric = request.values(plugins[-1], plugins[0].name), request.select_by or scenario.metrics[0]
        if conditions[names[0]].asks != "ranking" and "@" in metric:
            raise UsageError(f"{choice.name} asks for sets, which have no {metric}.")
        return cls(base, fixed, scenario_data, [conditions[name] for name in names], metric, split.train)

    @property
    def fold(self) -> Fold:
        return self.scenario_data.folds[0]

    @property
    def tuned(self) -> ConfiguredPlugin:
        return self.base.plugins[-1]

    @property
    def space(self) -> Space:
        return {name: values for name, values in self.tuned.plugin.space.items() if name not in self.fixed}

    @property
    def aim(self) -> str:
        where = f"at {self.conditions[0].name}" if len(self.conditions) == 1 else "over all its conditions"
        return f"validation {self.metric} of {self.scenario_data.scenario.label} {where}"

    @property
    def key(self) -> str:
        return digest(self.base.identity, repr(self.space), self.scenario_data.key, self.aim)

    @property
    def curve_metric(self) -> str:
        """What a fit reports as it trains."""
        return self.base.select_by or USUAL_METRICS[0]

    @property
    def is_validation(self) -> bool:
        """Whether the score is the very one that a fit reports as it trains."""
        tests = [(each.view.fingerprint, each.holdout.fingerprint) for each in self.conditions]
        same = tests == [(self.fold.view.fingerprint, self.fold.valid.fingerprint)]
        return same and self.metric == self.curve_metric

    def method(self, values: dict[str, Any]) -> ConfiguredMethod | None:
        """The method with these options, unless the plugin refuses them."""
        try:
            choice = configure(self.tuned.plugin, self.scenario_data.preset, self.whole, self.fixed | values)
        except UsageError:
            return None
        backbone, *enhancers = *self.base.plugins[:-1], choice
        method = replace(self.base, backbone=backbone, enhancers=tuple(enhancers))
        return None if method.skip_reason(self.whole) else method

    def score(
        self, method: ConfiguredMethod, environment: FitEnvironment, on_score: Callable[[int, float], None]
    ) -> float:
        watched = replace(environment, on_validation=lambda n, scores: on_score(n, scores[self.curve_metric]))
        model, scores = train_model(method, self.fold.view, self.fold.valid, watched)[0], QueryScores()
        with environment.entered():
            evaluate(model, self.conditions, [SelectedMetric.named(self.metric)()], scores)
        return fmean(np.nanmean(scores.of(condition)[self.metric]) for condition in scores.ids)

    def forget(self, methods: Iterable[ConfiguredMethod], kept: Iterable[ConfiguredMethod]) -> None:
        """Take these fits out of the cache, unless a kept method shares them."""
        view, valid = self.fold.view, self.fold.valid
        unwanted, wanted = ({each.fit_key(view, valid) for each in these} for these in (methods, kept))
        for key in unwanted - wanted:
            CachedFit(key).forget()


def _only_task(plugins: list[type[Any]], request: Request, data: Data) -> Task:
    tasks = [t for t in data.splits if request.task in (None, t) and all(t in p.tasks for p in plugins)]
    if len(tasks) > 1:
        raise UsageError(f"{plugins[0].name} is for both tasks. Choose one with --task.")
    if not tasks:
        claims = [f"{data.name} supports {' and '.join(data.splits)}"]
        claims += [f"{plugin.name} is for {' and '.join(plugin.tasks)}" for plugin in plugins]
        claims += [f"--task is {request.task}"] if request.task else []
        raise UsageError(f"No task suits them all: {'; '.join(claims)}.")
    return tasks[0]
