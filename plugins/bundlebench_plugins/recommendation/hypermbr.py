from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from bundlebench.interfaces import Pairs, Queries, Range, Scorer, View
from bundlebench.nn import (
    ALL,
    Bipartite,
    Edges,
    Rows,
    Sampler,
    Sides,
    Sparse,
    Stage,
    Step,
    dropout,
    normalise,
    take,
)
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import (
    DEMO,
    SPACE,
    DropCountOptions,
    GraphBackbone,
    Vectors,
    relations,
)
from bundlebench_plugins.recommendation.parts.samplers import DistinctNegatives
from bundlebench_plugins.shared.option_types import DropRate

CURVATURES = 1.0, 0.5
"""K of the item view and of the bundle view."""


class HyperMBROptions(DropCountOptions):
    width: Annotated[int, Field(gt=1)] = 64
    epochs: PositiveInt = 200
    batch_size: PositiveInt = 4096
    dropout: DropRate = 0.3
    """On the layers' weights."""
    negatives: PositiveInt = 256
    margin: NonNegativeFloat = 2
    warm_up: PositiveInt = 20
    """The epochs over which the views' mutual loss rises to its full weight."""


class Graphs(NamedTuple):
    user_item: Bipartite
    user_bundle: Bipartite
    mean_of_items: Sparse


def lift(tangent: Tensor, curvature: float, sign: int) -> Tensor:
    """exp(v)/√K as (x₀, ±x̄). With opposite signs, the plain inner product of two points is −⟨x, y⟩/K."""
    norm = torch.linalg.vector_norm(tangent, dim=1, keepdim=True).clamp_min(1e-15)
    angle = (norm / curvature**0.5).clamp_max(15)
    return torch.cat([angle.cosh(), tangent * (sign * angle.sinh() / norm)], 1)


def squared_distance(product: Tensor, curvature: float) -> Tensor:
    product = product.clamp_min(1 + 1e-7)
    # This is arcosh, for which torch has no vectorised kernel.
    return (curvature * (product + (product.square() - 1).sqrt()).log().square()).clamp_max(50)


class Convolution(nn.Module):
    """Two layers of ReLU(A F Dropout(W)). With zero biases, each log cancels the exp before it."""

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.first = nn.Parameter(
            torch.empty(width, width - 1).uniform_(-1, 1) * (12 / (2 * width + 1)) ** 0.5
        )
        self.second = nn.Parameter(torch.empty(width - 1, width - 1).uniform_(-1, 1) * (6 / width) ** 0.5)

    def forward(self, graph: Bipartite, sides: Sides, rows: Rows) -> Sides:
        for weights, wanted in ((self.first, ALL), (self.second, rows)):
            kept = dropout(weights, self.rate, self.training)
            left, right = graph(sides, wanted)
            sides = (left @ kept).relu_(), (right @ kept).relu_()
        return sides


@cited
class HyperMBR(GraphBackbone[Graphs]):
    """Two views in hyperbolic space, which teach each other their distances."""

    name, revision = "hypermbr", 1
    reads = ()
    options: HyperMBROptions
    presets = {"demo": DEMO | {"negatives": 16}}
    space = {**SPACE, "dropout": Range(0.0, 0.5), "margin": Range(0.1, 4.0)}

    def __init__(self, options: HyperMBROptions, view: View) -> None:
        super().__init__(options, view)
        # The released tables have a time column too, which counts in their spread.
        for rows in (self.users, self.bundles, self.items):
            nn.init.normal_(rows, std=(2 / (len(rows) + options.width + 1)) ** 0.5)
        self.item_level = Convolution(options.width, options.dropout)
        self.bundle_level = Convolution(options.width, options.dropout)
        self.epoch = 1

    @classmethod
    def taps(cls, options: Any, view: View) -> Mapping[str, int]:
        return {"item_level_bundles": options.width - 1}

    def sampler(self, view: View) -> Sampler:
        return DistinctNegatives(view, self.options.batch_size, self.device, self.options.negatives)

    def stages(self, view: View) -> list[Stage]:
        return [self.options.applied_to(*super().stages(view))]

    def before_step(self, step: Step) -> None:
        self.epoch = step.epoch

    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        return Graphs(Bipartite.with_loops(y), Bipartite.with_loops(x), z.row_mean())

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        users_i, items = self.item_level(graphs.user_item, (self.users, self.items), (rows[0], None))
        users_b, bundles_b = self.bundle_level(graphs.user_bundle, (self.users, self.bundles), rows)
        bundles_i = self.tap(
            "item_level_bundles", normalise(graphs.mean_of_items.at(rows[1], items)), rows[1]
        )
        users = [lift(tangent, k, 1) for tangent, k in zip((users_i, users_b), CURVATURES, strict=True)]
        return users, [
            lift(tangent, k, -1) for tangent, k in zip((bundles_i, bundles_b), CURVATURES, strict=True)
        ]

    def loss(self, batch: Pairs) -> Tensor:
        users, bundles = self.encode(self.graphs, batch.rows)
        edges = Edges.of_lists(batch.bundles.places, len(batch.bundles.ids))
        item_level, bundle_level = (
            squared_distance(edges.dots(take(user, batch.users.places), bundle), k).view_as(batch.bundle)
            for user, bundle, k in zip(users, bundles, CURVATURES, strict=True)
        )
        positive, negatives = (item_level + bundle_level).tensor_split([1], 1)
        ranking = (self.options.margin + positive - negatives).relu().sum(1).log1p()
        log_i, log_b = item_level.log_softmax(1), bundle_level.log_softmax(1)
        # 0.7 KL(p_i ‖ p_b) + 0.3 KL(p_b ‖ p_i)
        mutual = 0.7 * (log_i.exp().sub(log_b.exp(), alpha=3 / 7) * (log_i - log_b)).sum(1)
        return ranking.mean() + min(self.epoch / self.options.warm_up, 1) * mutual.mean()

    def scorer(self, view: View) -> Scorer:
        users, bundles = self.encode(self.build_graphs(view))

        def score(queries: Queries) -> Tensor:
            ids = torch.as_tensor(queries.ids, device=self.device)
            item_level, bundle_level = (
                squared_distance(take(user, ids) @ bundle.T, k)
                for user, bundle, k in zip(users, bundles, CURVATURES, strict=True)
            )
            return -(item_level + bundle_level)

        return score
