"""Ranking and measuring, against a plain sort and hand-worked cases."""

from math import log2

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array

from bundlebench import registry
from bundlebench.errors import BundleBenchError, NotFiniteError
from bundlebench.evaluation import measure, rank
from bundlebench.interfaces import Condition, Holdout, Queries, View
from bundlebench.interfaces.view import keep_columns


def matrix(rows, width):
    return csr_array(np.array([np.isin(np.arange(width), row) for row in rows], "f4"))


def queries(known, width):
    return Queries(np.arange(len(known)), matrix(known, width))


def measured(scores, known, targets, bundles=([],), feedback=([],)):
    width = len(scores[0])
    view = View(
        "construction",
        csr_array((len(feedback), len(bundles))),
        matrix(feedback, width),
        matrix(bundles, width),
    )
    holdout = Holdout(queries(known, width), matrix(targets, width))
    metrics = [metric() for metric in registry.plugins("metric").values()]
    return measure(lambda block: np.array(scores)[block.ids], Condition("all", view, holdout), metrics)


@settings(deadline=None, derandomize=True, max_examples=150)
@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([1, 5, 20, 21, 200, 1013]),
    levels=st.sampled_from([1, 3, 50, 10**6]),
    offset=st.sampled_from([0, -3e9]),
    block=st.sampled_from([1, 4, None]),
    kind=st.sampled_from([np.float64, np.int64, torch.tensor]),
)
def test_ranks_like_a_stable_sort_of_what_is_not_known(seed, width, levels, offset, block, kind):
    random = np.random.default_rng(seed)
    scores = random.integers(levels, size=(7, width)) + offset
    known = [np.flatnonzero(random.random(width) < share) for share in (0, 0.1, 0.1, 0.5, 0.9, 0.99, 1)]
    top, _ = rank(lambda part: kind(scores[part.ids]), queries(known, width), 20, block)
    for found, row, excluded in zip(top, scores, known, strict=True):
        shuffled = np.random.RandomState(0).permutation(width).tolist()
        expected = sorted((i for i in shuffled if i not in excluded), key=lambda i: -row[i])
        assert found.tolist() == (expected + [-1] * 20)[:20]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_is_never_ranked(bad):
    with pytest.raises(NotFiniteError):
        rank(lambda _: np.array([[0, bad, 1]]), queries([[]], 3), 2)


def test_scores_of_the_wrong_shape_are_refused():
    with pytest.raises(BundleBenchError, match=r"\(3,\), not \(1, 3\)"):
        rank(lambda _: np.zeros(3), queries([[]], 3), 2)


def test_neither_the_scorer_nor_the_evaluator_can_spoil_the_others_arrays():
    own, asked = torch.tensor([[3.0, 2, 1]]), queries([[0]], 3)

    def scorer(block):
        block.known.indices[:], block.ids[:] = 1, 7
        return own

    assert rank(scorer, asked, 2)[0].tolist() == [[1, 2]]
    assert (own.tolist(), asked.known.indices.tolist(), asked.ids.tolist()) == ([[3, 2, 1]], [0], [0])


def test_a_hand_worked_ranking():
    # Item 0 is known, so the list is 1, 2, 3, …: hits at ranks 2 and 5, and a third target at rank 50.
    values = measured([-np.arange(100.0)], [[0]], [[2, 5, 50]], bundles=[[2, 9]], feedback=[range(4, 74)])
    assert {name: values[name].item() for name in values if name.endswith("@20")} == pytest.approx(
        {
            "recall@20": 2 / 3,
            "ndcg@20": (1 / log2(3) + 1 / log2(6)) / (1 + 1 / log2(3) + 1 / log2(4)),
            "precision@20": 2 / 20,
            "hit-rate@20": 1,
            "mrr@20": 1 / 2,
            "coverage@20": 20 / 100,
            "tail-share@20": 3 / 20,
            "recall-seen@20": 1,
            "recall-unseen@20": 1 / 2,
        }
    )
    assert values["recall@80"] == 1


def test_equal_scores_give_chance_level():
    values = measured(np.zeros((100, 100)), [[]] * 100, [[item] for item in range(100)])
    assert values["recall@20"].mean() == pytest.approx(0.2)


def test_equal_scores_gain_nothing_from_the_order_of_ids():
    values = measured(np.zeros((100, 2000)), [[]] * 100, [[item] for item in range(100)])
    assert values["recall@80"].mean() < 0.1


def test_with_more_targets_than_k_the_ideal_list_has_k_entries():
    values = measured([-np.arange(50.0)], [[]], [range(25)])
    assert (values["ndcg@10"].item(), values["recall@10"].item()) == pytest.approx((1, 10 / 25))


def test_padding_is_never_a_hit():
    values = measured([[3.0, 2, 1]], [[1]], [[0]])
    assert (values["recall@80"], values["ndcg@80"], values["coverage@80"]) == (1, 1, 2 / 3)


def test_a_query_without_a_target_is_left_out():
    assert measured([[1.0, 0], [1, 0]], [[], []], [[], [1]])["mrr@10"].tolist() == [0.5]
    assert measured([[1.0, 0]], [[]], [[]]) == {}


@pytest.mark.parametrize("seed", range(3))
def test_keeping_columns_in_any_order_is_indexing(seed):
    matrix = random_array((9, 50), density=0.2, rng=seed, format="csr")
    columns = np.random.default_rng(seed).permutation(50)[: 25 * seed]
    np.testing.assert_array_equal(keep_columns(matrix, columns).toarray(), matrix.toarray()[:, columns])
