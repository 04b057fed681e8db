"""From ranked candidates to a value for each query."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from bundlebench.evaluation.composing import compose
from bundlebench.evaluation.ranking import rank
from bundlebench.interfaces import (
    USUAL_METRICS,
    Array,
    Composer,
    Condition,
    Holdout,
    Metric,
    Ranking,
    Scorer,
    View,
    row_counts,
)


def recall(ranking: Ranking) -> Array:
    """Hits over all targets."""
    return np.asarray(ranking.hits.sum(1) / row_counts(ranking.targets))


def ndcg(ranking: Ranking) -> Array:
    """Discounted hits over those of the best possible list of the same length."""
    k = ranking.hits.shape[1]
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = discounts.cumsum()[np.minimum(row_counts(ranking.targets), k) - 1]
    return np.asarray(np.einsum("qk,k->q", ranking.hits, discounts) / ideal)


def _judged(top: Array, holdout: Holdout, view: View) -> Ranking:
    rows = np.repeat(np.arange(len(top)), top.shape[1])
    found = holdout.targets[rows, top.clip(0).ravel()].reshape(top.shape)
    return Ranking(top, (found > 0) & (top >= 0), holdout.targets, view)


def _ranked(scorer: Scorer, holdout: Holdout, view: View, k: int, floor: float = -np.inf) -> Ranking:
    top, scores = rank(scorer, holdout.queries, k, among=holdout.candidates)
    return _judged(np.where(scores > floor, top, -1), holdout, view)


def _values(ranking: Ranking, metrics: Sequence[Metric]) -> dict[str, Array]:
    values = {}
    for metric in metrics:
        targets = deepcopy(ranking.targets)
        for k in metric.cutoffs or [ranking.top.shape[1]]:
            cut = Ranking(ranking.top[:, :k].copy(), ranking.hits[:, :k].copy(), targets, ranking.view)
            name = f"{metric.name}@{k}" if metric.cutoffs else metric.name
            values[name] = np.asarray(metric.measure(cut, k), float)
    return values


def measure(
    scorer: Scorer,
    condition: Condition,
    metrics: Sequence[Metric],
    composer: Composer | None = None,
    floor: float = -np.inf,
) -> dict[str, Array]:
    """Every metric that suits the condition, at each cut-off, for each query that has a target.

    A candidate that scores no more than `floor` is not ranked.
    """
    holdout, view, ranks = condition.holdout.answerable, condition.view, condition.asks == "ranking"
    metrics = [metric for metric in metrics if bool(metric.cutoffs) == ranks]
    if not len(holdout):
        return {}
    if not ranks:
        return _values(_judged(compose(scorer, composer, condition), holdout, view), metrics)
    longest = max(k for metric in metrics for k in metric.cutoffs)
    return _values(_ranked(scorer, holdout, view, longest, floor), metrics)


def validate(scorer: Scorer, holdout: Holdout, view: View, also: Sequence[Metric] = ()) -> dict[str, float]:
    """The means by which checkpoints and options are chosen: the usual two, and any others."""
    longest = max([20, *(k for metric in also for k in metric.cutoffs)])
    ranking = _ranked(scorer, holdout.answerable, view, longest)
    usual = replace(ranking, top=ranking.top[:, :20], hits=ranking.hits[:, :20])
    values = dict(zip(USUAL_METRICS, (recall(usual), ndcg(usual)), strict=True)) | _values(ranking, also)
    return {name: float(np.nanmean(each)) for name, each in values.items()}
