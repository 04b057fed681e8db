from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from bundlebench.interfaces import Pairs, Scorer, View, dgl
from bundlebench.nn import NeuralBackbone, TrainingOptions, bpr, dot_scorer, pair_scores, table, take


class ExampleOptions(TrainingOptions):
    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 0.01


class Example(NeuralBackbone):
    """Matrix factorisation in which a bundle is its own vector plus the mean of its items."""

    name = "example"
    tasks = ("recommendation",)
    options: ExampleOptions

    def __init__(self, options: ExampleOptions, view: View) -> None:
        super().__init__(options, view)
        self.users = table(view.users, options.width)
        self.bundles = table(view.bundles, options.width)
        self.items = table(view.items, options.width)
        self.graph = view.graph

    @classmethod
    def taps(cls, options: ExampleOptions, view: View) -> dict[str, int]:
        return {"item_level_bundles": options.width}

    def encode(self, graph: dgl.DGLGraph, ids: Tensor | None = None) -> Tensor:
        item_to_bundle = dgl.reverse(graph["bundle_item"])
        # DGL's wheels on PyPI run on the CPU only.
        item_to_bundle.srcdata["h"] = self.items.cpu()
        item_to_bundle.update_all(dgl.function.copy_u("h", "m"), dgl.function.mean("m", "h"))
        means = item_to_bundle.dstdata["h"].to(self.device)
        from_items = self.tap("item_level_bundles", take(means, ids), ids)
        return take(self.bundles, ids) + from_items

    def loss(self, batch: Pairs) -> Tensor:
        bundles = self.encode(self.graph, batch.bundles.ids)
        return bpr(pair_scores(take(self.users, batch.users.ids), bundles, batch))

    def scorer(self, view: View) -> Scorer:
        # At test time a bundle may hold other items than in training.
        return dot_scorer(self.users, self.encode(view.graph))
