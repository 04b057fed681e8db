"""A plan: the trials of a request, and what is skipped and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from bundlebench.data import at_hand
from bundlebench.errors import UsageError
from bundlebench.fitting.method import ConfiguredMethod
from bundlebench.fitting.metrics import SelectedMetric, select_metrics
from bundlebench.interfaces import Array, Data, Task
from bundlebench.nn import TrainingOptions
from bundlebench.running.job import Failure
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.running.selection import Selected, select
from bundlebench.running.trial import Trial
from bundlebench.storage import digest


class Skip(NamedTuple):
    dataset: str
    task: str
    subject: str
    reason: str


@dataclass
class Plan:
    request: Request
    data: dict[str, ScenarioData] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    skips: list[Skip] = field(default_factory=list)
    failures: list[tuple[str, Failure]] = field(default_factory=list)
    """What raised while the plan was made or run, each with a description."""
    query_names: dict[tuple[str, str], Array] = field(default_factory=dict)
    """By dataset and task, the original ids of the users or bundles."""
    _metrics: dict[tuple[str, ...], list[SelectedMetric]] = field(default_factory=dict)

    def add(self, method: ConfiguredMethod, data: ScenarioData, added: bool = False) -> Trial:
        request, own = self.request, data.scenario.plugin.metrics
        compared = [*request.metric, *(f"{m.partition('@')[0]}@{k}" for m in own for k in request.k)]
        compared += filter(None, [request.select_by])
        if (data.task, *own) not in self._metrics:
            self._metrics[data.task, *own] = select_metrics(data.task, [*own, *request.metrics, *compared])
        budgets = {p.name: count for p in method.plugins if (count := request.tuning_trials.get(p.name))}
        trial = Trial(data.key, method, self._metrics[data.task, *own], compared, budgets, added)
        self.data[data.key], self.trials[trial.key] = data, trial
        return trial

    def describe(self, trial: Trial) -> str:
        data = self.data[trial.data_key]
        where = f"{data.dataset.name}, {data.task}, {data.scenario.label}"
        return f"{trial.method.label} ({where}, seed {trial.method.seed})"

    def jobs(self, trials: Iterable[Trial]) -> list[list[Trial]]:
        """The trials, grouped by the fit that they share."""
        jobs = defaultdict(list)
        for trial in trials:
            jobs[digest(self.data[trial.data_key].training_key, trial.method.training.identity)].append(trial)
        return list(jobs.values())

    def work(self, job: Sequence[Trial]) -> int:
        """A rough measure of a job's time: the training pairs, for each epoch and each test."""
        options, cap = job[0].method.backbone.options, job[0].method.epoch_cap
        epochs = options.epochs if isinstance(options, TrainingOptions) else 1
        tests = sum(len(self.data[trial.data_key].folds[0].conditions) for trial in job)
        pairs = sum(fold.view.examples.nnz for fold in self.data[job[0].data_key].folds)
        return int((min(epochs, cap or epochs) + tests) * pairs)

    def guarded(self, subject: str, steps: Iterator[Any]) -> list[Any]:
        """What a plugin's steps yield. If one raises, that plugin alone fails."""
        try:
            return list(steps)
        except UsageError:
            raise
        except Exception as error:
            self.failures.append((subject, Failure.of("", error)))
            return []


def _add_task(plan: Plan, selected: Selected, data: Data, task: Task) -> None:
    request, view = plan.request, data.splits[task][0].train
    plan.query_names[data.name, task] = data.users if task == "recommendation" else data.bundles

    def runs(label: str, reason: str | None) -> bool:
        if reason and (skip := Skip(data.name, task, label, reason)) not in plan.skips:
            plan.skips.append(skip)
        return not reason

    def tests(plugin: type[Any]) -> Iterator[ScenarioData]:
        for scenario in request.swept(plugin, data, view):
            if runs(scenario.label, scenario.skip_reason(view)):
                yield ScenarioData.of(data, task, scenario, request.out)

    def methods(plugin: type[Any]) -> Iterator[ConfiguredMethod]:
        stacks = [()] if plugin in selected.added_baselines else selected.stacks
        # Unless it was asked for by name, an enhancer of the other task is not worth a remark.
        stacks = [stack for stack in stacks if request.enhancer or all(task in each.tasks for each in stack)]
        backbones = [b for b in request.swept(plugin, data, view) if runs(b.label, b.skip_reason(view))]
        for backbone, stack in product(backbones, stacks):
            for enhancers in product(*(request.swept(each, data, view, plugin.name) for each in stack)):
                if runs((method := request.capped(backbone, *enhancers)).label, method.skip_reason(view)):
                    yield method

    def each(plugins: Sequence[type[Any]], steps: Any) -> list[Any]:
        suited = (plugin for plugin in plugins if task in plugin.tasks)
        return [found for p in suited for found in plan.guarded(f"{p.name} ({data.name}, {task})", steps(p))]

    if all(any(task in plugin.tasks for plugin in kind) for kind in (selected.backbones, selected.scenarios)):
        scenarios = each(selected.scenarios, tests)
        found = each(selected.added_baselines + selected.backbones, methods)
        for seed, method, scenario in product(range(request.seeds), found, scenarios):
            plan.add(replace(method, seed=seed), scenario, method.backbone.plugin in selected.added_baselines)


def make_plan(request: Request) -> Plan:
    plan, selected = Plan(request), select(request)
    if request.all and not request.dataset:
        names = at_hand(request.data_dir)
        loaded = [data for name in names for data in plan.guarded(name, map(request.load, [name]))]
    else:
        loaded = request.load_all()
    for data in loaded:
        for task in data.splits:
            if request.task in (None, task):
                _add_task(plan, selected, data, task)
    _explain_unused(plan, selected, loaded)
    if not plan.trials and not plan.failures:
        reasons = "".join(f"\n  {skip.subject} on {skip.dataset}: {skip.reason}" for skip in plan.skips)
        raise UsageError(f"Nothing to run.{reasons}")
    return plan


def _explain_unused(plan: Plan, selected: Selected, loaded: list[Data]) -> None:
    """Give a reason for each backbone or scenario that was named, but shares no task with the rest."""
    request = plan.request
    named = [p for p in selected.backbones + selected.scenarios if getattr(request, p.kind)]
    for data, plugin in product(loaded, named):
        others = selected.scenarios if plugin.kind == "backbone" else selected.backbones
        own = " and ".join(plugin.tasks)
        tasks = {task for task in plugin.tasks if request.task in (None, task)}
        if not tasks:
            reason = f"it is for {own}, not {request.task}"
        elif not tasks & data.splits.keys():
            reason = f"it is for {own}, and the dataset supports only {' and '.join(data.splits)}"
        elif not any(tasks & set(other.tasks) for other in others):
            reason = f"it is for {own}, and no chosen {others[0].kind} is"
        else:
            continue
        plan.skips.append(Skip(data.name, own, plugin.name, reason))
