import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from bundlebench.interfaces import Bundles, Options
from bundlebench.nn import normalise, take
from bundlebench_plugins.debiasers.base import Debiaser
from bundlebench_plugins.papers import cited


class IIDOptions(Options):
    weight: NonNegativeFloat = 1
    """Scales both terms."""
    orthogonality: NonNegativeFloat = 0.4
    gamma: NonNegativeFloat = 1
    """The weight of the squared correlation with popularity."""


@cited
class IID(Debiaser):
    """Makes the candidate matrix's columns orthogonal, and uncorrelated with popularity."""

    name, revision = "iid", 1
    reads = ()
    options: IIDOptions
    space = {"gamma": [0.004, 0.1, 1, 10], "orthogonality": [0.1, 0.4, 1.6]}

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        self.passed = values, ids
        return values

    def loss(self, loss: Tensor, batch: Bundles) -> Tensor:
        candidates, ids = self.passed
        gram = candidates.T @ candidates
        squares = gram.diagonal().clamp_min(1e-12)
        cosines = gram * torch.outer(squares, squares).rsqrt()
        overlap = (cosines - torch.eye(len(gram), device=gram.device)).square().mean()
        popularity, centred = take(self.popularity, ids), candidates - candidates.mean(0)
        covariances = normalise(popularity - popularity.mean()) @ centred
        correlation = (covariances.square() / centred.square().sum(0).clamp_min(1e-12)).mean()
        return loss + self.options.weight * (
            self.options.orthogonality * overlap + self.options.gamma * correlation
        )
