import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from bundlebench.interfaces import Bundles, Sets
from bundlebench_plugins.construction.parts.base import CONTENT, Side, TwoTowers, averaged
from bundlebench_plugins.construction.parts.tower import TowerOptions
from bundlebench_plugins.papers import cited


class MultiVAEOptions(TowerOptions):
    kl_weight: NonNegativeFloat = 0
    """κ."""


@cited
class MultiVAE(TwoTowers):
    """A bundle is a Gaussian, whose mean and log-variance are the mean of its items'."""

    name, revision = "multivae", 1
    reads = CONTENT
    content_scale = 16
    options: MultiVAEOptions
    space = {**TwoTowers.space, "kl_weight": [0, 0.01, 0.1, 0.2]}
    query_widths = 2

    def tap_content(self, side: Side, content: Tensor, items: Tensor | None) -> Tensor:
        """Enhancers see only the half that feeds the mean."""
        mean, rest = content.tensor_split([self.options.width], 1)
        return torch.cat([super().tap_content(side, mean, items), rest], 1)

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        return averaged(items, sets)[:, : self.options.width]

    def loss(self, batch: Bundles) -> Tensor:
        items = self.item_vectors("query", batch.inputs.distinct.ids)
        mean, log_variance = averaged(items, batch.inputs.local).chunk(2, 1)
        queries = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
        return self.reconstruction(queries, batch.targets) + self.options.kl_weight * divergence
