from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from bundlebench.interfaces import Pairs, Range, Scorer, View, missing_dgl
from bundlebench.nn import Sides, TrainingOptions, bpr, dot_scorer, pair_scores, table, take_sides
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE, PairBackbone
lazy from bundlebench.interfaces import dgl


class LightGCNOptions(TrainingOptions):
    epochs: PositiveInt = 60
    learning_rate: PositiveFloat = 0.01
    validate_every: PositiveInt = 2
    patience: PositiveInt | None = 10
    layers: PositiveInt = 3
    penalty: NonNegativeFloat = 1e-3
    """On half the squared length of each pair's three rows of the tables."""


def convolve(graph: dgl.DGLGraph, vectors: Tensor) -> Tensor:
    """Each target's sum of its sources' vectors, each over the square roots of both degrees."""
    # Scaling the nodes spares a weight on each edge, which makes DGL's kernel ten times slower.
    with graph.local_scope():
        graph.srcdata["h"] = vectors * graph.out_degrees().clamp(min=1).rsqrt()[:, None]
        graph.update_all(dgl.function.copy_u("h", "m"), dgl.function.sum("m", "h"))
        summed: Tensor = graph.dstdata["h"] * graph.in_degrees().clamp(min=1).rsqrt()[:, None]
    return summed


def both_ways(view: View) -> tuple[dgl.DGLGraph, dgl.DGLGraph]:
    """The user-bundle graph with its edges towards the users, and towards the bundles."""
    to_bundles = view.graph["user_bundle"]
    return to_bundles.reverse(), to_bundles


@cited
class LightGCN(PairBackbone):
    """Linear graph convolution over users and bundles, which ignores the items."""

    # The feedback features' model has this name too. Its options differ, so no cached fit is shared.
    name, revision = "lightgcn", 1
    reads = ()
    options: LightGCNOptions
    presets = {"demo": DEMO}
    space = {**SPACE, "layers": [1, 2, 3, 4], "penalty": Range(1e-6, 1e-1, log=True)}

    def __init__(self, options: LightGCNOptions, view: View) -> None:
        super().__init__(options, view)
        self.users, self.bundles = table(view.users, options.width), table(view.bundles, options.width)
        self.graphs = both_ways(view)

    @classmethod
    def skip(cls, options: LightGCNOptions, view: View) -> str | None:
        return missing_dgl()

    def encode(self, to_users: dgl.DGLGraph, to_bundles: dgl.DGLGraph) -> Sides:
        """The mean of layers 0 to L."""
        # DGL's wheels on PyPI run on the CPU only.
        users, bundles = all_users, all_bundles = self.users.cpu(), self.bundles.cpu()
        for _ in range(self.options.layers):
            users, bundles = convolve(to_users, bundles), convolve(to_bundles, users)
            all_users, all_bundles = all_users + users, all_bundles + bundles
        count = self.options.layers + 1
        return all_users.to(self.device) / count, all_bundles.to(self.device) / count

    def loss(self, batch: Pairs) -> Tensor:
        scores = pair_scores(*take_sides(self.encode(*self.graphs), batch.rows), batch)
        users, bundles = take_sides((self.users, self.bundles), (batch.user, batch.bundle))
        squares = users.square().sum() + bundles.square().sum()
        return bpr(scores) + self.options.penalty * squares / (2 * len(batch.user))

    def scorer(self, view: View) -> Scorer:
        return dot_scorer(*self.encode(*both_ways(view)))
