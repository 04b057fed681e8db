"""`train`: fit on all the data but a validation share, and save the model."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bundlebench.data import load_for_training
from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.interfaces import Array, Backbone, Data, Task
from bundlebench.running.experiment import Experiment
from bundlebench.running.fitting import Bench, fit
from bundlebench.running.ids import mapped_columns
from bundlebench.running.machine import reproducible
from bundlebench.running.model import PROTOCOL, Model, Recipe
from bundlebench.running.progress import Bars, console
from bundlebench.running.ranker import SAMPLE_QUERIES, Ranker, from_arrays, to_arrays
from bundlebench.running.saving import Manifest, SavedPlugin, SavedTask, check_destination, under, write_model
from bundlebench.running.selection import Selected, select
from bundlebench.running.single import forget_fit, single_experiment, single_recipe, unfit
from bundlebench.running.suggestions import TrainedModel

DEFAULT_BACKBONE = "stacker"


def train(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    *,
    save: str | Path | None = None,
    config: str | Path | None = None,
    task: str | None = None,
    epochs: int | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    device: str | None = None,
    threads: int | None = None,
    data_dir: str | Path | None = None,
) -> TrainedModel:
    """Train a model for each task that the dataset and the backbone support, and save it in `save`.

    The arguments are those of `run`. Two backbones may be named, one for each task.
    """
    given = {name: value for name, value in locals().items() if name not in ("save", "config")}
    experiment, bench, _, data_dir = single_experiment(config, given, DEFAULT_BACKBONE)
    selected = select(experiment)
    if save is not None:
        check_destination(Path(save))
    data = load_for_training(experiment.dataset[0], data_dir, experiment.columns)
    models, tasks = _fit_all(_recipes(experiment, selected, data), data, bench)

    view = next(iter(models.values())).view
    manifest = Manifest(
        release=version("bundlebench"),
        protocol=PROTOCOL,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        dataset=data.name,
        tasks=tasks,
        columns=mapped_columns(data),
        users=data.users.tolist(),
        bundles=data.bundles.tolist(),
        items=data.items.tolist(),
        titles=data.titles,
        texts=view.texts,
        categories=view.categories,
    )
    arrays: dict[str, Array] = {}
    rankers, plugins = {}, [*selected.backbones, *selected.stacks[-1]]
    for name, model in models.items():
        split = data.splits[name][0]
        own, queries = to_arrays(model, split), split.valid.queries[:SAMPLE_QUERIES]
        rankers[name] = from_arrays(manifest, name, own, plugins)
        sample = rankers[name].sample(queries)
        # A GPU draws other random numbers than the CPU that answers.
        if bench.device.type == "cpu" and not Ranker(model, split.train).repeats(sample):
            forget_fit(
                model.recipe.fit_key(split.train, split.valid)
            )  # or the next try would compare two reloads
            raise BundleBenchError(
                f"{model.recipe.label} ranks otherwise once it is reloaded, so it was not saved. "
                "Its `state` must give all that it learnt."
            )
        arrays |= under(name, own | under("sample", sample))
    if save is not None:
        write_model(Path(save), manifest, arrays)
    return TrainedModel(manifest, arrays, rankers)


def _recipes(experiment: Experiment, selected: Selected, data: Data) -> dict[Task, Recipe]:
    """Each task goes to the backbone that supports it, with those enhancers that are for the task."""
    recipes, reasons, stack = {}, [], selected.stacks[-1]
    for task, (split,) in data.splits.items():
        able = [plugin for plugin in selected.backbones if task in plugin.tasks]
        able = [plugin for plugin in able if plugin.tasks == (task,)] or able
        if not able or experiment.task not in (None, task):
            continue
        if len(able) > 1:
            raise UsageError(
                f"Both {able[0].name} and {able[1].name} are for {task}. Name one for each task."
            )
        if able[0].fit is not Backbone.fit and able[0].state is Backbone.state:
            raise UsageError(f"{able[0].name} cannot be saved, as it has no `state` and `load_state`.")
        enhancers = [plugin for plugin in stack if task in plugin.tasks]
        recipe = single_recipe([able[0], *enhancers], experiment, data, split.train)
        if reason := unfit(recipe, split.train):
            reasons.append(f"{recipe.label} cannot be trained for {task}: {reason}.")
        else:
            recipes[task] = recipe
    used = {choice.plugin for recipe in recipes.values() for choice in (recipe.backbone, *recipe.enhancers)}
    if unused := [plugin for plugin in (*selected.backbones, *stack) if plugin not in used]:
        possible = [task for task in data.splits if experiment.task in (None, task)]
        raise UsageError(
            " ".join(reasons)
            or f"{unused[0].name} is for {' and '.join(unused[0].tasks)}, but this model of {data.name} "
            f"can only be for {' and '.join(recipes or possible or data.splits)}."
        )
    for reason in reasons:
        console.print(reason)
    return recipes


def _fit_all(
    recipes: Mapping[Task, Recipe], data: Data, bench: Bench
) -> tuple[dict[Task, Model], dict[Task, SavedTask]]:
    models, tasks = {}, {}
    with Bars(len(recipes)) as bars, reproducible(bench.device, bench.threads):
        for task, recipe in recipes.items():
            split = data.splits[task][0]
            models[task], facts = fit(recipe, split.train, split.valid, replace(bench, on_epoch=bars.epoch))
            models[task].attach(recipe.enhancers)
            backbone, *enhancers = (
                SavedPlugin(name=c.name, revision=c.revision, options=c.options.model_dump(mode="json"))
                for c in (recipe.backbone, *recipe.enhancers)
            )
            tasks[task] = SavedTask(
                backbone=backbone,
                enhancers=enhancers,
                seed=recipe.seed,
                epoch_cap=recipe.epoch_cap,
                validation=facts.validation,
            )
            bars.fit_done(f"{recipe.label} ({data.name}, {task})")
    return models, tasks
