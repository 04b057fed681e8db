"""One task of a saved model: from a trained model to arrays, and from arrays to rankings."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bundlebench import registry
from bundlebench.errors import DataError, UsageError
from bundlebench.evaluation import rank
from bundlebench.evaluation.ranking import BLOCK_SCORES
from bundlebench.interfaces import Array, Matrix, Queries, Split, Task, View, binary_matrix
from bundlebench.running.choice import Choice, validated
from bundlebench.running.identity import revision
from bundlebench.running.model import PROTOCOL, Model, Recipe, seeded
from bundlebench.running.saving import Manifest, SavedPlugin, from_matrix, to_matrix, under, within

SAMPLE_QUERIES, SAMPLE_RANKS = 32, 10
RELATIONS = "user_bundle", "user_item", "bundle_item"
_ONE_AT_A_TIME = threading.RLock()
"""Scorers may draw from torch's one global generator, and a server calls them from many threads."""


class Ranker:
    """A model with a view encoded once. An answer depends on nothing that was asked before it."""

    def __init__(self, model: Model, view: View) -> None:
        self.model, self.view = model, view
        with _ONE_AT_A_TIME, model.scoring(model.private(view)) as scorer:
            self._scorer = scorer
        self._generators = [(e.generator, e.generator.get_state()) for e in model.backbone.enhancers]

    def top(self, queries: Queries, k: int, excluded: Matrix, allowed: Array | None) -> tuple[Array, Array]:
        """Each query's k best ids and their scores, as `rank` gives them. `allowed` is sorted."""
        columns = slice(None) if allowed is None else allowed
        shown = Queries(np.arange(len(queries)), excluded if allowed is None else excluded[:, allowed])
        with _ONE_AT_A_TIME, seeded(self.model.device, self.model.recipe.seed, "answer"):
            for generator, state in self._generators:
                generator.set_state(state)
            top, scores = rank(
                lambda block: self._scorer(queries if len(block) == len(queries) else queries[block.ids])[
                    :, columns
                ],
                shown,
                min(k, shown.known.shape[1]),
                max(64, BLOCK_SCORES // excluded.shape[1]),
            )
        return top if allowed is None else np.where(top < 0, -1, allowed[top]), scores

    def with_bundles(self, bundle_item: Matrix) -> "Ranker":
        return Ranker(self.model, replace(self.view, bundle_item=bundle_item))

    def sample(self, queries: Queries) -> dict[str, Array]:
        """A few answers, by which other code can tell whether it gives the same."""
        top, scores = self.top(queries, SAMPLE_RANKS, queries.known, None)
        return {
            "ids": queries.ids,
            **under("known", from_matrix(queries.known)),
            "top": top,
            "scores": scores,
        }

    def repeats(self, sample: Mapping[str, Array]) -> bool:
        """Whether the sample's candidates are still the best, with the same scores but for rounding."""
        queries, real = Queries(sample["ids"], to_matrix(within("known", sample))), sample["top"] >= 0
        top, scores = self.top(queries, queries.known.shape[1], queries.known, None)
        by_id = np.full((len(top), top.shape[1] + 1), -np.inf)
        np.put_along_axis(by_id, top, scores, 1)
        saved, found = sample["scores"][real], np.take_along_axis(by_id, sample["top"], 1)[real]
        best, tolerance = scores[:, : real.shape[1]][real], 1e-4 * np.abs(saved).max(initial=0)
        return np.allclose(found, saved, 0, tolerance) and np.allclose(best, saved, 0, tolerance)


def to_arrays(model: Model, split: Split) -> dict[str, Array]:
    view = split.train
    arrays = (
        under("state", model.state()) | under("derived", model.derived) | under("features", view.features)
    )
    matrices = dict(view.relations)
    if view.task == "recommendation":
        rows, bundles = split.valid.targets.nonzero()
        held_out = binary_matrix(split.valid.queries.ids[rows], bundles, view.user_bundle.shape)
        matrices["bought"] = view.user_bundle + held_out
    for name, matrix in matrices.items():
        arrays |= under(name, from_matrix(matrix))
    return arrays


def _choice(kind: str, saved: SavedPlugin, own: Sequence[type[Any]]) -> Choice:
    plugin = ({**registry.plugins(kind), **{p.name: p for p in own if p.kind == kind}}).get(saved.name)
    if plugin is None:
        raise DataError(
            f"The model needs the {kind} '{saved.name}', which is not installed. "
            "Install its package, or give its class to `load_model` in `plugins`."
        )
    return Choice(plugin, validated(plugin, saved.options), revision(plugin))


def from_arrays(
    manifest: Manifest, task: Task, arrays: Mapping[str, Array], plugins: Sequence[type[Any]]
) -> Ranker:
    """The model on the CPU. If its code has changed since, it must still give the answers saved with it."""
    saved = manifest.tasks[task]
    parts = [saved.backbone, *saved.enhancers]
    advice = f"Train it again, or install the versions that saved it (BundleBench {manifest.release})."
    try:
        backbone = _choice("backbone", saved.backbone, plugins)
        enhancers = tuple(_choice("enhancer", part, plugins) for part in saved.enhancers)
    except UsageError as error:
        raise DataError(f"The model's options no longer fit its plugins. {error} {advice}") from None
    changes = [
        f"{part.name} has gone from revision {part.revision} to {choice.revision}"
        for part, choice in zip(parts, (backbone, *enhancers), strict=True)
        if part.revision != choice.revision
    ] + ["the harness has changed"] * (manifest.protocol != PROTOCOL)
    stale = DataError(f"The model no longer gives the answers that it gave: {'; '.join(changes)}. {advice}")

    relations = {name: to_matrix(within(name, arrays)) for name in RELATIONS}
    content = {"texts": manifest.texts, "categories": manifest.categories}
    view = View(task, **relations, **content, features=within("features", arrays))
    try:
        recipe = Recipe(backbone, enhancers, saved.seed, saved.epoch_cap)
        model = Model(recipe, view, within("derived", arrays), torch.device("cpu"))
        model.load_state(within("state", arrays))
        ranker = Ranker(model, view)
        if not changes or ranker.repeats(within("sample", arrays)):
            return ranker
    except Exception as error:
        if not changes:
            raise
        raise stale from error
    raise stale
