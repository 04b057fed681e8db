"""`train`: choose a model on validation data, fit it on all the data, and save it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bundlebench import registry
from bundlebench.data import load_for_training
from bundlebench.data.fees import fees_in_words
from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.interfaces import TASKS, Array, Backbone, Data, Task, View
from bundlebench.running.experiment import Experiment
from bundlebench.running.fitting import Bench, refit
from bundlebench.running.machine import reproducible
from bundlebench.running.model import PROTOCOL, Model, Recipe
from bundlebench.running.progress import Bars, console
from bundlebench.running.selection import select
from bundlebench.running.single import forget_fit, single_experiment, single_recipe, unfit
from bundlebench.serving.comparison import Comparison, Contender
from bundlebench.serving.ranker import SAMPLE_QUERIES, Ranker
from bundlebench.serving.restoring import from_arrays, to_arrays
from bundlebench.serving.saving import Manifest, SavedPlugin, SavedTask, check_destination, under, write_model
from bundlebench.serving.suggestions import TrainedModel


def train(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    *,
    save: str | Path | None = None,
    config: str | Path | None = None,
    task: str | None = None,
    epochs: int | None = None,
    baselines: bool | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    exclude: Any = None,
    device: str | None = None,
    threads: int | None = None,
    data_dir: str | Path | None = None,
) -> TrainedModel:
    """Train a model for each task that the dataset and the backbone support, and save it in `save`.

    The arguments are those of `run`. Two backbones may be named: one for recommendation, then one for
    construction. The model's validation scores are printed beside the baselines'. With no backbone and no
    enhancer, the best of them is taken.
    """
    given = {name: value for name, value in locals().items() if name not in ("save", "config")}
    experiment, bench, _, data_dir = single_experiment(config, given)
    backbones, rivals = _backbones(experiment)
    stack = select(experiment.model_copy(update={"backbone": backbones + rivals, "baselines": False})).stacks[
        -1
    ]
    if save is not None:
        check_destination(Path(save))
    data = load_for_training(experiment.dataset[0], data_dir, experiment.columns, **experiment.reading)
    recipes = _recipes(experiment, backbones, stack, data)
    if data.possible_fees:
        console.print(fees_in_words(data.possible_fees))

    models, tasks = {}, {}
    for name, recipe in recipes.items():
        view = data.splits[name][0].train
        able = (single_recipe([plugin], experiment, data, view) for plugin in rivals if name in plugin.tasks)
        others = [
            other for other in able if other.backbone.name != recipe.backbone.name and not unfit(other, view)
        ]
        models[name], tasks[name] = _fit(
            recipe, others, not (experiment.backbone or stack), data, name, bench
        )

    manifest = _manifest(data, tasks)
    arrays: dict[str, Array] = {}
    rankers = {}
    for name, model in models.items():
        (split,), own = data.splits[name], to_arrays(model, data.everything[name])
        rankers[name] = from_arrays(manifest, name, own, [*rivals, *backbones, *stack])
        sample = rankers[name].sample(split.valid.queries[:SAMPLE_QUERIES])
        # A GPU draws other random numbers than the CPU that answers.
        if bench.device.type == "cpu" and not Ranker(model, data.everything[name]).repeats(sample):
            # Or the next try would compare two reloads.
            forget_fit(model.recipe.fit_key(split.train, split.valid))
            raise BundleBenchError(
                f"{model.recipe.label} ranks otherwise once it is reloaded, so it was not saved. "
                "Its `state` must give all that it learnt."
            )
        arrays |= under(name, own | under("sample", sample))
    if save is not None:
        write_model(Path(save), manifest, arrays)
    return TrainedModel(manifest, arrays, rankers)


def _savable(plugin: type[Any]) -> bool:
    return plugin.fit is Backbone.fit or plugin.state is not Backbone.state


def _backbones(experiment: Experiment) -> tuple[list[type[Any]], list[type[Any]]]:
    """Those that were named, or else the default one; and those to compare them with."""
    installed = [plugin for plugin in registry.plugins("backbone").values() if _savable(plugin)]
    # Chance is no model, however it scores.
    rivals = [
        plugin for plugin in installed if plugin.baseline and plugin.deterministic and experiment.baselines
    ]
    if experiment.backbone:
        return list(dict.fromkeys(registry.find("backbone", each) for each in experiment.backbone)), rivals
    defaults = [plugin for plugin in installed if plugin.default]
    return defaults[:1], defaults[1:] + rivals


def _recipes(
    experiment: Experiment, backbones: Sequence[type[Any]], stack: Sequence[type[Any]], data: Data
) -> dict[Task, Recipe]:
    """Each task goes to the backbone that supports it, with those enhancers that are for the task."""
    recipes, reasons = {}, []
    for task, (split,) in data.splits.items():
        able = [plugin for plugin in backbones if task in plugin.tasks]
        able = [plugin for plugin in able if plugin.tasks == (task,)] or able
        if not able or experiment.task not in (None, task):
            continue
        if len(able) == 2 and all(set(plugin.tasks) == set(TASKS) for plugin in able):
            able = [able[TASKS.index(task)]]
        if len(able) > 1:
            raise UsageError(
                f"Both {able[0].name} and {able[1].name} are for {task}. Name one for each task."
            )
        if not _savable(able[0]):
            raise UsageError(f"{able[0].name} cannot be saved, as it has no `state` and `load_state`.")
        enhancers = [plugin for plugin in stack if task in plugin.tasks]
        recipe = single_recipe([able[0], *enhancers], experiment, data, split.train)
        if reason := unfit(recipe, split.train):
            reasons.append(f"{recipe.label} cannot be trained for {task}: {reason}.")
        else:
            recipes[task] = recipe
    used = {choice.plugin for recipe in recipes.values() for choice in (recipe.backbone, *recipe.enhancers)}
    if unused := [plugin for plugin in (*backbones, *stack) if plugin not in used]:
        possible = [task for task in data.splits if experiment.task in (None, task)]
        raise UsageError(
            " ".join(reasons)
            or f"{unused[0].name} is for {' and '.join(unused[0].tasks)}, but this model of {data.name} "
            f"can only be for {' and '.join(recipes or possible or data.splits)}."
        )
    for reason in reasons:
        console.print(reason)
    return recipes


def _fit(
    own: Recipe, rivals: Sequence[Recipe], takes_best: bool, data: Data, task: Task, bench: Bench
) -> tuple[Model, SavedTask]:
    view = data.everything[task]
    with Bars(len(rivals) + 2) as bars, reproducible(bench.device, bench.threads):
        bench = replace(bench, on_epoch=bars.epoch)
        comparison = Comparison.of(own, rivals, data.splits[task][0], bench, bars)
        chosen = comparison.best if takes_best else comparison.own
        model, _ = refit(chosen.recipe, view, chosen.rehearsal, bench)
        model.attach(chosen.recipe.enhancers)
        bars.fit_done(f"{chosen.recipe.label} ({task}, on all the data)")
    print(*comparison.in_words(chosen), sep="\n")
    return model, _saved_task(chosen, comparison, view)


def _saved_task(chosen: Contender, comparison: Comparison, view: View) -> SavedTask:
    recipe = chosen.recipe
    backbone, *enhancers = (
        SavedPlugin(name=part.name, revision=part.revision, options=part.options.model_dump(mode="json"))
        for part in (recipe.backbone, *recipe.enhancers)
    )
    return SavedTask(
        backbone=backbone,
        enhancers=enhancers,
        seed=recipe.seed,
        epoch_cap=recipe.epoch_cap,
        validation=chosen.scores,
        compared={each.recipe.label: each.scores for each in comparison.ranked},
        orders=view.orders,
        by_time=view.by_time,
    )


def _manifest(data: Data, tasks: dict[Task, SavedTask]) -> Manifest:
    view = data.everything[next(iter(tasks))]
    return Manifest(
        release=version("bundlebench"),
        protocol=PROTOCOL,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        dataset=data.name,
        tasks=tasks,
        columns=dict(data.columns),
        users=data.users.tolist(),
        bundles=data.bundles.tolist(),
        items=data.items.tolist(),
        titles=data.titles,
        texts=view.texts,
        categories=view.categories,
        withdrawn=data.items[data.withdrawn].tolist(),
    )
