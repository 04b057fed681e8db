from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from bundlebench.interfaces import Pairs, Range
from bundlebench.nn import ALL, Rows, bpr, pair_scores
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE, Vectors
from bundlebench_plugins.recommendation.parts.contrasts import self_contrast
from bundlebench_plugins.recommendation.parts.three_views import Graphs, Three, ThreeViewOptions, ThreeViews


class MultiCBROptions(ThreeViewOptions):
    weight_decay: NonNegativeFloat = 1e-5
    noise: Three = (0.2, 0.1, 0.1)
    view_weights: Three = (0.35, 0.15, 0.5)
    """μ of the user-bundle, user-item and bundle-item views."""
    user_bundle_layers: Three = (0.7, 0.2, 0.1)
    user_item_layers: Three = (0.6, 0.2, 0.2)
    bundle_item_layers: Three = (0.6, 0.1, 0.3)
    contrast_weight: NonNegativeFloat = 0.04
    temperature: PositiveFloat = 0.23


@cited
class MultiCBR(ThreeViews):
    """Three noisy views, fused first and then spread apart by a contrastive loss."""

    name, revision = "multicbr", 1
    reads = ()
    options: MultiCBROptions
    presets = {"demo": DEMO}
    space = {**SPACE, "contrast_weight": Range(0.01, 1, log=True), "temperature": Range(0.1, 0.5)}

    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        views = (
            self.user_bundle_view(graphs, rows),
            self.user_item_view(graphs, rows),
            self.bundle_item_view(graphs, rows),
        )
        mu = self.options.view_weights
        users, bundles = (
            (mu[0] * ub).add(ui, alpha=mu[1]).add(bi, alpha=mu[2]) for ub, ui, bi in zip(*views, strict=True)
        )
        return [users], [bundles]

    def loss(self, batch: Pairs) -> Tensor:
        (users,), (bundles,) = self.encode(self.graphs, batch.rows)
        contrast = self_contrast(users, bundles, batch, self.options.temperature)
        return bpr(pair_scores(users, bundles, batch)) + self.options.contrast_weight * contrast / 2
