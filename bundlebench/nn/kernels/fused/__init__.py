"""Chains of operators as single passes over memory, compiled by numba for training on a CPU.

Each has a plain torch formula beside its caller in `bundlebench.nn`, which runs everywhere else.
"""

from bundlebench.nn.kernels.fused.attention import Attend
from bundlebench.nn.kernels.fused.draws import random_words
from bundlebench.nn.kernels.fused.edge_scores import AdditiveScores
from bundlebench.nn.kernels.fused.gaussian import GaussianSums
from bundlebench.nn.kernels.fused.graphs import Hop, Product, Propagate
from bundlebench.nn.kernels.fused.pairs import PairDots
from bundlebench.nn.kernels.fused.rowwise import Join, Normalise
from bundlebench.nn.kernels.fused.softmax import Partition

__all__ = [
    "AdditiveScores",
    "Attend",
    "GaussianSums",
    "Hop",
    "Join",
    "Normalise",
    "PairDots",
    "Partition",
    "Product",
    "Propagate",
    "random_words",
]
