from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from bundlebench.interfaces import USUAL_METRICS, Context, Enhancer, Options, Queries, Range, View, row_counts
from bundlebench_plugins.shared.option_types import Share
from bundlebench_plugins.shared.popularity import popularity

GAMMAS = [2.0**power for power in range(2, -9, -1)]
REFINEMENTS = 3


class DiscountOptions(Options):
    cost: Share = 0.02
    """The most of the overall validation Recall@20 that γ may cost, as a share of it."""
    gamma: NonNegativeFloat | None = None
    """A γ to use whatever it costs."""


class Discount(Enhancer):
    """A control for long-tail methods: subtracts γ·log(1 + popularity) from scores on a common scale."""

    name, revision = "discount", 1
    reads = ()
    trains, deterministic = False, True
    options: DiscountOptions
    space = {"gamma": Range(GAMMAS[-1], GAMMAS[0], log=True)}
    gamma: Tensor
    log_popularity: Tensor

    def __init__(self, options: DiscountOptions, view: View, widths: Mapping[str, int]) -> None:
        super().__init__(options, view, widths)
        self.register_buffer("gamma", torch.tensor(float(options.gamma or 0)))
        # Of curated bundles, an item that nobody chose may be so only because its bundle was held out.
        least = int(view.task == "construction" and not view.orders)
        counts = torch.tensor(popularity(view)).clamp_min(least)
        self.register_buffer("log_popularity", counts.log1p(), persistent=False)

    def fit(self, view: View, context: Context) -> None:
        """The largest affordable γ: the first on the way down the powers of two, then refined upwards."""
        if self.options.gamma is not None:
            return
        least = (1 - self.options.cost) * context.validate()[USUAL_METRICS[0]]

        def affordable(gamma: float) -> bool:
            self.gamma.fill_(gamma)
            return context.validate()[USUAL_METRICS[0]] >= least

        best = next(filter(affordable, GAMMAS), 0.0)
        for step in range(1, REFINEMENTS + 1) if 0 < best < GAMMAS[0] else ():
            if affordable(larger := best * 2 ** (0.5**step)):
                best = larger
        self.gamma.fill_(best)

    def scores(self, scores: Tensor, queries: Queries) -> Tensor:
        if not self.gamma:
            return scores
        # What a backbone gives the candidates that a query has already means nothing.
        scores, known = scores if scores.is_floating_point() else scores.double(), queries.known.nonzero()
        others = (scores.shape[1] - torch.tensor(row_counts(queries.known))).clamp_min(1).to(scores)[:, None]
        scores[known] = 0
        scores -= scores.sum(1, keepdim=True) / others
        scores[known] = 0
        deviation = torch.linalg.vector_norm(scores, dim=1, keepdim=True) / others.sqrt()
        # The asinh draws in the long upper tail of counts, so that γ acts there as a factor would.
        return scores.div_(deviation.clamp_min(1e-20)).asinh_().sub_(self.gamma * self.log_popularity)
