"""A plan: the trials of an experiment, and what does not fit and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from bundlebench import data as datasets
from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.interfaces import Data, Task, View
from bundlebench.nn import NeuralBackbone, TrainingOptions
from bundlebench.reporting.records import record_path
from bundlebench.running.choice import Choice, choose, sweep
from bundlebench.running.experiment import Experiment
from bundlebench.running.identity import revision
from bundlebench.running.model import Recipe
from bundlebench.running.selection import Selected, select
from bundlebench.running.setting import Setting
from bundlebench.running.trial import Failure, Trial
from bundlebench.storage import digest


class Skip(NamedTuple):
    dataset: str
    task: str
    subject: str
    reason: str


@dataclass
class Plan:
    settings: dict[str, Setting] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    skips: list[Skip] = field(default_factory=list)
    failures: list[tuple[str, Failure]] = field(default_factory=list)
    """Plugins that raised while the plan was made, each with a description."""

    def path(self, trial: Trial, out: Path) -> Path:
        return record_path(
            out, self.settings[trial.setting].dataset.name, trial.recipe.backbone.name, trial.key
        )

    def describe(self, trial: Trial) -> str:
        setting = self.settings[trial.setting]
        where = f"{setting.dataset.name}, {setting.task}, {setting.scenario.label}"
        return f"{trial.recipe.label} ({where}, seed {trial.recipe.seed})"

    def jobs(self, trials: Iterable[Trial]) -> list[list[Trial]]:
        """The trials, grouped by the fit that they share."""
        jobs = defaultdict(list)
        for trial in trials:
            jobs[digest(self.settings[trial.setting].training_key, trial.recipe.training.identity)].append(
                trial
            )
        return list(jobs.values())

    def work(self, job: Sequence[Trial]) -> int:
        """A rough measure of a job's time: the training pairs, for each epoch and each test."""
        recipe, settings = job[0].recipe, [self.settings[trial.setting] for trial in job]
        options = recipe.backbone.options
        epochs = options.epochs if isinstance(options, TrainingOptions) else 1
        tests = sum(len(setting.folds[0].conditions) for setting in settings)
        passes = min(epochs, recipe.epoch_cap or epochs) + tests
        return passes * sum(fold.view.examples.nnz for fold in settings[0].folds)


def misfit(backbone: Choice, enhancer: Choice, view: View) -> str | None:
    """Why the enhancer cannot be attached to the backbone, or None."""
    if view.task not in enhancer.plugin.tasks:
        return f"{enhancer.name} is not for {view.task}"
    taps = backbone.plugin.taps(backbone.options, view)
    if missing := [tap for tap in enhancer.plugin.needs if tap not in taps]:
        return f"it has no tap {', '.join(missing)}"
    if enhancer.plugin.trains and not issubclass(backbone.plugin, NeuralBackbone):
        return "it has no loss to add to"
    return enhancer.plugin.skip(enhancer.options, view)  # type: ignore[no-any-return]


class _Planner:
    def __init__(self, experiment: Experiment, selected: Selected) -> None:
        self.experiment, self.selected, self.plan = experiment, selected, Plan()
        self.metrics = {metric: revision(metric) for metric in registry.plugins("metric").values()}

    def choices(self, plugin: type[Any], data: Data, view: View) -> list[Choice]:
        alternatives = sweep(plugin, self.experiment.options.get(plugin.name, {}))
        return [choose(plugin, data.preset, view, values) for values in alternatives]

    def skip(self, data: Data, task: Task, subject: str, reason: str | None) -> bool:
        if reason and (skip := Skip(data.name, task, subject, reason)) not in self.plan.skips:
            self.plan.skips.append(skip)
        return bool(reason)

    def guarded(self, subject: str, steps: Iterator[Any]) -> list[Any]:
        """What a plugin's steps yield. If one raises, that plugin alone fails."""
        try:
            return list(steps)
        except UsageError:
            raise
        except Exception as error:
            self.plan.failures.append((subject, Failure.of("", error)))
            return []

    def settings(self, scenario: type[Any], data: Data, task: Task) -> Iterator[Setting]:
        view = data.splits[task][0].train
        for choice in self.choices(scenario, data, view):
            if not self.skip(data, task, choice.label, scenario.skip(choice.options, view)):
                yield Setting.of(data, task, choice)

    def recipes(
        self, plugin: type[Any], data: Data, task: Task
    ) -> Iterator[tuple[Choice, tuple[Choice, ...]]]:
        view = data.splits[task][0].train
        stacks = [()] if plugin in self.selected.added_baselines else self.selected.stacks
        for backbone in self.choices(plugin, data, view):
            if self.skip(data, task, backbone.label, plugin.skip(backbone.options, view)):
                continue
            for stack in stacks:
                # Unless it was asked for by name, an enhancer of the other task is not worth a remark.
                if not self.experiment.enhancer and any(task not in enhancer.tasks for enhancer in stack):
                    continue
                for enhancers in product(*(self.choices(enhancer, data, view) for enhancer in stack)):
                    reason = next(
                        filter(None, (misfit(backbone, enhancer, view) for enhancer in enhancers)), None
                    )
                    if not self.skip(data, task, Recipe(backbone, enhancers).label, reason):
                        yield backbone, enhancers

    def add(self, data: Data, task: Task) -> None:
        backbones = [plugin for plugin in self.selected.backbones if task in plugin.tasks]
        scenarios = [plugin for plugin in self.selected.scenarios if task in plugin.tasks]
        if not backbones or not scenarios:
            return
        backbones = [plugin for plugin in self.selected.added_baselines if task in plugin.tasks] + backbones
        where = f"({data.name}, {task})"
        settings = [
            s for p in scenarios for s in self.guarded(f"{p.name} {where}", self.settings(p, data, task))
        ]
        recipes = [
            r for p in backbones for r in self.guarded(f"{p.name} {where}", self.recipes(p, data, task))
        ]
        self.plan.settings |= {setting.key: setting for setting in settings}
        metrics = {metric: revision for metric, revision in self.metrics.items() if task in metric.tasks}
        for seed, (backbone, enhancers), setting in product(range(self.experiment.seeds), recipes, settings):
            recipe = Recipe(
                backbone, enhancers, seed, None if backbone.plugin.baseline else self.experiment.epochs
            )
            budgets = self.experiment.tuning_trials
            tuned = sum(budgets.get(choice.name, 0) for choice in (backbone, *enhancers) if choice.changed)
            trial = Trial(setting.key, recipe, metrics, tuned)
            self.plan.trials[trial.key] = trial


def make_plan(experiment: Experiment, data_dir: Path | None = None) -> Plan:
    planner = _Planner(experiment, select(experiment))

    def load(names: Iterable[Any]) -> Iterator[Data]:
        return (experiment.load(name, data_dir) for name in names)

    if experiment.all and not experiment.dataset:
        loaded = [data for name in datasets.at_hand(data_dir) for data in planner.guarded(name, load([name]))]
    else:
        loaded = list(load(experiment.dataset or ["demo"]))
    for data in loaded:
        for task in data.splits:
            if experiment.task in (None, task):
                planner.add(data, task)
    plan = planner.plan
    _explain_unused(planner.selected, experiment, loaded, plan)
    if not plan.trials and not plan.failures:
        reasons = "".join(f"\n  {skip.subject} on {skip.dataset}: {skip.reason}" for skip in plan.skips)
        raise UsageError(f"Nothing to run.{reasons}")
    return plan


def _explain_unused(selected: Selected, experiment: Experiment, loaded: list[Data], plan: Plan) -> None:
    """Give a reason for each backbone or scenario that was named, but shares no task with the rest."""
    named = (selected.backbones if experiment.backbone else []) + (
        selected.scenarios if experiment.scenario else []
    )
    for data, plugin in product(loaded, named):
        others = selected.scenarios if plugin.kind == "backbone" else selected.backbones
        own = " and ".join(plugin.tasks)
        tasks = {task for task in plugin.tasks if experiment.task in (None, task)}
        if not tasks:
            reason = f"it is for {own}, not {experiment.task}"
        elif not tasks & data.splits.keys():
            reason = f"it is for {own}, and the dataset supports only {' and '.join(data.splits)}"
        elif not any(tasks & set(other.tasks) for other in others):
            reason = f"it is for {own}, and no chosen {others[0].kind} is"
        else:
            continue
        plan.skips.append(Skip(data.name, own, plugin.name, reason))
