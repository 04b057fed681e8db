"""What `tune` maximises: Recall@20 under one condition of a scenario that is built from validation data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from bundlebench.errors import UsageError, unknown
from bundlebench.evaluation import validate
from bundlebench.fitting.cache import CachedFit
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin, configure
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import Condition, Data, Space, Task, View
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import Fold, ScenarioData
from bundlebench.running.selection import Selected
from bundlebench.storage import digest

METRIC = "recall@20"


@dataclass(frozen=True, eq=False)
class Objective:
    """It holds no test label."""

    base: ConfiguredMethod
    """With the options as given. Its last plugin is the one that is tuned."""
    fixed: dict[str, Any]
    """The tuned plugin's options that the user set."""
    scenario_data: ScenarioData
    condition: Condition
    whole: View
    """The training view before the scenario, by which `run` too resolves options."""

    @classmethod
    def of(cls, request: Request, selected: Selected, data: Data, condition: str | None) -> Self:
        plugins, scenario = [selected.backbones[0], *selected.stacks[-1]], selected.scenarios[0]
        task = _only_task([*plugins, scenario], request, data)
        split = data.splits[task][0]
        base = request.method(plugins, data, split.train)
        choice = request.configured(scenario, data, split.train)
        if reason := base.skip_reason(split.train) or choice.skip_reason(split.train):
            raise UsageError(f"{base.label} cannot be tuned for {choice.name} on {data.name}: {reason}.")
        blind = replace(data, splits={task: (replace(split, test=split.valid),)})
        scenario_data = ScenarioData.of(blind, task, choice, request.out)
        conditions = {each.name: each for each in scenario_data.folds[0].conditions}
        if (name := condition or scenario.headline) not in conditions:
            raise unknown("condition", name, conditions)
        if not len(conditions[name].holdout.answerable):
            raise UsageError(f"The validation data has no query for {choice.name} at {name}.")
        return cls(
            base, request.options.get(plugins[-1].name, {}), scenario_data, conditions[name], split.train
        )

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
    def key(self) -> str:
        return digest(self.base.identity, repr(self.space), self.scenario_data.key, self.condition.name)

    @property
    def is_validation(self) -> bool:
        """Whether it is the very score that a fit reports as it trains."""
        tested, fold = self.condition, self.fold
        same_view = tested.view.fingerprint == fold.view.fingerprint
        return same_view and tested.holdout.fingerprint == fold.valid.fingerprint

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
        self, method: ConfiguredMethod, environment: FitEnvironment, on_recall: Callable[[int, float], None]
    ) -> float:
        environment = replace(
            environment, on_validation=lambda epoch, scores: on_recall(epoch, scores[METRIC])
        )
        model, _ = train_model(method, self.fold.view, self.fold.valid, environment)
        with environment.entered(), model.scoring(view := model.private(self.condition.view)) as scorer:
            return validate(scorer, self.condition.holdout, view)[METRIC]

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
