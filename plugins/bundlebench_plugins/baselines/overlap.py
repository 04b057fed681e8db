from typing import Any

import numpy as np

from bundlebench.interfaces import Backbone, Scorer, View, row_counts
from bundlebench_plugins.shared.similarity import Cosine


class Overlap(Backbone):
    """The share of a bundle's items that are in the user's history. It exposes feedback that leaks."""

    name, revision = "overlap", 1
    reads = ()
    tasks = ("recommendation",)
    baseline = deterministic = True
    scores_new = ("users", "bundles")

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return None if view.user_item.nnz else "it needs user-item feedback"

    def scorer(self, view: View) -> Scorer:
        bundles, sizes = (
            Cosine(view.bundle_item),
            np.maximum(row_counts(view.bundle_item), 1, dtype=np.float32),
        )
        # Dividing whole counts keeps equal shares exactly tied.
        return lambda queries: bundles.with_vectors(view.user_item[queries.ids]) / sizes
