"""The one evaluator: exclude, rank every candidate, and measure."""

from bundlebench.evaluation.measures import measure, ndcg, rank_holdout, recall, validate
from bundlebench.evaluation.ranking import own_copy, rank, top_k

__all__ = ["measure", "ndcg", "own_copy", "rank", "rank_holdout", "recall", "top_k", "validate"]
