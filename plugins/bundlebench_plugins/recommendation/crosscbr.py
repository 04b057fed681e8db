from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from bundlebench.interfaces import Pairs, Range, View
from bundlebench.nn import (
    ALL,
    Bipartite,
    Rows,
    Sparse,
    Step,
    TrainingOptions,
    bpr,
    info_nce,
    layer_sum,
    pair_scores,
    take,
)
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE, GraphBackbone, Vectors, relations
from bundlebench_plugins.shared.option_types import DropRate


class CrossCBROptions(TrainingOptions):
    weight_decay: NonNegativeFloat = 1e-4
    layers: PositiveInt = 1
    drop_user_item: DropRate = 0.2
    drop_user_bundle: DropRate = 0.2
    drop_bundle_item: DropRate = 0.2
    contrast_weight: NonNegativeFloat = 0.04
    temperature: PositiveFloat = 0.25


class Graphs(NamedTuple):
    user_bundle: Bipartite
    user_item: Bipartite
    mean_of_items: Sparse


@cited
class CrossCBR(GraphBackbone[Graphs]):
    """An item view and a bundle view, each a LightGCN, aligned by a contrastive loss."""

    name, revision = "crosscbr", 1
    reads = ()
    options: CrossCBROptions
    drops_last_batch = True
    presets = {"demo": DEMO}
    space = {
        **SPACE,
        "weight_decay": Range(1e-6, 1e-3, log=True),
        "layers": [1, 2, 3],
        "contrast_weight": Range(0.01, 1, log=True),
        "temperature": Range(0.1, 0.5),
    }

    def __init__(self, options: CrossCBROptions, view: View) -> None:
        super().__init__(options, view)
        self.dropped_with: int | None = None
        self.register_buffer("dropout_seed", torch.randint(2**62, ()))

    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        return Graphs(Bipartite.symmetric(x), Bipartite.symmetric(y), z.row_mean())

    def before_step(self, step: Step) -> None:
        """Edges are dropped anew just before each epoch's last batch."""
        seed, options = self.get_buffer("dropout_seed"), self.options
        if step.last:
            seed.random_(2**62)
        if (step.first or step.last) and self.dropped_with != int(seed):
            self.dropped_with = int(seed)
            generator = np.random.default_rng(self.dropped_with)
            x, y, z = relations(self.training_view)
            self.graphs = Graphs(
                Bipartite.thinned(x, options.drop_user_bundle, generator),
                Bipartite.thinned(y, options.drop_user_item, generator),
                z.thinned(options.drop_bundle_item, generator).row_mean(),
            )

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        users, bundles = rows
        mean_of_items, items = graphs.mean_of_items.reach(bundles, limit=0.5)
        depth = self.options.layers
        users_i, items_i = map(
            layer_sum, graphs.user_item.layers((self.users, self.items), depth, (users, items))
        )
        users_b, bundles_b = map(
            layer_sum, graphs.user_bundle.layers((self.users, self.bundles), depth, rows)
        )
        bundles_i = self.tap("item_level_bundles", mean_of_items(items_i), bundles)
        return (users_i, users_b), (bundles_i, bundles_b)

    def loss(self, batch: Pairs) -> Tensor:
        (users_i, users_b), (bundles_i, bundles_b) = self.encode(self.graphs, batch.rows)
        scores = pair_scores(users_i, bundles_i, batch) + pair_scores(users_b, bundles_b, batch)
        positives, tau = batch.positives, self.options.temperature
        contrast = info_nce(users_i, users_b, tau, batch.users.counts) + info_nce(
            take(bundles_i, positives.ids), take(bundles_b, positives.ids), tau, positives.counts
        )
        return bpr(scores) + self.options.contrast_weight * contrast / 2
