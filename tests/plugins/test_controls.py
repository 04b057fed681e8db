from dataclasses import replace

import numpy as np
import pytest
import torch

import bundlebench
from bundlebench.evaluation import validate
from bundlebench.interfaces import Queries, View, binary_matrix, column_counts, keep_entries
from bundlebench.testing import fitted, scores_of
from bundlebench_plugins.baselines.ease import EASE
from bundlebench_plugins.baselines.overlap import Overlap
from bundlebench_plugins.baselines.trivial import Popularity
from bundlebench_plugins.enhancers.discount import Discount, DiscountOptions
from bundlebench_plugins.enhancers.remember import Remember


@pytest.fixture(scope="module")
def splits():
    return {task: its[0] for task, its in bundlebench.load("demo").splits.items()}


def test_remember_scores_a_bundle_with_its_former_items_and_its_new_ones(splits):
    split = splits["recommendation"]
    z = split.train.bundle_item
    before, after = (
        replace(split.train, bundle_item=keep_entries(z, np.arange(z.nnz) % 3 != gone)) for gone in (0, 1)
    )
    plain, remembering = (fitted(replace(split, train=before), Overlap, *stack) for stack in ((), [Remember]))
    queries = split.test.queries
    assert np.array_equal(scores_of(remembering, after, queries), scores_of(plain, split.train, queries))


def test_discount_subtracts_log_popularity_from_standard_scores(splits):
    split = splits["construction"]
    queries, known = split.test.queries, split.test.queries.known.toarray() > 0
    plain = np.ma.array(scores_of(fitted(split, EASE), split.train, queries), mask=known)
    expected = np.ma.arcsinh((plain - plain.mean(1)[:, None]) / plain.std(1)[:, None])
    expected -= 0.7 * np.log1p(np.maximum(column_counts(split.train.user_item), 1))
    found = scores_of(
        fitted(split, EASE, Discount, options={"discount": {"gamma": 0.7}}), split.train, queries
    )
    np.testing.assert_allclose(found[~known], expected.compressed(), atol=1e-4)


@pytest.mark.parametrize("orders", [False, True])
def test_discount_does_not_single_out_the_items_of_held_out_curated_bundles(orders):
    bundles = binary_matrix([0, 0, 1], [1, 2, 2], (2, 3))  # item 0 is only in a held-out bundle
    view = View("construction", binary_matrix([0, 1], [0, 1], (2, 2)), bundles, bundles, orders=orders)
    nothing = Queries(np.arange(1), binary_matrix([], [], (1, 3)))
    scores = Discount(DiscountOptions(gamma=1), view, {}).scores(torch.zeros(1, 3), nothing)
    np.testing.assert_allclose(scores[0], -np.log([1 if orders else 2, 2, 3]), rtol=1e-6)


@pytest.mark.parametrize(("task", "backbone"), [("construction", EASE), ("recommendation", Popularity)])
def test_discount_takes_the_largest_gamma_that_costs_two_percent(splits, task, backbone):
    split = splits[task]

    def recall(**options):
        model = fitted(split, backbone, Discount, options={"discount": options})
        with model.scoring(model.view) as scorer:
            return validate(scorer, split.valid, split.train)["recall@20"], float(
                model.enhancers["discount"].gamma
            )

    plain, _ = recall(gamma=0)
    for kept, (chosen, gamma) in ((0.98, recall()), (0.7, recall(cost=0.3))):
        assert gamma > 0 and chosen >= kept * plain > recall(gamma=gamma * 2 ** (1 / 8))[0]
