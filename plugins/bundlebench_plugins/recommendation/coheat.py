from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from bundlebench.interfaces import Pairs, Range, Scorer, View, column_counts
from bundlebench.nn import Sampler, Step, bpr, dot_scorer, normalise, pair_scores, take
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE
from bundlebench_plugins.recommendation.parts.contrasts import uniformity
from bundlebench_plugins.recommendation.parts.edge_dropout import EdgeDropoutOptions
from bundlebench_plugins.recommendation.parts.samplers import WarmNegatives
from bundlebench_plugins.recommendation.parts.two_views import TwoViews
from bundlebench_plugins.shared.option_types import DropRate


class CoHeatOptions(EdgeDropoutOptions):
    drop_user_item: DropRate = 0.5
    drop_user_bundle: DropRate = 0.5
    drop_bundle_item: DropRate = 0.5
    contrast_weight: NonNegativeFloat = 0.1
    """λ, the weight of alignment and uniformity."""
    final_temperature: Annotated[float, Field(ge=1)] = 1e4
    """ε, which the temperature reaches in the last epoch."""
    cold_negatives: bool = True
    """Whether a bundle without training pairs may be a negative, as in the released code."""


def alignment_and_uniformity(a: Tensor, b: Tensor, counts: Tensor) -> Tensor:
    a, b = normalise(a), normalise(b)
    alignment = (a - b).square().sum(1) @ (counts / counts.sum())
    return alignment + (uniformity(a, counts) + uniformity(b, counts)) / 2


@cited
class CoHeat(TwoViews):
    """CrossCBR's views, mixed by a bundle's popularity, with ever more weight on its items."""

    name, revision = "coheat", 1
    reads = ()
    options: CoHeatOptions
    redraws_every_step = True
    presets = {"demo": DEMO}
    space = {
        **SPACE,
        "weight_decay": Range(1e-6, 1e-3, log=True),
        "contrast_weight": Range(0.01, 1, log=True),
        "final_temperature": Range(10.0, 1e6, log=True),
    }
    popularity: Tensor
    temperature: Tensor
    """ψ. It is saved with the weights, since a checkpoint is scored at its own epoch's."""

    def __init__(self, options: CoHeatOptions, view: View) -> None:
        super().__init__(options, view)
        self.register_buffer("popularity", torch.tensor(column_counts(view.user_bundle), dtype=torch.float32))
        self.register_buffer("temperature", torch.ones(()))

    def sampler(self, view: View) -> Sampler:
        if self.options.cold_negatives:
            return super().sampler(view)
        return WarmNegatives(view, self.options.batch_size, self.device, self.drops_last_batch)

    def before_step(self, step: Step) -> None:
        super().before_step(step)
        self.temperature.fill_(self.options.final_temperature ** (step.epoch / step.epochs))

    def bundle_view_share(self) -> Tensor:
        """γ of each bundle. It is 0 for one without training pairs, which is scored from its items alone."""
        return torch.tanh(self.popularity / self.temperature)

    def loss(self, batch: Pairs) -> Tensor:
        (users_i, users_b), (bundles_i, bundles_b) = self.encode(self.graphs, batch.rows)
        gamma, positives = self.bundle_view_share()[batch.bundle], batch.positives
        scores = pair_scores(users_i, bundles_i, batch).lerp(pair_scores(users_b, bundles_b, batch), gamma)
        contrast = alignment_and_uniformity(users_i, users_b, batch.users.counts) + alignment_and_uniformity(
            take(bundles_i, positives.ids), take(bundles_b, positives.ids), positives.counts
        )
        return bpr(scores) + self.options.contrast_weight * contrast / 2

    def scorer(self, view: View) -> Scorer:
        users, (bundles_i, bundles_b) = self.encode(self.build_graphs(view))
        gamma = self.bundle_view_share()[:, None]
        bundles = torch.cat([(1 - gamma) * bundles_i, gamma * bundles_b], 1)
        return dot_scorer(torch.cat(list(users), 1), bundles)
