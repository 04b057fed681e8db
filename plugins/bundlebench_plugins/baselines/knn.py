from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy.sparse import hstack

from bundlebench.interfaces import Explainer, Options, Queries, Scorer, View, row_counts
from bundlebench.nn import Sparse
from bundlebench_plugins.baselines.validated import PickedOnValidation
from bundlebench_plugins.shared.evidence import StrongestEvidence
from bundlebench_plugins.shared.option_types import Share, Some
from bundlebench_plugins.shared.similarity import InnerProducts, unit_rows


class KNNOptions(Options):
    feedback_shares: Some[Share] = (0, 0.25, 0.5, 0.75)
    """The user-item cosine's share of the similarity. Validation picks one."""
    powers: Some[PositiveFloat] = (1, 2, 3)
    """For recommendation, what the similarity of users is raised to. Validation picks one."""


class KNN(PickedOnValidation):
    """Cosine neighbours over bundles and feedback: similar users' bundles, or the query's similar items."""

    name, revision = "knn", 2
    reads = ()
    scores_new = ("users",)
    options: KNNOptions

    def settings(self, view: View) -> Sequence[tuple[float, ...]]:
        shares = self.options.feedback_shares if view.user_item.nnz else (0,)
        return list(product(shares, self.options.powers if view.task == "recommendation" else (1,)))

    def scorer(self, view: View) -> Scorer:
        share, power = self.setting
        by_user = view.task == "recommendation"
        parts = (view.user_bundle, view.user_item) if by_user else (view.bundle_item.T, view.user_item.T)
        weighted = [
            weight**0.5 * unit_rows(part.tocsr())
            for weight, part in zip((1 - share, share), parts, strict=True)
            if weight
        ]
        profiles = hstack(weighted, format="csr")
        if not by_user:
            items = InnerProducts(profiles)
            return lambda queries: items.with_sets(queries.known)

        buyers = np.flatnonzero(row_counts(view.user_bundle))
        neighbours, bought = InnerProducts(profiles[buyers]), Sparse(view.user_bundle[buyers]).T

        def score(queries: Queries) -> torch.Tensor:
            # A user's own row adds only to the bundles that the evaluator excludes.
            similarity = torch.from_numpy(neighbours.with_vectors(profiles[queries.ids]))
            return (bought @ similarity.T.contiguous().pow_(power)).T

        return score

    def explainer(self, view: View) -> Explainer:
        return StrongestEvidence.among(view, "pairs", "feedback", "similar-bundles", "same-items")
