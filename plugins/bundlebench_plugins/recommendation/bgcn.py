from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from bundlebench.interfaces import Pairs, Range, View
from bundlebench.nn import ALL, Bipartite, Rows, Sides, Sparse, Stage, joined, normalise, take_sides
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import (
    DEMO,
    SPACE,
    DropCountOptions,
    GraphBackbone,
    Vectors,
    relations,
)
from bundlebench_plugins.recommendation.parts.overlap_graph import OverlapGraph, penalised_bpr
from bundlebench_plugins.recommendation.parts.samplers import HardNegatives
from bundlebench_plugins.shared.option_types import DropRate


class BGCNOptions(DropCountOptions):
    epochs: PositiveInt = 1000
    learning_rate: PositiveFloat = 3e-4
    dropout: DropRate = 0.3
    penalty: NonNegativeFloat = 1e-7
    """On the squared norms of the batch's vectors."""
    hard_negatives: bool = False
    """Add the second stage, which goes on from the best weights with hard negatives."""


class Graphs(NamedTuple):
    user_item: Bipartite
    user_bundle: OverlapGraph
    mean_of_items: Sparse


class Convolution(nn.Module):
    """Two layers of F_l = Dropout(LeakyReLU(A F_{l−1} W_l + c_l) | F_{l−1}), giving F₀ | n(F₁) | n(F₂)."""

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.first, self.second, self.rate = nn.Linear(width, width), nn.Linear(2 * width, width), rate

    def forward(self, graph: Callable[[Sides, Rows], Sides], f0: Sides, rows: Rows) -> list[Vectors]:
        """For each side the three parts, which are cheaper to join after pooling."""
        rate = self.rate * self.training
        left, right = (
            joined(self.first(message), own, rate) for message, own in zip(graph(f0, ALL), f0, strict=True)
        )
        # W₂ comes before A, since it halves the width.
        messages = graph((left @ self.second.weight.T, right @ self.second.weight.T), rows)
        return [
            (zeroth, normalise(first), joined(message + self.second.bias, first, rate, unit=True))
            for zeroth, first, message in zip(
                take_sides(f0, rows), take_sides((left, right), rows), messages, strict=True
            )
        ]


@cited
class BGCN(GraphBackbone[Graphs]):
    """Graph convolution at the item level and at the bundle level."""

    name, revision = "bgcn", 1
    reads = ()
    options: BGCNOptions
    presets = {"demo": DEMO | {"width": 16}}
    space = {**SPACE, "dropout": Range(0.0, 0.5), "penalty": Range(1e-8, 1e-3, log=True)}

    def __init__(self, options: BGCNOptions, view: View) -> None:
        super().__init__(options, view)
        self.item_level = Convolution(options.width, options.dropout)
        self.bundle_level = Convolution(options.width, options.dropout)

    @classmethod
    def taps(cls, options: Any, view: View) -> Mapping[str, int]:
        return {"item_level_bundles": 6 * options.width}

    def stages(self, view: View) -> list[Stage]:
        first = self.options.applied_to(*super().stages(view))
        if not self.options.hard_negatives:
            return [first]
        return [first, replace(first, sampler=HardNegatives(view, self.options.batch_size, self.device))]

    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        return Graphs(Bipartite.with_loops(y), OverlapGraph(x, z), z.row_mean())

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        mean_of_items, reached = graphs.mean_of_items.reach(rows[1])
        users_i, items = self.item_level(graphs.user_item, (self.users, self.items), (rows[0], reached))
        users_b, bundles_b = self.bundle_level(graphs.user_bundle, (self.users, self.bundles), rows)
        pooled = normalise(torch.cat([mean_of_items(part) for part in items], 1))
        bundles_i = self.tap("item_level_bundles", pooled, rows[1])
        return (torch.cat(users_i, 1), torch.cat(users_b, 1)), (bundles_i, torch.cat(bundles_b, 1))

    def loss(self, batch: Pairs) -> Tensor:
        return penalised_bpr(
            *self.encode(self.graphs, batch.rows), batch, self.options.penalty / self.options.batch_size
        )
