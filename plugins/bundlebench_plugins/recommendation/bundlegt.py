from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from bundlebench.interfaces import Pairs, Range, View
from bundlebench.nn import (
    ALL,
    Bipartite,
    Rows,
    SetAttention,
    Sparse,
    TrainingOptions,
    bpr,
    padded,
    pair_scores,
    take,
)
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE, GraphBackbone, Vectors, relations
from bundlebench_plugins.shared.option_types import Share

FEEDBACK_LAYERS = 4


class BundleGTOptions(TrainingOptions):
    epochs: PositiveInt = 1000
    patience: PositiveInt | None = 40
    validate_every: PositiveInt = 10
    layers: PositiveInt = 3
    items_per_bundle: PositiveInt = 70
    """Attention sees only so many, those with the lowest ids. Likewise for a user's bundles."""
    bundles_per_user: PositiveInt = 70
    attention_share: Share = 0.5
    """α. The rest is a plain graph convolution."""
    normalised_feedback: bool = False
    """Normalise each layer of the user-item convolution."""
    penalty: NonNegativeFloat = 1e-5
    """On the whole tables."""
    frozen_attention: bool = True
    """As released, the attention's matrices are never trained."""


class Graphs(NamedTuple):
    user_item: Bipartite
    user_bundle: Sparse
    bundle_item: Sparse
    users_bundles: SetAttention
    bundles_items: SetAttention


class Attention(nn.Module):
    def __init__(self, width: int, frozen: bool) -> None:
        super().__init__()
        self.query, self.key = (
            nn.Parameter(torch.empty(width, width).uniform_(-1, 1) / width**0.5, not frozen) for _ in range(2)
        )

    def forward(self, lists: SetAttention, nodes: Tensor) -> Tensor:
        return lists(nodes @ (self.query @ self.key.T / len(self.key) ** 0.5), nodes)


@cited
class BundleGT(GraphBackbone[Graphs]):
    """A hierarchy of graph transformers, from items to bundles to users."""

    name, revision = "bundlegt", 1
    reads = ()
    options: BundleGTOptions
    drops_last_batch = True
    presets = {"demo": DEMO | {"layers": 2, "bundles_per_user": 10}}
    space = {
        **SPACE,
        "layers": Range(1, 5),
        "attention_share": Range(0.0, 1.0),
        "penalty": Range(1e-7, 1e-4, log=True),
    }

    def __init__(self, options: BundleGTOptions, view: View) -> None:
        super().__init__(options, view, uniform=True)
        self.over_items, self.over_bundles = (
            nn.ModuleList(Attention(options.width, options.frozen_attention) for _ in range(options.layers))
            for _ in range(2)
        )

    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        return Graphs(
            Bipartite.symmetric(y),
            x.symmetric(),
            z.symmetric(),
            SetAttention(padded(x.matrix, self.device, self.options.bundles_per_user)),
            SetAttention(padded(z.matrix, self.device, self.options.items_per_bundle)),
        )

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        x, z, alpha = graphs.user_bundle, graphs.bundle_item, self.options.attention_share
        users_cf, items_cf = graphs.user_item.propagate(
            (self.users, self.items), ALL, [1] * (1 + FEEDBACK_LAYERS), unit=self.options.normalised_feedback
        )
        state: tuple[Tensor, Tensor, Tensor] = self.users, self.bundles, self.items
        for over_items, over_bundles in zip(self.over_items, self.over_bundles, strict=True):
            users, bundles, items = state
            new_items = items_cf + z.T @ bundles
            from_items = (z @ items).lerp(over_items(graphs.bundles_items, new_items), alpha)
            new_bundles = self.tap("item_level_bundles", from_items) + x.T @ users
            new_users = (x @ bundles).lerp(over_bundles(graphs.users_bundles, new_bundles), alpha) + users_cf
            state = new_users, new_bundles, new_items
        return [take(state[0], rows[0])], [take(state[1], rows[1])]

    def loss(self, batch: Pairs) -> Tensor:
        (users,), (bundles,) = self.encode(self.graphs, batch.rows)
        return bpr(pair_scores(users, bundles, batch)) + self.options.penalty * self.squared_tables()
