from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from scipy.sparse import block_array
from torch import Tensor

from bundlebench.interfaces import Pairs, Range, View
from bundlebench.nn import ALL, Bipartite, Rows, Sides, Sparse, bpr, pair_scores
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE, Vectors, relations
from bundlebench_plugins.recommendation.parts.contrasts import cross_contrast, self_contrast
from bundlebench_plugins.recommendation.parts.edge_dropout import DropsEdges, EdgeDropoutOptions
from bundlebench_plugins.recommendation.parts.item_graphs import ItemAttention, ItemGraph, sharing
from bundlebench_plugins.shared.option_types import DropRate, Share


class BunCaOptions(EdgeDropoutOptions):
    validate_every: PositiveInt = 1
    drop_user_item: DropRate = 0.2
    """Of the edges that the user-item graph propagates over, and the bundle-item graph too."""
    drop_bundle_item: DropRate = 0.2
    """Of the items in a bundle's mean, and in a user's too."""
    shared_users: PositiveInt = 4
    """t_Y: two items with so many users in common attend to each other."""
    shared_bundles: PositiveInt = 4
    """t_Z: likewise, in the bundle-item view."""
    heads: PositiveInt = 2
    attention_weight: NonNegativeFloat = 1
    """ν, of the mean of an item's vector and its attention's output."""
    residual_weight: NonNegativeFloat = 0
    """σ, of the item's vector alone."""
    peer_threshold: NonNegativeInt = 10_000
    """h: two users who share more bundles are joined, as are two bundles that share more users."""
    bundle_item_share: Share = 0.9
    """μ, the bundle-item view's share of the item level. The user-item view has the rest."""
    bundle_level_weight: NonNegativeFloat = 1
    """κ."""
    contrast_weight: NonNegativeFloat = 0.04
    between_levels: NonNegativeFloat = 0.5
    """k₁, of the contrast between the item level and the bundle level."""
    within_sum: NonNegativeFloat = 0
    """k₂, of the contrast of their sum with itself."""
    temperature: PositiveFloat = 0.25


class WithPeers(Bipartite):
    """A graph that has edges within its sides too, so each side hears from all the nodes."""

    @classmethod
    def of(cls, square: Sparse, left: int) -> WithPeers:
        scaled = square.symmetric().matrix
        return cls(Sparse(scaled[:left]), Sparse(scaled[left:]))

    def __call__(self, sides: Sides, rows: Rows = ALL) -> Sides:
        nodes = torch.cat(sides)
        return self.to_left.at(rows[0], nodes), self.to_right.at(rows[1], nodes)


class Overlaps(NamedTuple):
    """The graphs that rest on counts of co-occurrence, and so are slow to build."""

    items_by_users: ItemGraph
    items_by_bundles: ItemGraph
    users_and_bundles: Sparse
    """[[XXᵀ > h, X], [Xᵀ, XᵀX > h]]."""


class Graphs(NamedTuple):
    overlaps: Overlaps
    user_bundle: Bipartite
    user_item: Bipartite
    bundle_item: Bipartite
    mean_of_bundles_items: Sparse
    mean_of_users_items: Sparse


@cited
class BunCa(DropsEdges[Graphs]):
    """CrossCBR with a bundle-item view, and attention among items that often occur together."""

    name, revision = "bunca", 1
    reads = ()
    options: BunCaOptions
    presets = {"demo": {**DEMO, "shared_users": 2, "shared_bundles": 2}}
    space = {
        **SPACE,
        "shared_users": Range(2, 16),
        "shared_bundles": Range(2, 16),
        "bundle_item_share": Range(0.1, 0.9),
        "contrast_weight": Range(0.01, 1, log=True),
        "temperature": Range(0.1, 0.5),
    }

    def __init__(self, options: BunCaOptions, view: View) -> None:
        super().__init__(options, view)
        self.by_users = ItemAttention(options.width, options.heads)
        self.by_bundles = ItemAttention(options.width, options.heads)
        self.register_buffer("lasting_seed", torch.randint(2**62, ()))

    def count_overlaps(self, view: View) -> Overlaps:
        (x, y, z), options = relations(view), self.options
        users, bundles = (sharing(side.matrix, options.peer_threshold + 1) for side in (x, x.T))
        return Overlaps(
            ItemGraph.of(y.T.matrix, options.shared_users, self.device),
            ItemGraph.of(z.T.matrix, options.shared_bundles, self.device),
            Sparse(block_array([[users, x.matrix], [x.T.matrix, bundles]], format="csr")),
        )

    @cached_property
    def training_overlaps(self) -> Overlaps:
        return self.count_overlaps(self.training_view)

    def build_graphs(self, view: View) -> Graphs:
        unchanged = view.fingerprint == self.training_view.fingerprint
        overlaps = self.training_overlaps if unchanged else self.count_overlaps(view)
        _, y, z = relations(view)
        return Graphs(
            overlaps,
            WithPeers.of(overlaps.users_and_bundles, view.users),
            Bipartite.symmetric(y),
            Bipartite.symmetric(z),
            z.row_mean(),
            y.row_mean(),
        )

    def thinned_graphs(self, generator: np.random.Generator) -> Graphs:
        overlaps, (_, y, z), options = self.training_overlaps, self.training_relations, self.options
        kept = overlaps.users_and_bundles.thinned(options.drop_user_bundle, generator)
        # The released code never redraws the items of a user's mean.
        lasting = np.random.default_rng(int(self.get_buffer("lasting_seed")))
        return Graphs(
            overlaps,
            WithPeers.of(kept, len(self.users)),
            Bipartite.thinned(y, options.drop_user_item, generator),
            Bipartite.thinned(z, options.drop_user_item, generator),
            z.thinned(options.drop_bundle_item, generator).row_mean(),
            y.thinned(options.drop_bundle_item, lasting).row_mean(),
        )

    def enhanced_items(self, attention: ItemAttention, graph: ItemGraph) -> Tensor:
        """ν · ½(E + Att(E)) + σE."""
        half = self.options.attention_weight / 2
        enhanced: Tensor = attention(graph, self.items, half + self.options.residual_weight, half)
        return enhanced

    def user_item_view(self, graphs: Graphs, rows: Rows) -> Sides:
        sides = self.users, self.enhanced_items(self.by_users, graphs.overlaps.items_by_users)
        mean, reached = graphs.mean_of_bundles_items.reach(rows[1], limit=0.5)
        users, items = self.propagate(graphs.user_item, sides, (rows[0], reached))
        return users, self.tap("item_level_bundles", mean(items), rows[1])

    def bundle_item_view(self, graphs: Graphs, rows: Rows) -> Sides:
        sides = self.bundles, self.enhanced_items(self.by_bundles, graphs.overlaps.items_by_bundles)
        mean, reached = graphs.mean_of_users_items.reach(rows[0], limit=0.5)
        bundles, items = self.propagate(graphs.bundle_item, sides, (rows[1], reached))
        return mean(items), bundles

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        mu, kappa = self.options.bundle_item_share, self.options.bundle_level_weight
        users_y, bundles_y = self.user_item_view(graphs, rows)
        users_z, bundles_z = self.bundle_item_view(graphs, rows)
        users_b, bundles_b = self.propagate(graphs.user_bundle, (self.users, self.bundles), rows)
        users_i, bundles_i = users_y.lerp(users_z, mu), bundles_y.lerp(bundles_z, mu)
        return (users_i, kappa * users_b), (bundles_i, kappa * bundles_b)

    def loss(self, batch: Pairs) -> Tensor:
        (users_i, users_b), (bundles_i, bundles_b) = users, bundles = self.encode(self.graphs, batch.rows)
        scores = pair_scores(users_i, bundles_i, batch) + pair_scores(users_b, bundles_b, batch)
        options, tau = self.options, self.options.temperature
        contrast = options.between_levels * cross_contrast(users, bundles, batch, tau)
        if options.within_sum:
            sums = users_i + users_b, bundles_i + bundles_b
            contrast += options.within_sum * self_contrast(*sums, batch, tau)
        return bpr(scores) + options.contrast_weight * contrast
