from collections.abc import Mapping
from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from bundlebench.interfaces import Enhancer, Options, Pairs, Range, View
from bundlebench.nn import adam, places, take
from bundlebench_plugins.papers import cited
from bundlebench_plugins.shared.diffusion import Denoiser, NoiseSchedule
from bundlebench_plugins.shared.option_types import Share


class RDiffBROptions(Options):
    steps: PositiveInt = 5
    """T, the diffusion steps in training."""
    inference_steps: PositiveInt = 1
    """T′."""
    weight: NonNegativeFloat = 2
    """λ, the weight of the diffusion loss."""
    delta: Share = 0.5
    """δ, the denoiser's share of the output. The clean vector has the rest."""
    residual: bool = True
    """Off, the denoiser's output stands alone."""
    denoise: bool = True
    """Off, the denoiser is trained jointly but not used at inference."""
    noise_scale: PositiveFloat = 0.01
    """s. The noise's variance rises linearly from s·noise_min to s·noise_max."""
    noise_min: PositiveFloat = 0.005
    noise_max: PositiveFloat = 0.01
    depth: PositiveInt = 1
    """The denoiser's hidden layers."""
    width: PositiveInt = 64

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.inference_steps > self.steps:
            raise ValueError("inference_steps cannot exceed steps")
        if not self.noise_min <= self.noise_max < 1 / self.noise_scale:
            raise ValueError("the noise needs noise_min ≤ noise_max < 1 / noise_scale")
        return self


@cited
class RDiffBR(Enhancer):
    """Denoises item-level bundle vectors by residual diffusion, for bundles whose items change."""

    name, revision = "rdiffbr", 1
    reads = ()
    tasks = ("recommendation",)
    needs = ("item_level_bundles",)
    control, judged_on = ("shrink", "remember"), ("variability", "cold-start")
    options: RDiffBROptions
    space = {
        "steps": Range(1, 200, log=True),
        "inference_steps": Range(1, 200, log=True),
        "weight": Range(0.05, 5.0),
        "delta": Range(0.05, 0.95),
        "depth": [1, 2, 4, 8],
        "width": Range(8, 4096, log=True),
    }

    def __init__(self, options: RDiffBROptions, view: View, widths: Mapping[str, int]) -> None:
        super().__init__(options, view, widths)
        scale, hidden = options.noise_scale, [options.width] * options.depth
        self.schedule = NoiseSchedule(
            options.steps, scale * options.noise_min, scale * options.noise_max, 1e-5
        )
        self.denoiser = Denoiser(widths["item_level_bundles"], hidden, options.steps, 16, nn.Sigmoid())
        self.delta = options.delta if options.residual else 1.0
        self.passed: list[tuple[Tensor, Tensor | None]] = []

    def optimiser(self) -> torch.optim.Optimizer:
        return adam(self.parameters(), 1e-3, 1e-4)

    def noised(self, clean: Tensor, step: Tensor, generator: torch.Generator | None) -> Tensor:
        noise = torch.randn(clean.shape, generator=generator, device=clean.device)
        return self.schedule.noised(clean, step, noise)

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        if self.phase == "train":
            self.passed.append((values, ids))
            return values
        return self.denoised(values) if self.options.denoise else values

    def error(self, clean: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The denoiser's squared error on these vectors, each noised to a random step."""
        step = torch.randint(self.options.steps, (len(clean),), generator=generator, device=clean.device)
        return mse_loss(self.denoiser(self.noised(clean, step, generator), step), clean)

    def loss(self, loss: Tensor, batch: Pairs) -> Tensor:
        positives = [take(values, places(ids, batch.bundle[:, 0])) for values, ids in self.passed]
        errors, self.passed = [self.error(clean, self.generator) for clean in positives], []
        # With g = δf + (1 − δ)h, the error (g − h)² is δ²(f − h)².
        return loss + self.options.weight * self.delta**2 * torch.stack(errors).mean()

    def denoised(self, clean: Tensor) -> Tensor:
        steps = torch.arange(self.options.inference_steps, device=clean.device)[:, None]
        x = self.noised(clean, steps[-1], self.generator)
        for step in reversed(range(len(steps))):
            of_guess, of_self = self.schedule.reverse_weights(step)
            x = of_guess * clean.lerp(self.denoiser(x, steps[step]), self.delta) + of_self * x
        return x
