from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from bundlebench.interfaces import Array, Backbone, Context, Options, Queries, Range, Scorer, View
from bundlebench.nn import load_module_state, module_state
from bundlebench_plugins.papers import cited
from bundlebench_plugins.stacker import construction, orders, recommendation
from bundlebench_plugins.stacker.combiner import Combiner
from bundlebench_plugins.stacker.shortlist import blocks, shortlist

Signal = Literal[
    "same-items", "similar-bundles", "like-bought", "like-history", "former-contents",
    "spectrum", "words", "letters", "category", "text-vectors", "media-vectors",
    "feedback", "close-users", "bundled", "close-bundles", "bundled-alike", "pairs", "recent-pairs", "sales",
]  # fmt: skip
LEAST_LISTS = 100
"""From fewer, the combiner would learn noise, and the shortlist's own order stands."""


class StackerOptions(Options):
    shortlist: PositiveInt = 200
    """How many candidates the combiner reorders. The others rank below them."""
    width: PositiveInt = 64
    """Of the combiner's hidden layer."""
    epochs: PositiveInt = 6
    without: tuple[Signal, ...] = ()
    """Signals to keep from the combiner, for an ablation. They still shape the shortlist."""


@cited
class Stacker(Backbone):
    """Closed-form similarities make a shortlist, and a tiny network reorders it."""

    name, revision = "stacker", 2
    reads = {"recommendation": (), "construction": ("texts", "categories", "text", "media")}
    default, scores_new = True, ("users",)
    options: StackerOptions
    presets = {"demo": {"shortlist": 50}}
    space = {"shortlist": [100, 200, 400], "width": [32, 64, 128], "epochs": Range(3, 20)}

    def __init__(self, options: StackerOptions, view: View) -> None:
        super().__init__(options, view)
        self.task: Any = (
            recommendation if view.task == "recommendation" else orders if view.orders else construction
        )
        self.learnt: dict[str, Tensor] = {}
        self.combiner: Combiner | None = None

    def fit(self, view: View, context: Context) -> None:
        options, self.learnt = self.options, self.task.learn(view)
        lists = []
        for source, holdout in self.task.training_lists(
            view, self.learnt, np.random.default_rng(context.seed)
        ):
            for rows in blocks(len(holdout)):
                part = holdout[rows]
                ids, features = shortlist(
                    source(part.queries), part.queries.known, options.shortlist, options.without
                )
                targets = torch.from_numpy(part.targets.toarray())
                labels = targets.gather(1, ids.clamp_min(0)) * (ids >= 0) / targets.sum(1, keepdim=True)
                useful = labels.any(1)
                lists.append((features[useful], labels[useful], ids[useful] < 0))
        if sum(len(labels) for _, labels, _ in lists) >= LEAST_LISTS:
            features, labels, padding = map(torch.cat, zip(*lists, strict=True))
            self.combiner = Combiner(features.shape[-1], options.width)
            self.combiner.fit(
                features, labels, padding, min(options.epochs, context.epoch_cap or options.epochs)
            )

    def scorer(self, view: View) -> Scorer:
        source = self.task.Source(view, self.learnt)

        def score(queries: Queries) -> Tensor:
            signals = source(queries)
            scores = signals.prior.T.asinh()
            if self.combiner is None:
                return scores  # type: ignore[no-any-return]
            ids, features = shortlist(signals, queries.known, self.options.shortlist, self.options.without)
            logits, listed = self.combiner(features), ids >= 0
            scores += logits.amin(1, keepdim=True) - scores.amax(1, keepdim=True) - 1
            scores[listed.nonzero()[:, 0], ids[listed]] = logits[listed]
            return scores  # type: ignore[no-any-return]

        return lambda queries: torch.cat([score(queries[rows]) for rows in blocks(len(queries))])

    def state(self) -> dict[str, Array]:
        combiner = module_state(self.combiner) if self.combiner else {}
        return {f"learnt.{name}": values.numpy() for name, values in self.learnt.items()} | combiner

    def load_state(self, state: Mapping[str, Array]) -> None:
        learnt = [name for name in state if name.startswith("learnt.")]
        self.learnt = {name.removeprefix("learnt."): torch.tensor(state[name]) for name in learnt}
        if combiner := {name: values for name, values in state.items() if name not in learnt}:
            self.combiner = Combiner(len(combiner["mean"]), self.options.width)
            load_module_state(self.combiner, combiner)
