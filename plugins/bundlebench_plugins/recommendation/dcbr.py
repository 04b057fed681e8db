from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pad

from bundlebench.interfaces import Pairs, Range, View, binary_matrix, row_counts
from bundlebench.nn import (
    ALL,
    Bipartite,
    Operation,
    Rows,
    Sparse,
    Step,
    adam,
    bpr,
    dropout,
    info_nce,
    pair_scores,
    take,
)
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE, Vectors
from bundlebench_plugins.recommendation.parts.three_views import Graphs, Three, ThreeViewOptions, ThreeViews
from bundlebench_plugins.shared.diffusion import Denoiser, NoiseSchedule
from bundlebench_plugins.shared.option_types import Share

DENOISER_BATCH = 2048


class DCBROptions(ThreeViewOptions):
    epochs: PositiveInt = 150
    noise: Three = (0, 0, 0.3)
    user_bundle_layers: Three = (0.6, 0.25, 0.15)
    user_item_layers: Three = (0.35, 0.6, 0.05)
    bundle_item_layers: Three = (0.55, 0.45, 0)
    user_item_share: Share = 0.1
    """ω: the user-item view's share of the score. The bundle-item view has the rest."""
    contrast_weight: NonNegativeFloat = 0.02
    between_views: NonNegativeFloat = 0.3
    """γ₁."""
    within_views: NonNegativeFloat = 0.05
    """γ₂."""
    temperature: PositiveFloat = 0.2
    penalty: NonNegativeFloat = 1e-5
    """λ₂, on the whole tables."""
    steps: PositiveInt = 5
    noise_scale: Share = 1
    denoiser_width: PositiveInt = 1000
    alignment: NonNegativeFloat = 1e3
    """λ₀: ties the denoised interactions to the embeddings."""


def _gram(x: Tensor) -> Tensor:
    """XᵀX. It is symmetric, so a quarter of it is copied."""
    half = x.shape[1] // 2
    top, corner = x[:, :half].T @ x, x[:, half:].T @ x[:, half:]
    return torch.cat([top, torch.cat([top[:, half:].T, corner], 1)])


class _Squares(Operation):
    """‖H Wᵀ‖² = ⟨HᵀH, WᵀW⟩."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, w: Tensor) -> Tensor:
        of_h, of_w = _gram(h), _gram(w)
        ctx.save_for_backward(h, w, of_h, of_w)
        return (of_h * of_w).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        h, w, of_h, of_w = ctx.saved_tensors
        return h @ (2 * gradient * of_w), w @ (2 * gradient * of_h)


def squares(h: Tensor, w: Tensor) -> Tensor:
    """‖H Wᵀ‖², the cheaper way."""
    direct = len(h) * len(w) < (len(h) + len(w)) * w.shape[1] // 2
    return (h @ w.T).square().sum() if direct else _Squares.of(h, w)


@cited
class DCBR(ThreeViews):
    """MultiCBR's views, contrasted with a user-bundle graph that a diffusion model rebuilds each epoch."""

    name, revision = "dcbr", 1
    reads = ()
    options: DCBROptions
    presets = {"demo": DEMO | {"denoiser_width": 32}}
    space = {
        **SPACE,
        "user_item_share": Range(0.1, 0.9),
        "contrast_weight": Range(0.01, 0.5, log=True),
        "temperature": Range(0.05, 0.4),
    }

    def __init__(self, options: DCBROptions, view: View) -> None:
        super().__init__(options, view)
        self.interactions = view.user_bundle
        self.schedule = NoiseSchedule(
            options.steps, options.noise_scale * 1e-4, options.noise_scale * 0.02, 1e-4
        )
        self.denoiser = Denoiser(view.bundles, [options.denoiser_width], options.steps, 10, nn.Tanh())
        self.denoiser_optimiser = adam(self.denoiser.parameters(), 1e-3)
        signal_to_noise = self.schedule.alpha_bar / (1 - self.schedule.alpha_bar)
        self.step_weights = torch.tensor(np.append(1, -np.diff(signal_to_noise))).float()

    def before_step(self, step: Step) -> None:
        if step.first:
            for users in torch.randperm(len(self.users)).split(DENOISER_BATCH):
                self.denoiser_loss(users).backward()
                self.denoiser_optimiser.step()
                self.denoiser_optimiser.zero_grad()
            rebuilt = binary_matrix(np.arange(len(self.users)), self.favourites(), self.interactions.shape)
            self.graphs = self.graphs._replace(user_bundle=Bipartite.with_loops(Sparse(rebuilt)))

    def denoiser_loss(self, users: Tensor) -> Tensor:
        bought = self.interactions[users.numpy()]
        clean = torch.as_tensor(bought.toarray(), device=self.device)
        step = torch.randint(self.options.steps, users.shape, device=self.device)
        noised = self.schedule.noised(clean, step, torch.randn_like(clean))
        # The wide guess, H Wᵀ, need not be formed. A column of ones carries the bias.
        hidden, (outward,) = (
            self.denoiser.first_hidden(dropout(noised, 0.5, self.training), step),
            self.denoiser.rest,
        )
        h, w = pad(hidden, (0, 1), value=1), torch.cat([outward.weight, outward.bias[:, None]], 1)  # type: ignore[list-item, index]
        weights = take(self.step_weights.to(self.device), step) / clean.numel()
        # ‖guess − x‖² = ‖guess‖² − 2 guess·x + ‖x‖², where x is sparse and binary.
        rebuilding: Tensor = squares(h * weights.sqrt()[:, None], w) + weights @ (
            clean.sum(1) - 2 * torch.linalg.vecdot(h, Sparse(bought) @ w)
        )
        aligning = mse_loss(
            w @ (h.T @ take(self.users.detach(), users.to(self.device))), self.bundles.detach()
        )
        return rebuilding + self.options.alignment * aligning

    @torch.no_grad()
    def favourites(self) -> Tensor:
        """Each user's top bundle after all the reverse steps.

        The steps are linear outside the hidden layer, so they run on x·W, which is much narrower than x.
        """
        (inward, biases), (outward,) = self.denoiser.first_layer(), self.denoiser.rest
        back, shift = outward.get_parameter("weight").T, outward.get_parameter("bias") @ inward
        round_trip = [back, inward] if 2 * len(inward) < len(back) else [back @ inward]
        # All users without a bundle get the same answer.
        active = row_counts(self.interactions) > 0
        kinds = np.where(active, np.arange(len(active)), active.argmin())
        users, places = np.unique(kinds, return_inverse=True)
        found = []
        for hidden in (Sparse(self.interactions[users]) @ inward).split(DENOISER_BATCH):
            for step in range(self.options.steps - 1, 0, -1):
                of_guess, of_self = self.schedule.reverse_weights(step)
                guess = reduce(torch.mm, round_trip, (hidden + biases[step]).tanh()) + shift
                hidden = of_guess * guess + of_self * hidden
            found.append(outward((hidden + biases[0]).tanh()).argmax(1).cpu())
        return torch.cat(found)[places]

    def fused(self, user_item: Vectors, bundle_item: Vectors) -> tuple[Tensor, Tensor]:
        share = self.options.user_item_share
        return bundle_item[0].lerp(user_item[0], share), bundle_item[1].lerp(user_item[1], share)

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        users, bundles = self.fused(self.user_item_view(graphs, rows), self.bundle_item_view(graphs, rows))
        return [users], [bundles]

    def loss(self, batch: Pairs) -> Tensor:
        options = self.options
        views = [
            view(self.graphs, batch.rows)
            for view in (self.user_bundle_view, self.user_item_view, self.bundle_item_view)
        ]
        loss = (
            bpr(pair_scores(*self.fused(views[1], views[2]), batch)) + options.penalty * self.squared_tables()
        )
        users = [users for users, _ in views], batch.users.counts
        positives = [take(bundles, batch.positives.ids) for _, bundles in views], batch.positives.counts
        for vectors, counts in (users, positives):
            between = sum(info_nce(a, b, options.temperature, counts) for a, b in combinations(vectors, 2))
            within = sum(info_nce(a, a, options.temperature, counts) for a in vectors)
            loss = loss + options.contrast_weight * (
                options.between_views * between + options.within_views * within
            )
        return loss
