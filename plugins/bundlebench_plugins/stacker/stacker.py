from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from bundlebench.interfaces import Array, Backbone, Context, Explainer, Options, Queries, Range, Scorer, View
from bundlebench.nn import Sparse, load_module_state, module_state
from bundlebench_plugins.papers import cited
from bundlebench_plugins.shared.evidence import StrongestEvidence
from bundlebench_plugins.shared.similarity import dense_columns
from bundlebench_plugins.stacker import construction, recommendation
from bundlebench_plugins.stacker.matrices import logs_purchases
from bundlebench_plugins.stacker.stack import Block, Fold, Signals, SignalSource, Stack, blocks

Signal = Literal[
    "same-items", "similar-bundles", "like-bought", "like-history", "former-contents", "spectrum",
    "words", "letters", "category", "text-vectors", "media-vectors", "feedback", "close-users",
    "bundled", "close-bundles", "bundled-alike", "pairs", "recent-pairs", "regression", "nearest", "sales",
]  # fmt: skip
COLD_SHARES, CLEAR_GAIN = (0.02, 0.5, 0.999), 1.1
"""The shares of the probability that cold bundles may get. Each must raise validation's score so much."""
LEAN = 100
"""On the share of a bundle's items that the user has. It is so heavy that the rest only breaks ties."""
COLD_NOISE = 0.4
"""Cold lists have few distinct bundles, which the network would otherwise learn by heart."""


class StackerOptions(Options):
    shortlist: PositiveInt = 300
    """How many candidates the network reorders."""
    width: PositiveInt = 64
    """Of the network's hidden layer."""
    epochs: PositiveInt = 6
    without: tuple[Signal, ...] = ()
    """Signals to leave out, for an ablation."""


@cited
class Stacker(Backbone):
    """A learnt mixture of closed-form signals makes a shortlist, and a tiny network reorders it."""

    name, revision = "stacker", 3
    reads = {"recommendation": (), "construction": ("texts", "categories", "text", "media")}
    default, scores_new = True, ("users",)
    options: StackerOptions
    presets = {"demo": {"shortlist": 50}}
    space = {"shortlist": [100, 300, 600], "width": [32, 64, 128], "epochs": Range(3, 20)}

    def __init__(self, options: StackerOptions, view: View) -> None:
        super().__init__(options, view)
        self.task: Any = recommendation if view.task == "recommendation" else construction
        self.learnt: dict[str, Array] = {}
        self.stacks = torch.nn.ModuleDict()
        """One for `all` the candidates, and one for any `cold` bundles, which have no buyer."""
        self.cold_share, self.leans = COLD_SHARES[0], False

    def _used(self, source: SignalSource) -> SignalSource:
        def used(queries: Queries) -> Signals:
            kept = source(queries).map(lambda named: [s for s in named if s[0] not in self.options.without])
            return Signals(kept.votes or [("none", torch.ones(queries.known.shape))], kept.features)

        return used

    def fit(self, view: View, context: Context) -> None:
        options, random = self.options, np.random.default_rng(context.seed)
        epochs = min(options.epochs, context.epoch_cap or options.epochs)
        self.learnt = self.task.learn(view)
        sample = self._used(self.task.Source(view, self.learnt))(Queries(np.arange(1), view.examples[:1]))

        def fitted(folds: Iterator[Fold], epochs: int, noise: float = 0) -> Stack:
            stack = Stack(len(sample.votes), sum(map(len, sample)), options.width, options.shortlist)
            stack.fit(((self._used(source), holdout) for source, holdout in folds), epochs, noise)
            return stack

        self.stacks["all"] = fitted(self.task.folds(view, self.learnt, random), epochs)
        if view.task == "construction":
            return
        if len(recommendation.cold_bundles(view)):
            folds = recommendation.cold_folds(view, self.learnt, random)
            self.stacks["cold"] = fitted(folds, (epochs + 1) // 2, COLD_NOISE)
        # A second fit is told the first one's scores in turn, so it must ask in the same order.
        if (logged := logs_purchases(view)) or "cold" in self.stacks:
            score = self._choose_cold_share(context)
        if logged:  # the folds hid their answers from the feedback, which may yet list the real ones
            self.leans = True
            self.leans = context.validate()["ndcg@20"] > CLEAR_GAIN * score

    def _choose_cold_share(self, context: Context) -> float:
        """Training data cannot tell how much will be asked about new bundles, but validation data can."""
        best, chosen = 0.0, self.cold_share
        for self.cold_share in COLD_SHARES:
            if (score := context.validate()["ndcg@20"]) < CLEAR_GAIN * best:
                break
            best, chosen = score, self.cold_share if score else chosen
        self.cold_share = chosen
        return best

    def scorer(self, view: View) -> Scorer:
        source = self._used(self.task.Source(view, self.learnt))
        cold = recommendation.cold_bundles(view) if "cold" in self.stacks else np.zeros(0, int)
        mean_of_items = Sparse(view.bundle_item).row_mean() if self.leans else None

        def score(queries: Queries) -> Tensor:
            signals = source(queries)
            chances: Tensor = self.stacks["all"](signals, queries.known)
            if len(cold):
                among_cold = self.stacks["cold"](recommendation.among(signals, cold), queries.known[:, cold])
                chances.mul_(1 - self.cold_share).index_add_(
                    1, torch.from_numpy(cold), self.cold_share * among_cold
                )
            if mean_of_items is not None:
                shares = mean_of_items @ dense_columns(view.user_item[queries.ids])
                return chances.log_().add_(shares.T, alpha=LEAN)
            return chances.log_()

        def in_blocks(queries: Queries) -> Tensor:
            parts = blocks(queries)
            return score(queries) if len(parts) == 1 else torch.cat([score(queries[rows]) for rows in parts])

        return in_blocks

    def explainer(self, view: View) -> Explainer:
        source = self._used(self.task.Source(view, self.learnt))
        weights = self.stacks["all"].get_buffer("weights")

        def shares_of_the_mixture(query: Queries, candidates: Array) -> dict[str, Array]:
            signals, shares = source(query), defaultdict[str, Any](float)
            votes = Block(signals, query.known).at(torch.tensor(candidates).long()[None])[1][0] * weights
            for (name, _), share in zip(signals.votes, votes.T.numpy(), strict=True):
                shares[name] += share
            return shares

        return StrongestEvidence(view, shares_of_the_mixture)

    def state(self) -> dict[str, Array]:
        learnt = {f"learnt.{name}": values for name, values in self.learnt.items()}
        chosen = {"cold_share": np.array([self.cold_share]), "leans": np.array([self.leans])}
        return learnt | module_state(self.stacks) | chosen

    def load_state(self, state: Mapping[str, Array]) -> None:
        learnt = [name for name in state if name.startswith("learnt.")]
        self.learnt = {name.removeprefix("learnt."): state[name].copy() for name in learnt}
        self.cold_share, self.leans = float(state["cold_share"][0]), bool(state["leans"][0])
        for name in ("all", "cold"):
            if f"{name}.units" in state:
                sizes = len(state[f"{name}.weights"]), len(state[f"{name}.units"])
                self.stacks[name] = Stack(*sizes, self.options.width, self.options.shortlist)
        load_module_state(self.stacks, {name: state[name] for name in self.stacks.state_dict()})
