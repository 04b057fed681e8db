"""Methods without gradient training, which every board shows."""

from bundlebench.interfaces import Backbone, hookimpl
from bundlebench_plugins.baselines.ease import EASE
from bundlebench_plugins.baselines.knn import KNN
from bundlebench_plugins.baselines.overlap import Overlap
from bundlebench_plugins.baselines.pair_counts import PairCounts
from bundlebench_plugins.baselines.tfidf import TFIDF
from bundlebench_plugins.baselines.trivial import Popularity, Random


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [Random, Popularity, PairCounts, KNN, EASE, Overlap, TFIDF]
