from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from bundlebench.interfaces import Bundles, Distinct, Range, Sets, View
from bundlebench.nn import (
    dropout,
    info_nce,
    linear,
    normalise,
    places,
    random_subsets,
    self_attention,
    take,
)
from bundlebench_plugins.construction.parts.base import CONTENT, Side, TwoTowers
from bundlebench_plugins.construction.transformer import Transformer, TransformerOptions
from bundlebench_plugins.papers import cited
from bundlebench_plugins.shared.option_types import DropRate, Share


class CLHEOptions(TransformerOptions):
    item_depth: PositiveInt = 1
    """Layers of attention over an item's views."""
    item_augmentation: Literal["modality-dropout", "feature-noise", "feature-dropout", "none"] = (
        "modality-dropout"
    )
    dropout: DropRate = 0.2
    """For either kind of dropout. The code had 0.8 for modalities when the paper appeared."""
    item_weight: NonNegativeFloat = 0.1
    item_temperature: PositiveFloat = 0.5
    kept_share: Share = 0.5
    """r: the share of a bundle's items in its reduced view."""
    bundle_weight: NonNegativeFloat = 2
    bundle_temperature: PositiveFloat = 0.05
    frozen_pool: bool = False
    """As released, the attention over a bundle's items is never trained."""
    dropped_become_item_0: bool = False
    """As released, each item dropped from the reduced view turns into item 0."""


class Fusion(nn.Module):
    """The row mean of softmax(Y U_Q (Y U_K)ᵀ/√d) Y, where Y stacks an item's unit views."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.query, self.key = (
            nn.Parameter(nn.init.xavier_normal_(torch.empty(width, width))) for _ in range(2)
        )

    def forward(self, views: Tensor, real: Tensor) -> Tensor:
        mixer = self.query @ self.key.T / len(self.key) ** 0.5
        for _ in range(self.depth - 1):
            views = self_attention(views, mixer, real) @ views
        shares = real / real.sum(1, keepdim=True).clamp_min(1)
        weights = (shares[..., None] * self_attention(views, mixer, real)).sum(1)
        return (weights[..., None] * views).sum(1)


@cited
class CLHE(Transformer):
    """Attention over each item's views and then over the bundle, with a contrastive loss at both levels."""

    name, revision = "clhe", 1
    reads = CONTENT
    options: CLHEOptions
    space = {
        **TwoTowers.space,
        "item_weight": [0.1, 0.5, 1, 2],
        "bundle_weight": [0.1, 0.5, 1, 2],
        "item_temperature": Range(0.05, 1, log=True),
        "bundle_temperature": Range(0.01, 1, log=True),
    }

    def __init__(self, options: CLHEOptions, view: View) -> None:
        super().__init__(options, view)
        self.fusions = nn.ModuleDict(
            {side: Fusion(options.width, options.item_depth) for side in ("query", "candidate")}
        )
        self.projection = linear(options.width, options.width)
        self.pool.requires_grad_(not options.frozen_pool)

    def stacked_views(self, side: Side, items: Tensor | None) -> tuple[Tensor, Tensor]:
        """Y, and which of its rows exist: without content, an item that has no feedback has no u."""
        views = normalise(torch.stack(self.views(side, items), 1))
        real = views.new_ones(views.shape[:2], dtype=torch.bool)
        if self.query.feedback is not None and not self.features.modalities:
            real[:, -1:] = self.features("has_feedback", items)
        return views, real

    def item_vectors(self, side: Side, items: Tensor | None = None) -> Tensor:
        return self.scaled(self.fusions[side](*self.stacked_views(side, items)))

    def augmented(self, views: Tensor, real: Tensor, fused: Tensor) -> Tensor:
        kind, rate = self.options.item_augmentation, self.options.dropout
        if kind == "modality-dropout":
            kept = torch.rand(real.shape, device=self.device) >= rate
            return self.fusions["query"](views * kept[..., None], real)  # type: ignore[no-any-return]
        if kind == "none":
            return fused
        changed = fused + 0.02 * torch.randn_like(fused) if kind == "feature-noise" else dropout(fused, rate)
        return self.projection(changed)  # type: ignore[no-any-return]

    def reduced(self, bundles: Sets) -> Sets:
        sizes = (
            (self.options.kept_share * bundles.sizes.double() + 0.5).round().long().minimum(bundles.sizes - 1)
        )
        kept = random_subsets(bundles, sizes)
        if not self.options.dropped_become_item_0:
            return kept
        return Sets(
            pad(kept.members * kept.real, (0, bundles.members.shape[1] - kept.members.shape[1])), bundles.real
        )

    def loss(self, batch: Bundles) -> Tensor:
        options, whole, part = self.options, batch.inputs, self.reduced(batch.inputs)
        # One pass of the query tower serves all three terms.
        ids = Distinct.of(torch.cat([whole.members, part.members], 1)).ids
        views, real = self.stacked_views("query", ids)
        items = self.scaled(self.fusions["query"](views, real))
        bundles, parts = (
            self.pool(items, Sets(places(ids, sets.members), sets.real)) for sets in (whole, part)
        )
        own = places(ids, whole.distinct.ids) if options.dropped_become_item_0 else None
        first, second = (
            self.augmented(take(views, own), take(real, own), take(items, own)) for _ in range(2)
        )
        return (
            self.reconstruction(bundles, batch.targets)
            + options.item_weight * info_nce(first, second, options.item_temperature)
            + options.bundle_weight * info_nce(bundles, parts, options.bundle_temperature)
        )
