"""The item view and the bundle view that CrossCBR and CoHeat share."""

from typing import NamedTuple

import numpy as np

from bundlebench.interfaces import View
from bundlebench.nn import ALL, Bipartite, Rows, Sparse
from bundlebench_plugins.recommendation.parts.base import Vectors, relations
from bundlebench_plugins.recommendation.parts.edge_dropout import DropsEdges


class Graphs(NamedTuple):
    user_bundle: Bipartite
    user_item: Bipartite
    mean_of_items: Sparse


class TwoViews(DropsEdges[Graphs]):
    def build_graphs(self, view: View) -> Graphs:
        x, y, z = relations(view)
        return Graphs(Bipartite.symmetric(x), Bipartite.symmetric(y), z.row_mean())

    def thinned_graphs(self, generator: np.random.Generator) -> Graphs:
        (x, y, z), options = self.training_relations, self.options
        return Graphs(
            Bipartite.thinned(x, options.drop_user_bundle, generator),
            Bipartite.thinned(y, options.drop_user_item, generator),
            z.thinned(options.drop_bundle_item, generator).row_mean(),
        )

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        users, bundles = rows
        mean_of_items, items = graphs.mean_of_items.reach(bundles, limit=0.5)
        users_i, items_i = self.propagate(graphs.user_item, (self.users, self.items), (users, items))
        users_b, bundles_b = self.propagate(graphs.user_bundle, (self.users, self.bundles), rows)
        bundles_i = self.tap("item_level_bundles", mean_of_items(items_i), bundles)
        return (users_i, users_b), (bundles_i, bundles_b)
