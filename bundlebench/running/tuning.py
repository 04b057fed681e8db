"""`tune`: search a plugin's space on validation data, and write a config for `run`."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.reporting.records import folder_name
from bundlebench.running.config import write_config
from bundlebench.running.experiment import Experiment
from bundlebench.running.objective import METRIC, Objective
from bundlebench.running.progress import console
from bundlebench.running.selection import select
from bundlebench.running.single import single_experiment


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
    task: str | None = None,
    epochs: int | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    exclude: Any = None,
    device: str | None = None,
    threads: int | None = None,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
) -> pd.DataFrame:
    """Tune the enhancer if one is named, or else the backbone, and return a row for each trial, best first.

    The other arguments are those of `run`. The config goes to `save`, or else under `out`, and its path is
    the frame's `attrs["config"]`. Trials that were finished earlier count towards `trials`.
    """
    given = {name: v for name, v in locals().items() if name not in ("trials", "condition", "save", "config")}
    if not find_spec("optuna"):
        raise UsageError("`tune` needs Optuna: pip install 'bundlebench[tune]'.")
    from bundlebench.running.attempts import Trials

    experiment, bench, out, data_dir = single_experiment(config, given | {"baselines": False})
    if len(experiment.backbone) != 1 or len(experiment.scenario) > 1 or trials < 1:
        raise UsageError("`tune` takes one --backbone, at most one --scenario, and at least one trial.")
    selected = select(experiment)
    data = experiment.load(experiment.dataset[0], data_dir)
    objective = Objective.of(experiment, selected, data, condition)
    name, setting = objective.tuned.name, objective.setting
    if not objective.space:
        cause = "every option of its space is set" if objective.tuned.plugin.space else "it declares no space"
        raise UsageError(f"{name} has nothing to tune: {cause}.")
    plugins = "+".join(choice.name for choice in (objective.base.backbone, *objective.base.enhancers))
    stem = folder_name(f"{plugins}-{setting.task}-{setting.scenario.name}")
    path = Path(save) if save else out / folder_name(data.name) / "tuned" / f"{stem}.toml"
    if path.suffix != ".toml" or path.is_dir():
        raise UsageError(f"The config needs a file name that ends in .toml, not {path}.")

    aim = f"validation {METRIC} of {setting.scenario.label} at {objective.condition.name}"
    console.print(f"Tuning {', '.join(objective.space)} of {name} on {data.name}, for {aim}")
    tried = Trials(objective, bench)
    tried.run(trials)
    table, (best, _) = tried.table(), tried.best
    if best.value is None:
        raise BundleBenchError(f"Every trial failed. The first: {best.note}")
    values = _config(experiment, objective, tried.search.values(best.point), len(table))
    write_config(path, values, f"The best of {len(table)} trials by {aim}: {best.value:.4f}.")
    table.attrs["config"] = path
    return table


def _config(
    experiment: Experiment, objective: Objective, best: Mapping[str, Any], trials: int
) -> dict[str, Any]:
    name, setting, recipe = objective.tuned.name, objective.setting, objective.base
    return {
        "dataset": setting.dataset.selector,
        "task": setting.task,
        "backbone": recipe.backbone.name,
        "enhancer": "+".join(enhancer.name for enhancer in recipe.enhancers) or None,
        "scenario": setting.scenario.name,
        "epochs": experiment.epochs,
        "options": {**experiment.options, name: {**objective.fixed, **best}},
        "tuning_trials": {**experiment.tuning_trials, name: experiment.tuning_trials.get(name, 0) + trials},
    }
