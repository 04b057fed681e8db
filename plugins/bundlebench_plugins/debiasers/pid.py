from collections.abc import Mapping

import torch
from torch import Tensor

from bundlebench.interfaces import Bundles, Options, Range, View
from bundlebench.nn import adam, linear, places, take
from bundlebench_plugins.debiasers.base import Debiaser
from bundlebench_plugins.papers import cited
from bundlebench_plugins.shared.option_types import DropRate


class PIDOptions(Options):
    weight: DropRate = 0.2
    """The share of the loss that goes to defeating the probe."""


@cited
class PID(Debiaser):
    """Gives popularity its own coordinate, drives it out of the others, and zeroes it at test time."""

    name, revision = "pid", 1
    reads = ()
    options: PIDOptions
    space = {"weight": Range(0.0, 0.5)}

    def __init__(self, options: PIDOptions, view: View, widths: Mapping[str, int]) -> None:
        super().__init__(options, view, widths)
        self.probe = linear(widths["candidates"] - 1, 1)
        self.probe_optimiser = adam(self.probe.parameters(), 1e-4, 1e-5)

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        popularity = take(self.popularity, ids)[:, None]
        values = torch.cat([values[:, :-1], popularity * (self.phase != "test")], 1)
        self.passed = values, ids
        return values

    def loss(self, loss: Tensor, batch: Bundles) -> Tensor:
        candidates, ids = self.passed
        positives = places(ids, batch.targets.distinct.ids)
        negatives = torch.randint(
            len(candidates), positives.shape, generator=self.generator, device=positives.device
        )
        learnt, popularity = take(candidates, torch.cat([positives, negatives])).tensor_split([-1], 1)

        def error(guess: Tensor) -> Tensor:
            """M: the mean over the positives plus the mean over as many negatives."""
            return 2 * (guess - popularity.detach()).square().mean()

        error(self.probe(learnt.detach())).backward()
        self.probe_optimiser.step()
        self.probe_optimiser.zero_grad()
        fixed = learnt @ self.probe.weight.detach().T + self.probe.bias.detach()
        return (1 - self.options.weight) * loss - self.options.weight * error(fixed)
