from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy.sparse import diags_array, vstack
from torch import Tensor

from bundlebench.interfaces import Explainer, Options, Queries, Scorer, View
from bundlebench.nn import Sparse
from bundlebench_plugins.baselines.validated import PickedOnValidation
from bundlebench_plugins.papers import cited
from bundlebench_plugins.shared.evidence import StrongestEvidence
from bundlebench_plugins.shared.option_types import Some
from bundlebench_plugins.shared.similarity import inner_products

MOST_CANDIDATES = {"recommendation": 25_800, "construction": 5_000}
"""The inverse takes cubic time, and 8 GB at the first of these."""
MOST_KEPT = 5_000
"""Up to so many candidates, XᵀX and every penalty's inverse are small enough to keep."""
FEEDBACK_WEIGHT = 0.1


class EASEOptions(Options):
    penalties: Some[PositiveFloat] = (20, 200, 2000)
    """λ. Validation picks one."""


@cited
class EASE(PickedOnValidation):
    """A ridge regression of each bundle, or each item, on all the others, in closed form."""

    name, revision = "ease", 1
    reads = ()
    scores_new = ("users",)
    options: EASEOptions

    def __init__(self, options: EASEOptions, view: View) -> None:
        super().__init__(options, view)
        self.x = view.user_bundle
        if view.task == "construction":  # so that XᵀX = ZᵀZ + 0.1·YᵀY
            self.x = vstack([view.bundle_item, FEEDBACK_WEIGHT**0.5 * view.user_item], "csr", np.float32)
        self.counts = self.x.power(2).sum(0)
        # A candidate that never occurs gets 0, and adds nothing to another's score.
        ranked = np.argsort(-self.counts, kind="stable")[: max(np.count_nonzero(self.counts), 1)]
        self.popular, self.rare = map(np.sort, np.split(ranked, [MOST_CANDIDATES[view.task]]))
        self.solved: dict[tuple[float, ...], Tensor] = {}

    def settings(self, view: View) -> Sequence[tuple[float, ...]]:
        return [(penalty,) for penalty in self.options.penalties]

    def _gram(self) -> Tensor:
        x = self.x[:, self.popular]
        return torch.from_numpy((x.T @ x).toarray())

    @cached_property
    def _kept_gram(self) -> Tensor:
        return self._gram()

    def inverse(self) -> Tensor:
        """P = (XᵀX + λI)⁻¹, among the popular candidates."""
        if self.setting not in self.solved:
            if len(self.popular) > MOST_KEPT:
                self.solved.clear()
                gram = self._gram()
            else:
                gram = self._kept_gram.clone()
            gram.diagonal().add_(self.setting[0])
            self.solved[self.setting] = torch.cholesky_inverse(torch.linalg.cholesky(gram)).T
        return self.solved[self.setting]

    def scorer(self, view: View) -> Scorer:
        inverse, popular, rare = self.inverse(), self.popular, self.rare
        of_popular, of_rare = Sparse(self.x[:, popular]), Sparse(self.x[:, rare]).T
        of_all, shrinking = Sparse(self.x).T, diags_array(1 / (self.counts[rare] + self.setting[0]))

        def score(queries: Queries) -> Tensor:
            known = queries.known[:, popular]
            solution = Sparse(known) @ inverse
            fitted = torch.from_numpy(known.toarray()) - solution / inverse.diagonal()  # B = I − P/diag(P)
            if len(popular) == self.x.shape[1]:
                return fitted
            # As an input, a rare candidate is taken by itself. It is regressed on the popular ones alone.
            scores = inner_products(of_all, queries.known[:, rare] @ shrinking @ of_rare.matrix).T
            scores.index_add_(1, torch.from_numpy(rare), (of_rare @ (of_popular @ solution.T)).T)
            return scores.index_add_(1, torch.from_numpy(popular), fitted)

        return score

    def explainer(self, view: View) -> Explainer:
        return StrongestEvidence.among(view, "regression", "feedback", "spectrum")
