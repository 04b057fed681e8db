"""`train`: choose a model on validation data, fit it on all the data, and save it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bundlebench import registry
from bundlebench.data import load_for_training
from bundlebench.data.fees import fees_in_words
from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.fitting.cache import CachedFit
from bundlebench.fitting.method import PROTOCOL, ConfiguredMethod
from bundlebench.fitting.model import Model, savable
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import TASKS, Array, Data, Split, Task, View
from bundlebench.running.progress import Bars, console
from bundlebench.running.request import Request
from bundlebench.running.selection import find_stack, select
from bundlebench.serving.comparison import Comparison, Contender
from bundlebench.serving.ranker import SAMPLE_QUERIES, Ranker
from bundlebench.serving.restoring import to_arrays
from bundlebench.serving.saving import Manifest, SavedPlugin, SavedTask, check_destination, write_model
from bundlebench.serving.suggestions import TrainedModel
from bundlebench.storage import under


def train(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    *,
    save: str | Path | None = None,
    config: str | Path | None = None,
    **arguments: Any,
) -> TrainedModel:
    """Train a model for each task that the dataset and the backbone support, and save it in `save`.

    The arguments are those of `run`. Two backbones may be named: one for recommendation, then one for
    construction. The model's validation scores are printed beside the baselines'. With no backbone and no
    enhancer, the best of them is taken.
    """
    arguments |= {"dataset": dataset, "backbone": backbone, "enhancer": enhancer}
    request = Request.of_one_method(config, ("workers", "scheduler"), **arguments)
    backbones, rivals = _backbones(request)
    stack = select(request.but(backbone=backbones + rivals, baselines=False)).stacks[-1]
    if save is not None:
        check_destination(Path(save))
    data = load_for_training(request.dataset[0], request.data_dir, request.columns, **request.reading)
    methods = _methods(request, backbones, stack, data)
    if data.possible_fees:
        console.print(fees_in_words(data.possible_fees))

    tasks, rankers, arrays = {}, {}, dict[str, Array]()
    for task, own in methods.items():
        (split,), view = data.splits[task], data.everything[task]
        others = (request.method([p], data, split.train) for p in rivals if p.name != own.backbone.name)
        able = [other for other in others if not other.skip_reason(split.train)]
        model, tasks[task] = _fit(own, able, split, view, request)
        rankers[task] = Ranker.from_state(model.method, view, model.derived, model.state())
        sample = rankers[task].sample(split.valid.queries[:SAMPLE_QUERIES])
        # A GPU draws other random numbers than the CPU that answers.
        if model.device.type == "cpu" and not Ranker(model, view).repeats(sample):
            # Or the next try would compare two reloads.
            CachedFit(model.method.fit_key(split.train, split.valid)).forget()
            raise BundleBenchError(
                f"{model.method.label} ranks otherwise once it is reloaded, so it was not saved. "
                "Its `state` must give all that it learnt."
            )
        arrays |= under(task, to_arrays(model, view) | under("sample", sample))
    manifest = _manifest(data, tasks)
    if save is not None:
        write_model(Path(save), manifest, arrays)
    return TrainedModel(manifest, arrays, rankers)


def _backbones(request: Request) -> tuple[list[type[Any]], list[type[Any]]]:
    """Those that were named, or else the default one; and those to compare them with."""
    installed = [plugin for plugin in registry.plugins("backbone").values() if savable(plugin)]
    # Chance is no model, however it scores.
    rivals = [each for each in installed if each.baseline and each.deterministic and request.baselines]
    if request.backbone:
        return list(dict.fromkeys(registry.find("backbone", each) for each in request.backbone)), rivals
    defaults = [plugin for plugin in installed if vars(plugin).get("default")]
    return defaults[:1], defaults[1:] + rivals


def _methods(
    request: Request, backbones: Sequence[type[Any]], stack: Sequence[type[Any]], data: Data
) -> dict[Task, ConfiguredMethod]:
    """Each task goes to the backbone that supports it, with those enhancers that are for the task."""
    methods, reasons = {}, []
    for task, (split,) in data.splits.items():
        able = [plugin for plugin in backbones if task in plugin.tasks]
        able = [plugin for plugin in able if plugin.tasks == (task,)] or able
        if not able or request.task not in (None, task):
            continue
        if len(able) == 2 and all(set(plugin.tasks) == set(TASKS) for plugin in able):
            able = [able[TASKS.index(task)]]
        if len(able) > 1:
            both = f"Both {able[0].name} and {able[1].name}"
            raise UsageError(f"{both} are for {task}. Name one for each task.")
        if not savable(able[0]):
            raise UsageError(f"{able[0].name} cannot be saved, as it has no `state` and `load_state`.")
        enhancers = [plugin for plugin in stack if task in plugin.tasks]
        method = request.method([able[0], *enhancers], data, split.train)
        if reason := method.skip_reason(split.train):
            reasons.append(f"{method.label} cannot be trained for {task}: {reason}.")
        else:
            methods[task] = method
    used = {each.plugin for method in methods.values() for each in method.plugins}
    if unused := [plugin for plugin in (*backbones, *stack) if plugin not in used]:
        possible = [task for task in data.splits if request.task in (None, task)]
        raise UsageError(
            " ".join(reasons)
            or f"{unused[0].name} is for {' and '.join(unused[0].tasks)}, but this model of {data.name} "
            f"can only be for {' and '.join(methods or possible or data.splits)}."
        )
    for reason in reasons:
        console.print(reason)
    return methods


def _fit(
    own: ConfiguredMethod, rivals: Sequence[ConfiguredMethod], split: Split, view: View, request: Request
) -> tuple[Model, SavedTask]:
    with Bars(len(rivals) + 2) as bars:
        environment = replace(request.environment, on_epoch=bars.epoch)
        comparison = Comparison.of(own, rivals, split, environment, bars)
        named = request.backbone or any(map(find_stack, request.enhancer))
        chosen = comparison.own if named else comparison.best
        model, _ = train_model(chosen.method, view, chosen.rehearsal, environment)
        bars.fit_done(f"{chosen.method.label} ({view.task}, on all the data)")
    print(*comparison.in_words(chosen), sep="\n")
    return model, _saved_task(chosen, comparison, view)


def _saved_task(chosen: Contender, comparison: Comparison, view: View) -> SavedTask:
    method = chosen.method
    backbone, *enhancers = (
        SavedPlugin(name=part.name, revision=part.revision, options=part.options.model_dump(mode="json"))
        for part in method.plugins
    )
    return SavedTask(
        backbone=backbone,
        enhancers=enhancers,
        seed=method.seed,
        epoch_cap=method.epoch_cap,
        validation=chosen.scores,
        compared={each.method.label: each.scores for each in comparison.ranked},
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
        columns=data.reading.get("columns", {}),
        users=data.users.tolist(),
        bundles=data.bundles.tolist(),
        items=data.items.tolist(),
        titles=data.titles,
        texts=view.texts,
        categories=view.categories,
        guests=data.users[data.guests].tolist(),
        withdrawn=data.items[data.withdrawn].tolist(),
    )
