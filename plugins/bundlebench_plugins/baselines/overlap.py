from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bundlebench.interfaces import Array, Explainer, Scorer, View, row_counts
from bundlebench_plugins.baselines.validated import PickedOnValidation
from bundlebench_plugins.shared.evidence import StrongestEvidence
from bundlebench_plugins.shared.similarity import InnerProducts


class Overlap(PickedOnValidation):
    """A bundle's items that are in the user's history, as a share or a count. It exposes leaks."""

    name, revision = "overlap", 2
    reads = ()
    tasks = ("recommendation",)
    scores_new = ("users", "bundles")

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return None if view.user_item.nnz else "it needs user-item feedback"

    def settings(self, view: View) -> Sequence[tuple[float, ...]]:
        """The power of a bundle's size that the count is divided by."""
        return [(1,), (0,)]

    def load_state(self, state: Mapping[str, Array]) -> None:
        super().load_state({"setting": np.ones(1), **state})  # models that hold no setting took the share

    def scorer(self, view: View) -> Scorer:
        bundles = InnerProducts(view.bundle_item)
        sizes = np.maximum(row_counts(view.bundle_item), 1, dtype=np.float32) ** self.setting[0]
        # Dividing whole counts keeps equal shares exactly tied.
        return lambda queries: bundles.with_vectors(view.user_item[queries.ids]) / sizes

    def explainer(self, view: View) -> Explainer:
        return StrongestEvidence.among(view, "like-history")
