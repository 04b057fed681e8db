"""A trained model with a view encoded once, which ranks candidates for any query."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.evaluation import own_copy, rank
from bundlebench.evaluation.ranking import BLOCK_SCORES
from bundlebench.fitting.method import ConfiguredMethod
from bundlebench.fitting.model import Model, seeded
from bundlebench.interfaces import Array, Backbone, Explainer, Matrix, Queries, View
from bundlebench.interfaces.view import keep_columns
from bundlebench.serving.saving import from_matrix, to_matrix
from bundlebench.storage import under, within

SAMPLE_QUERIES, SAMPLE_RANKS = 32, 10
type Rescorer = Callable[[Tensor, Array], Tensor]
"""From a block's scores, which it may write into, and the places of its queries, to those that rank."""
_ONE_AT_A_TIME = threading.RLock()
"""Scorers may draw from torch's one global generator, and a server calls them from many threads."""


class Ranker:
    """An answer depends on nothing that was asked before it."""

    def __init__(self, model: Model, trained_on: View, view: View | None = None) -> None:
        self.model, self.trained_on, self.view = model, trained_on, view or trained_on
        with _ONE_AT_A_TIME, model.scoring(model.private(self.view)) as scorer:
            self._scorer, self._encoded = scorer, model.encoded
            self._generators = [(e.generator, e.generator.get_state()) for e in model.backbone.enhancers]

    @classmethod
    def from_state(
        cls,
        method: ConfiguredMethod,
        trained_on: View,
        derived: Mapping[str, Array],
        state: Mapping[str, Array],
        view: View | None = None,
    ) -> Ranker:
        """On the CPU, wherever it was trained."""
        model = Model(method, trained_on, derived, torch.device("cpu"))
        model.load_state(state)
        return cls(model, trained_on, view)

    def __reduce__(self) -> tuple[Any, ...]:
        # A scorer is a closure, so another process encodes the view again.
        model = self.model
        return Ranker.from_state, (model.method, self.trained_on, model.derived, model.state(), self.view)

    def top(
        self,
        queries: Queries,
        k: int,
        excluded: Matrix,
        allowed: Array | None = None,
        rescore: Rescorer | None = None,
    ) -> tuple[Array, Array]:
        """Each query's k best ids and their scores, as `rank` gives them. Ties follow `allowed`'s order."""

        def scores(block: Queries) -> Tensor:
            asked = queries if len(block) == len(queries) else queries[block.ids]
            found = own_copy(self._scorer(asked)).cpu()
            found = rescore(found, block.ids) if rescore else found
            return found if allowed is None else found.index_select(1, torch.from_numpy(allowed))

        shown = Queries(
            np.arange(len(queries)), excluded if allowed is None else keep_columns(excluded, allowed)
        )
        with _ONE_AT_A_TIME, seeded(self.model.device, self.model.method.seed, "answer"):
            for generator, state in self._generators:
                generator.set_state(state)
            block = max(64, BLOCK_SCORES // excluded.shape[1])
            top, best = rank(scores, shown, min(k, shown.known.shape[1]), block, shuffled=False)
        return top if allowed is None else np.where(top < 0, -1, allowed[top]), best

    @cached_property
    def explainer(self) -> Explainer:
        if explainer := self.model.backbone.explainer(self._encoded):
            return explainer
        able = [
            name
            for name, each in registry.plugins("backbone").items()
            if each.explainer is not Backbone.explainer
        ]
        raise UsageError(
            f"{self.model.backbone.name} cannot explain its answers. These can: {', '.join(able)}."
        )

    def sample(self, queries: Queries) -> dict[str, Array]:
        """A few answers, by which other code can tell whether it gives the same."""
        top, scores = self.top(queries, SAMPLE_RANKS, queries.known)
        return {"ids": queries.ids, "top": top, "scores": scores} | under("known", from_matrix(queries.known))

    def repeats(self, sample: Mapping[str, Array]) -> bool:
        """Whether the sample's candidates are still the best, with the same scores but for rounding."""
        queries, real = Queries(sample["ids"], to_matrix(within("known", sample))), sample["top"] >= 0
        found = np.empty(real.shape)

        def watch(scores: Tensor, rows: Array) -> Tensor:
            found[rows] = np.take_along_axis(scores.numpy(), sample["top"][rows], 1)
            return scores

        best, saved = (
            self.top(queries, real.shape[1], queries.known, rescore=watch)[1],
            sample["scores"][real],
        )
        tolerance = 1e-4 * np.abs(saved).max(initial=0)
        return np.allclose(found[real], saved, 0, tolerance) and np.allclose(best[real], saved, 0, tolerance)
