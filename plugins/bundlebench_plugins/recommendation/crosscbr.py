from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from bundlebench.interfaces import Pairs, Range
from bundlebench.nn import bpr, pair_scores
from bundlebench_plugins.papers import cited
from bundlebench_plugins.recommendation.parts.base import DEMO, SPACE
from bundlebench_plugins.recommendation.parts.contrasts import cross_contrast
from bundlebench_plugins.recommendation.parts.edge_dropout import EdgeDropoutOptions
from bundlebench_plugins.recommendation.parts.two_views import TwoViews


class CrossCBROptions(EdgeDropoutOptions):
    contrast_weight: NonNegativeFloat = 0.04
    temperature: PositiveFloat = 0.25


@cited
class CrossCBR(TwoViews):
    """An item view and a bundle view, each a LightGCN, aligned by a contrastive loss."""

    name, revision = "crosscbr", 1
    reads = ()
    options: CrossCBROptions
    presets = {"demo": DEMO}
    space = {
        **SPACE,
        "weight_decay": Range(1e-6, 1e-3, log=True),
        "layers": [1, 2, 3],
        "contrast_weight": Range(0.01, 1, log=True),
        "temperature": Range(0.1, 0.5),
    }

    def loss(self, batch: Pairs) -> Tensor:
        (users_i, users_b), (bundles_i, bundles_b) = users, bundles = self.encode(self.graphs, batch.rows)
        scores = pair_scores(users_i, bundles_i, batch) + pair_scores(users_b, bundles_b, batch)
        contrast = cross_contrast(users, bundles, batch, self.options.temperature)
        return bpr(scores) + self.options.contrast_weight * contrast / 2
