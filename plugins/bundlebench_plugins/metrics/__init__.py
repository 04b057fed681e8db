"""Metrics of rankings and of whole sets, for both tasks."""

import math
from dataclasses import replace

import numpy as np

from bundlebench.evaluation import ndcg, recall
from bundlebench.interfaces import (
    Array,
    Metric,
    Ranking,
    by_popularity,
    column_counts,
    hookimpl,
    keep_entries,
    row_counts,
)
from bundlebench_plugins.shared.popularity import popularity


class Recall(Metric):
    """The share of a query's targets that are in the top K."""

    name, revision = "recall", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        return recall(ranking)


class NDCG(Metric):
    """Hits discounted by the logarithm of their rank, over those of the ideal list."""

    name, revision = "ndcg", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        return ndcg(ranking)


class Precision(Metric):
    """The share of the K places that hold a target."""

    name, revision = "precision", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        return np.asarray(ranking.hits.sum(1) / k)


class HitRate(Metric):
    """Whether any target is in the top K."""

    name, revision = "hit-rate", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        return np.asarray(ranking.hits.any(1))


class MRR(Metric):
    """One over the rank of the first hit, or 0 without one in the top K."""

    name, revision = "mrr", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        return np.asarray(ranking.hits.any(1) / (ranking.hits.argmax(1) + 1))


class Coverage(Metric):
    """The share of the candidates that are in some query's top K."""

    name, revision = "coverage", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        shown = np.count_nonzero(np.bincount(ranking.top.ravel() + 1)[1:])
        return np.full(len(ranking.top), shown / ranking.targets.shape[1])


class TailShare(Metric):
    """The share of the top K that is among the 30% least popular candidates, or tied with them.

    Popularity is a bundle's training users, or an item's users. Without feedback, it is an item's bundles.
    """

    name, revision = "tail-share", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        counts = popularity(ranking.view)
        tail = counts <= counts[by_popularity(counts)[math.ceil(0.3 * len(counts)) - 1]]
        # The appended entry answers for the padding, −1. 0/0 leaves out a query with an empty ranking.
        with np.errstate(invalid="ignore"):
            return np.asarray(np.append(tail, False)[ranking.top].sum(1) / (ranking.top >= 0).sum(1))


class RecallSeen(Metric):
    """Recall of the targets that are in a training bundle."""

    name, revision = "recall-seen", 1
    tasks, cutoffs = ("construction",), (20,)
    seen = True

    def measure(self, ranking: Ranking, k: int) -> Array:
        counted = (column_counts(ranking.view.bundle_item) > 0) == self.seen
        targets = keep_entries(ranking.targets, counted[ranking.targets.indices])
        with np.errstate(invalid="ignore"):  # 0/0 leaves out a query that has no such target
            return recall(replace(ranking, hits=ranking.hits & counted[ranking.top], targets=targets))


class RecallUnseen(RecallSeen):
    """Recall of the targets that are in no training bundle."""

    name, revision = "recall-unseen", 1
    seen = False


class F1(Metric):
    """Of a whole set: twice its hits, over its size plus the number of targets."""

    name, revision = "f1", 1
    cutoffs = ()

    def measure(self, ranking: Ranking, k: int) -> Array:
        return np.asarray(2 * ranking.hits.sum(1) / ((ranking.top >= 0).sum(1) + row_counts(ranking.targets)))


class Jaccard(F1):
    """Of a whole set: its hits, over all that are in it or among the targets."""

    name, revision = "jaccard", 1

    def measure(self, ranking: Ranking, k: int) -> Array:
        f1 = super().measure(ranking, k)
        return np.asarray(f1 / (2 - f1))


@hookimpl
def bundlebench_metrics() -> list[type[Metric]]:
    return [Recall, NDCG, Precision, HitRate, MRR, Coverage, TailShare, RecallSeen, RecallUnseen, F1, Jaccard]
