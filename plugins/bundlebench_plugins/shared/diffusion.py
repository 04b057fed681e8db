"""The Gaussian diffusion that RDiffBR and DCBR share."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from bundlebench.nn import linear, take


class NoiseSchedule(nn.Module):
    """The variance 1 − ᾱ_t rises linearly over the steps, except that β₀ is given."""

    signal: Tensor
    noise: Tensor

    def __init__(self, steps: int, lowest: float, highest: float, first_beta: float) -> None:
        super().__init__()
        kept = 1 - np.linspace(lowest, highest, steps)
        self.beta = np.append(first_beta, 1 - kept[1:] / kept[:-1])
        self.alpha_bar = np.cumprod(1 - self.beta)
        for name, variance in (("signal", self.alpha_bar), ("noise", 1 - self.alpha_bar)):
            self.register_buffer(name, torch.tensor(variance).sqrt().float()[:, None], persistent=False)

    def noised(self, clean: Tensor, step: Tensor, noise: Tensor) -> Tensor:
        """x_t = √ᾱ_t x₀ + √(1 − ᾱ_t) ξ."""
        return torch.addcmul(take(self.noise, step) * noise, take(self.signal, step), clean)

    def reverse_weights(self, step: int) -> tuple[float, float]:
        """The weights of the predicted x₀ and of x_t in the mean of x_{t−1}."""
        beta, now, before = self.beta[step], self.alpha_bar[step], self.alpha_bar[step - 1] if step else 1
        return float(beta * before**0.5 / (1 - now)), float((1 - before) * (1 - beta) ** 0.5 / (1 - now))


class Denoiser(nn.Module):
    """An MLP that predicts x₀ from x_t joined with an embedding of t."""

    waves: Tensor

    def __init__(
        self, width: int, hidden: list[int], steps: int, time_width: int, activation: nn.Module
    ) -> None:
        super().__init__()
        self.width, self.activation = width, activation
        angles = torch.arange(steps)[:, None] * 10000 ** (-torch.arange(time_width // 2) / (time_width // 2))
        self.register_buffer("waves", torch.cat([angles.cos(), angles.sin()], 1), persistent=False)
        self.time = linear(time_width, time_width, bias_std=0.001)
        self.first = linear(width + time_width, hidden[0], bias_std=0.001)
        self.rest = nn.ModuleList(linear(*widths, bias_std=0.001) for widths in pairwise([*hidden, width]))

    def first_layer(self) -> tuple[Tensor, Tensor]:
        """Its weights for x, and its bias at each step. So the step's embedding is never joined to x."""
        for_x, for_time = self.first.weight.split([self.width, self.time.out_features], 1)
        return for_x.T, torch.addmm(self.first.bias, self.time(self.waves), for_time.T)

    def first_hidden(self, x: Tensor, step: Tensor) -> Tensor:
        weights, biases = self.first_layer()
        return self.activation(torch.addmm(take(biases, step), x, weights))  # type: ignore[no-any-return]

    def forward(self, x: Tensor, step: Tensor) -> Tensor:
        *middle, last = self.rest
        x = self.first_hidden(x, step)
        for layer in middle:
            x = self.activation(layer(x))
        return last(x)  # type: ignore[no-any-return]
