from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.sparse import block_diag
from torch import Tensor

from bundlebench.interfaces import Pairs, Range, View
from bundlebench.nn import ALL, Bipartite, Edges, Rows, Sides, Stage, normalise, table, take, take_sides
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import (
    DEMO,
    DropCountOptions,
    GraphBackbone,
    Vectors,
    relations,
)
from bundlebench_plugins.recommendation.parts.overlap_graph import OverlapGraph, penalised_bpr

INTENTS = 4


class MIDGNOptions(DropCountOptions):
    width: Annotated[int, Field(gt=0, multiple_of=INTENTS)] = 64
    epochs: PositiveInt = 1000
    batch_size: PositiveInt = 65536
    learning_rate: PositiveFloat = 1e-2
    layers: PositiveInt = 3
    penalty: NonNegativeFloat = 1e-7
    """On the squared norms of the batch's vectors."""
    frozen_items: bool = True
    """As released, the item table is never trained."""
    permuted_weights: bool = True
    """As released, messages to items carry the weights of other edges."""


class Graphs(NamedTuple):
    intents: Edges
    """A copy of the user-item graph for each intent, side by side."""
    bundle_item: Bipartite
    user_bundle: OverlapGraph


@cited
class MIDGN(GraphBackbone[Graphs]):
    """Routes each user-item edge among four intents, and joins the two levels in one last hop."""

    name, revision = "midgn", 1
    reads = ()
    options: MIDGNOptions
    presets = {"demo": DEMO | {"batch_size": 4096, "learning_rate": 0.03, "epochs": 40, "validate_every": 10}}
    space = {
        "learning_rate": Range(1e-3, 5e-2, log=True),
        "layers": Range(1, 4),
        "penalty": Range(1e-8, 1e-2, log=True),
    }

    def __init__(self, options: MIDGNOptions, view: View) -> None:
        super().__init__(options, view)
        self.items = table(view.items, options.width // INTENTS)
        self.items.requires_grad_(not options.frozen_items)

    def stages(self, view: View) -> list[Stage]:
        return [self.options.applied_to(*super().stages(view))]

    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        intents = Edges.of(block_diag([y.matrix] * INTENTS, format="csr"), self.device)
        return Graphs(intents, Bipartite.symmetric(z), OverlapGraph(x, z))

    def route(self, edges: Edges) -> Tensor:
        """U*: the mean over layers of the users' vectors. Each row below is one intent of one node."""
        users = torch.cat(self.users.chunk(INTENTS, 1))
        items = self.items.repeat(INTENTS, 1)
        logits, total = users.new_ones(len(edges.columns)), users
        for layer in range(1, self.options.layers + 1):
            keys = normalise(items).tanh()
            for second in (False, True):
                weights = logits.view(INTENTS, -1).softmax(0).flatten()
                of_user, of_item = (degree.clamp_min(1e-30).rsqrt() for degree in edges.degrees(weights))
                scale = take(of_user, edges.rows) * take(of_item, edges.columns)
                new_users = users + edges.sum(weights * scale, items)
                if not (second and layer == self.options.layers):
                    logits = logits + edges.dots(normalise(new_users), keys)
            if layer < self.options.layers:
                carried = take(weights, edges.transposed[1]) if self.options.permuted_weights else weights
                items = items + edges.sum_back(carried * scale, users)
            users, total = new_users, total + new_users
        return torch.cat(total.chunk(INTENTS), 1) / (self.options.layers + 1)

    def pool(self, graph: Bipartite) -> Tensor:
        """H: the bundle rows of the mean over layers of (I + G(Z))^l [E_b; E_i]."""
        sides: Sides = self.bundles, self.items.repeat(1, INTENTS)
        total: Tensor = self.bundles
        for _ in range(self.options.layers):
            to_bundles, to_items = graph(sides)
            sides = sides[0] + to_bundles, sides[1] + to_items
            total = total + sides[0]
        return total / (self.options.layers + 1)

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        item_level = self.route(graphs.intents), self.pool(graphs.bundle_item)
        users_b, bundles_b = graphs.user_bundle(item_level, rows)
        users_i, bundles_i = take_sides(item_level, rows)
        return (users_i, users_b), (self.tap("item_level_bundles", bundles_i, rows[1]), bundles_b)

    def loss(self, batch: Pairs) -> Tensor:
        return penalised_bpr(
            *self.encode(self.graphs, batch.rows), batch, self.options.penalty / self.options.batch_size
        )
