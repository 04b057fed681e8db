"""The same queries on Youshu's size and on ten times that, after the model is ready."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from bundlebench import registry
from bundlebench.fitting.machine import keep_freed_memory
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.interfaces import Queries, binary_matrix, by_popularity, column_counts
from bundlebench.serving.ranker import Ranker
from bundlebench_plugins.baselines import ease
from tests.benchmarks.sizes import generated

QUERIES = 1024
SETTINGS = {"knn": [0.5, 2], "ease": [200]}
split_of = cache(generated)
pytestmark = pytest.mark.parametrize("size", ["youshu", "youshu-x10"])


def ranker_of(name, view):
    keep_freed_memory()
    method = ConfiguredMethod(configure(registry.find("backbone", name), "generated", view))
    return Ranker.from_state(method, view, {}, {"backbone/setting": np.array(SETTINGS[name], float)})


@pytest.mark.parametrize("name", SETTINGS)
def test_recommend(benchmark, monkeypatch, name, size):
    # The largest inverse takes minutes and 8 GB. A query's cost is in the bundles that lie beyond it.
    monkeypatch.setitem(ease.MOST_CANDIDATES, "recommendation", 5000)
    split = split_of(size)
    ranker, queries = ranker_of(name, split.train), split.test.queries[:QUERIES]
    benchmark.group = f"recommend with {name}"
    assert (benchmark.pedantic(ranker.top, (queries, 10, queries.known), rounds=2)[0] >= 0).all()


def test_promote(benchmark, size):
    view = replace(split_of(size).train, task="construction")
    ranker, items = ranker_of("knn", view), by_popularity(column_counts(view.bundle_item))
    slow, popular = items[view.items // 2 :][:QUERIES], items[-3 * view.items // 10 :]
    queries = Queries(slow, binary_matrix(np.arange(QUERIES), slow, (QUERIES, view.items)))
    benchmark.group = "promote"
    assert (benchmark.pedantic(ranker.top, (queries, 10, queries.known, popular), rounds=2)[0] >= 0).all()
