"""`tune`: search a plugin's space on validation data, and write a config for `run`."""

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.interfaces import Data
from bundlebench.records.store import folder_name
from bundlebench.running.config import write_config
from bundlebench.running.executors.executor import execute
from bundlebench.running.job import Failure
from bundlebench.running.progress import console
from bundlebench.running.request import Request
from bundlebench.running.selection import Selected, Stack, find_stack, select
from bundlebench.tuning.objective import Objective
lazy from bundlebench.tuning.trials import SearchJob


def tune(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    scenario: Any = (),
    *,
    trials: int = 20,
    condition: str | None = None,
    save: str | Path | None = None,
    config: str | Path | None = None,
    **arguments: Any,
) -> pd.DataFrame:
    """Tune the enhancer if one is named, or else the backbone, and return a row for each trial, best first.

    Each of several backbones gets the same budget, and so do the enhancer's controls. The other arguments are
    those of `run`. One config for them all goes to `save`, or else under `out`, and its path is the frame's
    `attrs["config"]`. Trials that were finished earlier count towards `trials`.
    """
    if not find_spec("optuna"):
        raise UsageError("`tune` needs Optuna: pip install 'bundlebench[tune]'.")
    selectors = {"dataset": dataset, "backbone": backbone, "enhancer": enhancer, "scenario": scenario}
    request = Request.of_one_method(config, **selectors, **arguments)
    if not request.backbone or len(request.scenario) > 1 or trials < 1:
        raise UsageError("`tune` takes a --backbone, at most one --scenario, and at least one trial.")
    data, selected = request.load(request.dataset[0]), select(request)
    named, controls = _objectives(request, selected, data, condition)
    test, stack = named[0].scenario_data, [each.name for each in named[0].base.enhancers]
    backbones = [each.name for each in selected.backbones]
    stem = folder_name(f"{'+'.join(backbones + stack)}-{test.task}-{test.scenario.name}")
    path = Path(save) if save else request.out / folder_name(data.name) / "tuned" / f"{stem}.toml"
    if path.suffix != ".toml" or path.is_dir():
        raise UsageError(f"The config needs a file name that ends in .toml, not {path}.")

    jobs: dict[Any, Objective] = {SearchJob(each, trials): each for each in named + controls}
    with closing(execute(request, {}, list(jobs), request.environment)) as ended:
        found = {jobs[job]: outcome for job, (outcome,) in ended}
    options, budgets = dict(request.options), dict(request.tuning_trials)
    for objective in jobs.values():
        if isinstance(best := found[objective], Failure):
            raise BundleBenchError(f"{objective.base.label}: {best.message}")
        name, on = objective.tuned.name, objective.base.backbone.name
        options[f"{on}/{name}" if stack and len(backbones) > 1 else name] = best.options
        budgets[name] = request.tuning_trials.get(name, 0) + trials
        if objective in controls:
            console.print(
                f"The control {objective.base.label} is best with {best.options}: {best.score:.4f}."
            )
    values = {"dataset": data.selector, **data.reading, "task": test.task}
    values |= {
        "backbone": backbones if len(backbones) > 1 else backbones[0],
        "enhancer": "+".join(stack) or None,
    }
    values |= {"scenario": test.scenario.name, "epochs": request.epochs, "select_by": request.select_by}
    scores = ", ".join(f"{found[each].score:.4f}" for each in named)
    comment = f"The best of {trials} trials by {named[0].aim}: {scores}."
    write_config(path, values | {"options": options, "tuning_trials": budgets}, comment)
    tables = {each.base.backbone.name: found[each].table for each in named}
    table = pd.concat(tables, names=["backbone"]).reset_index(0, drop=len(named) == 1).reset_index(drop=True)
    table.attrs["config"] = path
    return table


def _objectives(
    request: Request, selected: Selected, data: Data, condition: str | None
) -> tuple[list[Objective], list[Objective]]:
    """Those of the named plugins, and those of the enhancer's controls that have anything to tune."""

    def each_backbone(stack: Stack) -> list[Objective]:
        scenario = selected.scenarios[0]
        return [
            Objective.of(request, [each, *stack], scenario, data, condition) for each in selected.backbones
        ]

    stack = find_stack(request.enhancer[0]) if request.enhancer else ()
    named = each_backbone(stack)
    for objective in (each for each in named if not each.space):
        cause = "every option of its space is set" if objective.tuned.plugin.space else "it declares no space"
        raise UsageError(f"{objective.tuned.name} has nothing to tune: {cause}.")
    if len({each.scenario_data.task for each in named}) > 1:
        raise UsageError("These backbones are for different tasks. Tune each task's by themselves.")
    others = [other for other in selected.stacks if other not in ((), stack) and other[0].space]
    return named, [each for other in others for each in each_backbone(other) if each.space]
