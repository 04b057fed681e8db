"""From ranked candidates to a value for each query."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from bundlebench.evaluation.ranking import rank
from bundlebench.interfaces import Array, Holdout, Metric, Ranking, Scorer, View, row_counts


def recall(ranking: Ranking) -> Array:
    """Hits over all targets."""
    return np.asarray(ranking.hits.sum(1) / row_counts(ranking.targets))


def ndcg(ranking: Ranking) -> Array:
    """Discounted hits over those of the best possible list of the same length."""
    k = ranking.hits.shape[1]
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = discounts.cumsum()[np.minimum(row_counts(ranking.targets), k) - 1]
    return np.asarray(np.einsum("qk,k->q", ranking.hits, discounts) / ideal)


def rank_holdout(scorer: Scorer, holdout: Holdout, view: View, k: int, floor: float = -np.inf) -> Ranking:
    """The ranking of a holdout in which every query has a target."""
    top, scores = rank(scorer, holdout.queries, k, among=holdout.candidates)
    top[scores <= floor] = -1
    rows = np.repeat(np.arange(len(top)), k)
    found = holdout.targets[rows, top.clip(0).ravel()].reshape(top.shape)
    return Ranking(top, (found > 0) & (top >= 0), holdout.targets, view)


def measure(
    scorer: Scorer, holdout: Holdout, view: View, metrics: Sequence[Metric], floor: float = -np.inf
) -> dict[str, Array]:
    """Every metric at each of its cut-offs, for each query of `holdout.answerable`.

    A candidate that scores no more than `floor` is not ranked.
    """
    holdout = holdout.answerable
    if not len(holdout):
        return {}
    ranking = rank_holdout(scorer, holdout, view, max(k for metric in metrics for k in metric.cutoffs), floor)
    values = {}
    for metric in metrics:
        targets = deepcopy(ranking.targets)
        for k in metric.cutoffs:
            cut = Ranking(ranking.top[:, :k].copy(), ranking.hits[:, :k].copy(), targets, view)
            values[f"{metric.name}@{k}"] = np.asarray(metric.measure(cut, k), float)
    return values


def validate(scorer: Scorer, holdout: Holdout, view: View) -> dict[str, float]:
    """The two means by which checkpoints and options are chosen."""
    ranking = rank_holdout(scorer, holdout.answerable, view, 20)
    return {"recall@20": float(recall(ranking).mean()), "ndcg@20": float(ndcg(ranking).mean())}
