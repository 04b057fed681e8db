"""What `tune` and `train` share: an experiment that names one method, not a grid of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bundlebench.errors import UsageError
from bundlebench.interfaces import Data, View
from bundlebench.running.choice import Choice, choose, sweep
from bundlebench.running.config import COMPUTE, overridden, read_config
from bundlebench.running.executors import Compute
from bundlebench.running.experiment import Experiment
from bundlebench.running.fitting import Bench
from bundlebench.running.model import Recipe
from bundlebench.running.plan import misfit
from bundlebench.storage import cache_dir


def single_experiment(
    config: str | Path | None, given: Mapping[str, Any]
) -> tuple[Experiment, Bench, Path, Path | None]:
    """The experiment, the bench, `out` and `data_dir`."""
    values = overridden(read_config(Path(config)) if config else {}, given)
    compute = {name: values.pop(name) for name in COMPUTE if name in values}
    bench = Compute(compute.get("device", "auto"), compute.get("threads")).bench
    out, data_dir = Path(values.pop("out", "leaderboards")), values.pop("data_dir", None)
    experiment = Experiment.checked(**values | {"all": False})
    if len(experiment.dataset) != 1:
        raise UsageError("Name one dataset with --dataset.")
    if len(experiment.enhancer) > 1:
        raise UsageError("Name one enhancer with --enhancer, or one stack such as a+b.")
    return experiment, bench, out, Path(data_dir) if data_dir else None


def single_choice(plugin: type[Any], experiment: Experiment, data: Data, view: View) -> Choice:
    values, *others = sweep(plugin, experiment.options.get(plugin.name, {}))
    if others:
        raise UsageError(f"An option of {plugin.name} has a list of values, and only `run` sweeps.")
    return choose(plugin, data.preset, view, values)


def single_recipe(plugins: Sequence[type[Any]], experiment: Experiment, data: Data, view: View) -> Recipe:
    """The first plugin is the backbone, and the others are its enhancers."""
    backbone, *enhancers = (single_choice(plugin, experiment, data, view) for plugin in plugins)
    return Recipe(backbone, tuple(enhancers), 0, None if backbone.plugin.baseline else experiment.epochs)


def unfit(recipe: Recipe, view: View) -> str | None:
    """Why the recipe cannot run on the view, or None."""
    backbone = recipe.backbone
    misfits = (misfit(backbone, enhancer, view) for enhancer in recipe.enhancers)
    return backbone.plugin.skip(backbone.options, view) or next(filter(None, misfits), None)


def forget_fit(key: str) -> None:
    for path in cache_dir("fits").glob(f"{key}.*"):
        path.unlink(missing_ok=True)
