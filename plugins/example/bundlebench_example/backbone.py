from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from bundlebench.interfaces import Pairs, Scorer, View
from bundlebench.nn import NeuralBackbone, Sparse, TrainingOptions, bpr, dot_scorer, pair_scores, table, take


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
        self.contents = Sparse(view.bundle_item).row_mean()

    @classmethod
    def taps(cls, options: ExampleOptions, view: View) -> dict[str, int]:
        return {"item_level_bundles": options.width}

    def encode(self, contents: Sparse, ids: Tensor | None = None) -> Tensor:
        from_items = self.tap("item_level_bundles", contents.at(ids, self.items), ids)
        return take(self.bundles, ids) + from_items

    def loss(self, batch: Pairs) -> Tensor:
        bundles = self.encode(self.contents, batch.bundles.ids)
        return bpr(pair_scores(take(self.users, batch.users.ids), bundles, batch))

    def scorer(self, view: View) -> Scorer:
        # At test time a bundle may hold other items than in training.
        return dot_scorer(self.users, self.encode(Sparse(view.bundle_item).row_mean()))
