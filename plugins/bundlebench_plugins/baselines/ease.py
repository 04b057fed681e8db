from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from bundlebench.interfaces import Options, Scorer, View
from bundlebench.nn import Sparse
from bundlebench_plugins.baselines.chosen import ChosenOnValidation
from bundlebench_plugins.option_types import Some

MOST_BYTES = 8e9


class EASEOptions(Options):
    penalties: Some[PositiveFloat] = (20, 200, 2000)
    """λ. Validation picks one."""


class EASE(ChosenOnValidation):
    """A ridge regression of each bundle on all the others, in closed form."""

    name, revision = "ease", 1
    paper = "Steck, Embarrassingly Shallow Autoencoders for Sparse Data, WWW 2019"
    tasks = ("recommendation",)
    options: EASEOptions

    def __init__(self, options: EASEOptions, view: View) -> None:
        super().__init__(options, view)
        self.interactions = view.user_bundle
        self.solved: dict[tuple[float, ...], Tensor] = {}

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        needed = 3 * 4 * view.bundles**2  # the Gram matrix, its factor and its inverse
        return f"it would need {needed / 1e9:.0f} GB, and the limit is 8" if needed > MOST_BYTES else None

    def settings(self, view: View) -> Sequence[tuple[float, ...]]:
        return [(penalty,) for penalty in self.options.penalties]

    def weights(self) -> Tensor:
        """B = I − P/diag(P), with P = (XᵀX + λI)⁻¹."""
        if self.setting not in self.solved:
            self.solved.clear()
            gram = torch.from_numpy((self.interactions.T @ self.interactions).toarray())
            gram.diagonal().add_(self.setting[0])
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).T
            self.solved[self.setting] = inverse.div_(-inverse.diagonal()).fill_diagonal_(0)
        return self.solved[self.setting]

    def scorer(self, view: View) -> Scorer:
        weights = self.weights()
        return lambda queries: Sparse(queries.known) @ weights
