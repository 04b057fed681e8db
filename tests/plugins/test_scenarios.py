import numpy as np
import pytest
from scipy.sparse import csr_array

from bundlebench import registry
from bundlebench.fitting.method import configure
from bundlebench.interfaces import Holdout, Queries, Split, View
from bundlebench.testing import toy_split
from bundlebench_plugins.scenarios.popularity import head_and_tail


def scenario(name, split, **options):
    plugin = registry.find("scenario", name)
    return plugin(configure(plugin, None, split.train, options).options)


def pairs(view):
    return set(zip(*view.bundle_item.nonzero(), strict=True))


def test_variability_tests_nested_tenths_around_the_training_half():
    split = toy_split("recommendation")
    variability = scenario("variability", split)
    found = [pairs(condition.view) for condition in variability.conditions(split)]
    assert [len(edges) for edges in found] == list(range(45, 451, 45))
    assert all(found[n] < found[n + 1] for n in range(9))
    assert (found[4], found[9]) == (pairs(variability.training_view(split.train)), pairs(split.train))


def test_replacement_swaps_k_tenths_of_the_same_training_half():
    split = toy_split("recommendation")
    trained, replacement = (
        pairs(scenario("variability", split).training_view(split.train)),
        scenario("replacement", split),
    )
    assert pairs(replacement.training_view(split.train)) == trained
    found = [pairs(condition.view) for condition in replacement.conditions(split)]
    assert [(len(edges - trained), len(trained - edges)) for edges in found] == [
        (45 * k, 45 * k) for k in range(1, 5)
    ]


def with_counts(counts):
    feedback = csr_array((np.arange(10)[:, None] < np.array(counts)).astype("f4"))
    return View("construction", csr_array((10, 1)), feedback, csr_array((1, len(counts))))


def test_no_count_is_both_popular_and_long_tail():
    head, tail = head_and_tail(with_counts([0] * 9 + [5]), 0.3)
    assert (np.flatnonzero(head).tolist(), tail.sum(), tail[9]) == ([9], 3, False)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("pop-to-lt", {}, {0: ([8, 9], [0]), 1: ([7], [1, 2])}),
        ("pop-to-lt", {"strict": True}, {1: ([7], [1, 2])}),
        ("lt-to-pop", {}, {0: ([0], [8, 9]), 1: ([1, 2], [7])}),
        ("pop-to-pop", {}, {0: (1, 1), 2: (2, 1)}),
        ("lt-to-lt", {}, {1: (1, 1)}),
    ],
)
def test_bundles_are_cut_again_by_popularity(name, options, expected):
    # Item n has n users, so 0-2 are the tail and 7-9 the head.
    known, targets = (
        csr_array(np.array([np.isin(range(10), row) for row in rows], "f4"))
        for rows in ([[0, 8], [1], [7, 8]], [[5, 9], [2, 7], [9]])
    )
    holdout = Holdout(Queries(np.arange(3), known), targets)
    split = Split(with_counts(range(10)), holdout, holdout)
    (condition,) = scenario(name, split, ratios=(0.3,), **options).conditions(split)
    sides = zip(
        condition.holdout.queries.known.tolil().rows, condition.holdout.targets.tolil().rows, strict=True
    )
    halved = name in ("pop-to-pop", "lt-to-lt")
    found = [tuple(map(len, pair)) if halved else pair for pair in sides]
    assert dict(zip(condition.holdout.queries.ids, found, strict=True)) == expected
