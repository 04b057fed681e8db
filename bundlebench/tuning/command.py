"""`tune`: search a plugin's space on validation data, and write a config for `run`."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.records.store import folder_name
from bundlebench.running.config import write_config
from bundlebench.running.progress import console
from bundlebench.running.request import Request
from bundlebench.running.selection import select
from bundlebench.tuning.objective import METRIC, Objective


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

    The other arguments are those of `run`. The config goes to `save`, or else under `out`, and its path is
    the frame's `attrs["config"]`. Trials that were finished earlier count towards `trials`.
    """
    if not find_spec("optuna"):
        raise UsageError("`tune` needs Optuna: pip install 'bundlebench[tune]'.")
    from bundlebench.tuning.trials import Trials

    selectors = {"dataset": dataset, "backbone": backbone, "enhancer": enhancer, "scenario": scenario}
    request = Request.of_one_method(config, **selectors, **arguments).but(baselines=False)
    if len(request.backbone) != 1 or len(request.scenario) > 1 or trials < 1:
        raise UsageError("`tune` takes one --backbone, at most one --scenario, and at least one trial.")
    selected = select(request)
    data = request.load(request.dataset[0])
    objective = Objective.of(request, selected, data, condition)
    name, scenario_data = objective.tuned.name, objective.scenario_data
    if not objective.space:
        cause = "every option of its space is set" if objective.tuned.plugin.space else "it declares no space"
        raise UsageError(f"{name} has nothing to tune: {cause}.")
    plugins = "+".join(choice.name for choice in objective.base.plugins)
    stem = folder_name(f"{plugins}-{scenario_data.task}-{scenario_data.scenario.name}")
    path = Path(save) if save else request.out / folder_name(data.name) / "tuned" / f"{stem}.toml"
    if path.suffix != ".toml" or path.is_dir():
        raise UsageError(f"The config needs a file name that ends in .toml, not {path}.")

    aim = f"validation {METRIC} of {scenario_data.scenario.label} at {objective.condition.name}"
    console.print(f"Tuning {', '.join(objective.space)} of {name} on {data.name}, for {aim}")
    tried = Trials(objective, request.environment)
    tried.run(trials)
    table, (best, _) = tried.table(), tried.best
    if best.value is None:
        raise BundleBenchError(f"Every trial failed. The first: {best.user_attrs['note']}")
    values = {"dataset": data.selector, **data.reading} | _config(
        request, objective, tried.search.values(best.params), len(table)
    )
    write_config(path, values, f"The best of {len(table)} trials by {aim}: {best.value:.4f}.")
    table.attrs["config"] = path
    return table


def _config(request: Request, objective: Objective, best: Mapping[str, Any], trials: int) -> dict[str, Any]:
    name, scenario_data, method = objective.tuned.name, objective.scenario_data, objective.base
    return {
        "task": scenario_data.task,
        "backbone": method.backbone.name,
        "enhancer": "+".join(enhancer.name for enhancer in method.enhancers) or None,
        "scenario": scenario_data.scenario.name,
        "epochs": request.epochs,
        "options": {**request.options, name: {**objective.fixed, **best}},
        "tuning_trials": {**request.tuning_trials, name: request.tuning_trials.get(name, 0) + trials},
    }
