import numpy as np
import torch

from bundlebench.interfaces import Array, Backbone, Explainer, Queries, Scorer, View, column_counts
from bundlebench_plugins.shared.evidence import StrongestEvidence


class Random(Backbone):
    """Chance level."""

    name, revision = "random", 1
    reads = ()
    baseline = True

    def scorer(self, view: View) -> Scorer:
        seed, candidates = int(torch.randint(2**62, ())), view.examples.shape[1]

        def score(queries: Queries) -> Array:
            return np.stack(
                [np.random.default_rng([seed, query]).random(candidates, np.float32) for query in queries.ids]
            )

        return score


class Popularity(Backbone):
    """The same list for everyone: bundles by their training users, or items by their training bundles."""

    name, revision = "popularity", 1
    reads = ()
    baseline = deterministic = True

    def scorer(self, view: View) -> Scorer:
        counts = column_counts(view.examples).astype(np.float32)
        return lambda queries: np.broadcast_to(counts, (len(queries), len(counts)))

    def explainer(self, view: View) -> Explainer:
        return StrongestEvidence.among(view, "sales")
