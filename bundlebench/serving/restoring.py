"""One task of a saved model: from a trained model to arrays, and back under today's plugins."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bundlebench import registry
from bundlebench.data.loading import split_for_training
from bundlebench.errors import DataError, UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import PROTOCOL, ConfiguredMethod, ConfiguredPlugin, validated
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import Rehearsal, train_model
from bundlebench.interfaces import Array, Task, View
from bundlebench.running.progress import console
from bundlebench.serving.ranker import Ranker
from bundlebench.serving.saving import RELATIONS, Manifest, SavedPlugin, from_matrix, to_matrix
from bundlebench.storage import under, within


def to_arrays(model: Model, view: View) -> dict[str, Array]:
    parts = {name: from_matrix(matrix) for name, matrix in view.relations.items()}
    parts |= {"state": model.state(), "derived": dict(model.derived), "features": dict(view.features)}
    return {name: array for owner, part in parts.items() for name, array in under(owner, part).items()}


def _configured(kind: str, saved: SavedPlugin, own: Sequence[type[Any]], view: View) -> ConfiguredPlugin:
    plugin = ({**registry.plugins(kind), **{p.name: p for p in own if p.kind == kind}}).get(saved.name)
    if plugin is None:
        raise DataError(
            f"The model needs the {kind} '{saved.name}', which is not installed. "
            "Install its package, or give its class to `load_model` in `plugins`."
        )
    return ConfiguredPlugin.of(plugin, validated(plugin, saved.options), view)


def _fitted_again(method: ConfiguredMethod, view: View) -> Ranker:
    split, environment = split_for_training(view), FitEnvironment()
    _, report = train_model(method, split.train, split.valid, environment)
    model, _ = train_model(method, view, Rehearsal(split.train, split.valid, report), environment)
    return Ranker(model, view)


def from_arrays(
    manifest: Manifest, task: Task, arrays: Mapping[str, Array], plugins: Sequence[type[Any]]
) -> Ranker:
    """If its code has changed since and no longer gives the answers saved with it, it is fitted again."""
    saved = manifest.tasks[task]
    advice = f"Train it again, or install the versions that saved it (BundleBench {manifest.release})."
    view = View(
        task,
        **{name: to_matrix(within(name, arrays)) for name in RELATIONS},
        texts=manifest.texts,
        categories=manifest.categories,
        features=within("features", arrays),
        orders=saved.orders,
        by_time=saved.by_time,
    )
    try:
        backbone = _configured("backbone", saved.backbone, plugins, view)
        enhancers = tuple(_configured("enhancer", part, plugins, view) for part in saved.enhancers)
    except UsageError as error:
        raise DataError(f"The model's options no longer fit its plugins. {error} {advice}") from None
    method = ConfiguredMethod(backbone, enhancers, saved.seed, saved.epoch_cap)
    stored = method, view, within("derived", arrays), within("state", arrays)
    changes = [
        f"{part.name} has gone from revision {part.revision} to {choice.revision}"
        for part, choice in zip((saved.backbone, *saved.enhancers), (backbone, *enhancers), strict=True)
        if part.revision != choice.revision
    ]
    if manifest.protocol != PROTOCOL:
        changes.append("the harness has changed")
    if not changes:
        return Ranker.from_state(*stored)
    with suppress(Exception):  # the old state may not suit the new code at all
        if (ranker := Ranker.from_state(*stored)).repeats(within("sample", arrays)):
            return ranker

    stale = f"The model no longer gives the answers that it gave: {'; '.join(changes)}."
    console.print(
        f"{stale} Fitting {method.label} again for {task}, on the data that the folder holds. "
        "The folder stays as it is: train again to make this last."
    )
    if bought := within("bought", arrays):  # format 1 kept its validation pairs out of the view
        view = replace(view, user_bundle=to_matrix(bought))
    try:
        return _fitted_again(method, view)
    except Exception as error:
        raise DataError(f"{stale} Fitting it again failed ({error}). {advice}") from error
