"""The noisy views that MultiCBR and DCBR share."""

from typing import NamedTuple

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from bundlebench.interfaces import View
from bundlebench.nn import Bipartite, Rows, Sides, Sparse, TrainingOptions, noised
from bundlebench_plugins.recommendation.parts.base import GraphBackbone, relations

Three = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]


class ThreeViewOptions(TrainingOptions):
    noise: Three
    """ε of the user-bundle, user-item and bundle-item views."""
    user_bundle_layers: Three
    """The weights of layers 0, 1 and 2; likewise for the other views."""
    user_item_layers: Three
    bundle_item_layers: Three
    contrast_weight: NonNegativeFloat
    temperature: PositiveFloat


class Graphs(NamedTuple):
    user_bundle: Bipartite
    user_item: Bipartite
    bundle_item: Bipartite
    mean_of_bundles_items: Sparse
    mean_of_users_items: Sparse


class ThreeViews(GraphBackbone[Graphs]):
    options: ThreeViewOptions
    drops_last_batch = True

    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        return Graphs(
            Bipartite.symmetric(x), Bipartite.symmetric(y), Bipartite.symmetric(z), z.row_mean(), y.row_mean()
        )

    def noised(self, vectors: Tensor, size: float) -> Tensor:
        return noised(vectors, size * self.training)

    def propagate(self, graph: Bipartite, sides: Sides, rows: Rows, weights: Three, noise: float) -> Sides:
        """w₀F₀ + w₁n(F₁) + w₂n(F₂), where F_l is A F_{l−1} with noise."""
        return graph.propagate(sides, rows, weights if weights[2] else weights[:2], noise * self.training)

    def user_bundle_view(self, graphs: Graphs, rows: Rows) -> Sides:
        weights, noise = self.options.user_bundle_layers, self.options.noise[0]
        return self.propagate(graphs.user_bundle, (self.users, self.bundles), rows, weights, noise)

    def user_item_view(self, graphs: Graphs, rows: Rows) -> Sides:
        weights, noise = self.options.user_item_layers, self.options.noise
        mean, reached = graphs.mean_of_bundles_items.reach(rows[1])
        users, items = self.propagate(
            graphs.user_item, (self.users, self.items), (rows[0], reached), weights, noise[1]
        )
        return users, self.tap("item_level_bundles", self.noised(mean(items), noise[2]), rows[1])

    def bundle_item_view(self, graphs: Graphs, rows: Rows) -> Sides:
        weights, noise = self.options.bundle_item_layers, self.options.noise
        mean, reached = graphs.mean_of_users_items.reach(rows[0])
        sides = self.bundles, self.items
        bundles, items = self.propagate(graphs.bundle_item, sides, (rows[1], reached), weights, noise[2])
        return self.noised(mean(items), noise[1]), bundles
