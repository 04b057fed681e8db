"""What `tune` maximises: Recall@20 under one condition of a scenario that is built from validation data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from bundlebench.errors import UsageError, unknown
from bundlebench.evaluation import validate
from bundlebench.interfaces import Condition, Data, Space, Task, View
from bundlebench.running.choice import Choice, choose
from bundlebench.running.experiment import Experiment
from bundlebench.running.fitting import Bench, fit
from bundlebench.running.machine import reproducible
from bundlebench.running.model import Recipe
from bundlebench.running.selection import Selected
from bundlebench.running.setting import Fold, Setting
from bundlebench.running.single import forget_fit, single_choice, single_recipe, unfit
from bundlebench.storage import digest

METRIC = "recall@20"


@dataclass(frozen=True, eq=False)
class Objective:
    """It holds no test label."""

    base: Recipe
    """With the options as given. Its last plugin is the one that is tuned."""
    fixed: Mapping[str, Any]
    """The tuned plugin's options that the user set."""
    setting: Setting
    condition: Condition
    whole: View
    """The training view before the scenario, by which `run` too resolves options."""

    @classmethod
    def of(cls, experiment: Experiment, selected: Selected, data: Data, condition: str | None) -> Self:
        plugins, scenario = [selected.backbones[0], *selected.stacks[-1]], selected.scenarios[0]
        task = _only_task([*plugins, scenario], experiment, data)
        split = data.splits[task][0]
        base = single_recipe(plugins, experiment, data, split.train)
        choice = single_choice(scenario, experiment, data, split.train)
        if reason := unfit(base, split.train) or scenario.skip(choice.options, split.train):
            raise UsageError(f"{base.label} cannot be tuned for {choice.name} on {data.name}: {reason}.")
        blind = replace(data, splits={task: (replace(split, test=split.valid),)})
        setting = Setting.of(blind, task, choice)
        conditions = {each.name: each for each in setting.folds[0].conditions}
        if (name := condition or scenario.headline) not in conditions:
            raise unknown("condition", name, conditions)
        if not len(conditions[name].holdout.answerable):
            raise UsageError(f"The validation data has no query for {choice.name} at {name}.")
        return cls(base, experiment.options.get(plugins[-1].name, {}), setting, conditions[name], split.train)

    @property
    def fold(self) -> Fold:
        return self.setting.folds[0]

    @property
    def tuned(self) -> Choice:
        return (self.base.backbone, *self.base.enhancers)[-1]

    @property
    def space(self) -> Space:
        return {name: values for name, values in self.tuned.plugin.space.items() if name not in self.fixed}

    @property
    def key(self) -> str:
        return digest(self.base.identity, repr(self.space), self.setting.key, self.condition.name)

    @property
    def is_validation(self) -> bool:
        """Whether it is the very score that a fit reports as it trains."""
        tested, fold = self.condition, self.fold
        same_view = tested.view.fingerprint == fold.view.fingerprint
        return same_view and tested.holdout.fingerprint == fold.valid.fingerprint

    def recipe(self, values: Mapping[str, Any]) -> Recipe | None:
        """The recipe with these options, unless the plugin refuses them."""
        try:
            choice = choose(self.tuned.plugin, self.setting.preset, self.whole, {**self.fixed, **values})
        except UsageError:
            return None
        backbone, *enhancers = *(self.base.backbone, *self.base.enhancers)[:-1], choice
        recipe = replace(self.base, backbone=backbone, enhancers=tuple(enhancers))
        return None if unfit(recipe, self.whole) else recipe

    def score(self, recipe: Recipe, bench: Bench, on_recall: Callable[[int, float], None]) -> float:
        bench = replace(bench, on_validation=lambda epoch, scores: on_recall(epoch, scores[METRIC]))
        with reproducible(bench.device, bench.threads):
            model, _ = fit(recipe, self.fold.view, self.fold.valid, bench)
            model.attach(recipe.enhancers)
            with model.scoring(view := model.private(self.condition.view)) as scorer:
                return validate(scorer, self.condition.holdout, view)[METRIC]

    def forget(self, recipes: Iterable[Recipe], kept: Iterable[Recipe]) -> None:
        """Take these fits out of the cache, unless a kept recipe shares them."""
        unwanted, wanted = (
            {r.fit_key(self.fold.view, self.fold.valid) for r in rs} for rs in (recipes, kept)
        )
        for key in unwanted - wanted:
            forget_fit(key)


def _only_task(plugins: list[type[Any]], experiment: Experiment, data: Data) -> Task:
    tasks = [t for t in data.splits if experiment.task in (None, t) and all(t in p.tasks for p in plugins)]
    if len(tasks) > 1:
        raise UsageError(f"{plugins[0].name} is for both tasks. Choose one with --task.")
    if not tasks:
        claims = [f"{data.name} supports {' and '.join(data.splits)}"]
        claims += [f"{plugin.name} is for {' and '.join(plugin.tasks)}" for plugin in plugins]
        claims += [f"--task is {experiment.task}"] if experiment.task else []
        raise UsageError(f"No task suits them all: {'; '.join(claims)}.")
    return tasks[0]
