"""The one evaluator: exclude, rank every candidate, and measure."""

from bundlebench.evaluation.composing import distinct_sets
from bundlebench.evaluation.measures import measure, ndcg, recall, validate
from bundlebench.evaluation.ranking import largest, own_copy, rank, top_k

__all__ = ["distinct_sets", "largest", "measure", "ndcg", "own_copy", "rank", "recall", "top_k", "validate"]
