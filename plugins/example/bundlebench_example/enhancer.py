import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from bundlebench.interfaces import Enhancer, Options


class JitterOptions(Options):
    strength: NonNegativeFloat = 0.3
    """The noise's standard deviation, as a share of each value."""


class Jitter(Enhancer):
    """Noise on the item-level bundle vectors in training, so that a model leans less on a bundle's items."""

    name = "jitter"
    tasks = ("recommendation",)
    needs = ("item_level_bundles",)
    options: JitterOptions

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        if self.phase != "train":
            return values
        # The enhancer's own generator leaves the backbone's draws alone, which keeps the comparison paired.
        noise = torch.randn(values.shape, generator=self.generator, device=values.device)
        return values * (1 + self.options.strength * noise)
