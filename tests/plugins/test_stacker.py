from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from bundlebench.evaluation import validate
from bundlebench.interfaces import View
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.stacker import construction, orders, recommendation
from bundlebench_plugins.stacker.stacker import Stacker


def features(signals, name):
    return [values.T.numpy() for signal, values in signals.features if signal == name]


def test_recommendation_signals_follow_their_dense_formulas():
    split = toy_split("recommendation")
    view = split.train
    bought = view.user_bundle.toarray()
    x, y, z = (normalize(m.toarray() * (m.sum(0) + 1) ** -0.25) for m in view.relations.values())
    k_x, k_y, k_z = (rows @ rows.T for rows in (x, y, normalize(bought @ z)))
    kernel = (k_x + k_y) / 2 + k_z

    def regression(kernel, ridge):
        return kernel @ np.linalg.solve(kernel + ridge * np.eye(60), bought)

    expected = {
        "same-items": [k_y @ bought, k_y**3 @ bought],
        "similar-bundles": [k_z**3 @ bought],
        "like-bought": [bought @ z @ z.T],
        "like-history": [y @ z.T, y @ z.T @ z @ z.T],
        "former-contents": [y @ z.T, bought @ z @ z.T, regression(kernel, 20) @ z @ z.T],
        "spectrum": [regression(kernel, 20), regression(kernel, 2)],
    }
    signals = recommendation.Source(view, recommendation.learn(view))(split.test.queries)
    for name, formulas in expected.items():
        for found, formula in zip(features(signals, name), formulas, strict=False):
            unknown = formula * (1 - bought)
            assert_allclose(found, unknown / abs(unknown).mean(1, keepdims=True), atol=2e-3, err_msg=name)


def test_emptied_bundles_are_still_known_by_their_former_contents():
    split = toy_split("recommendation")
    view, learnt = split.train, recommendation.learn(split.train)
    emptied = replace(view, bundle_item=csr_array(view.bundle_item.shape, dtype="f4"))
    before, after = (recommendation.Source(each, learnt)(split.test.queries) for each in (view, emptied))
    assert not np.any(features(after, "like-history"))
    assert_allclose(features(after, "former-contents")[0], features(before, "like-history")[0], atol=1e-6)


@pytest.fixture
def seen_views(monkeypatch):
    """Each fold's source is only the view that it was given."""
    monkeypatch.setattr(recommendation, "Source", lambda view, learnt: SimpleNamespace(view=view))


def test_recommendation_training_lists_never_see_their_labels_and_cover_each_pair_once(seen_views):
    view = toy_split("recommendation").train
    labelled = np.zeros(view.user_bundle.shape)
    for source, holdout in recommendation.training_lists(view, {}, np.random.default_rng(0)):
        assert not source.view.user_bundle[holdout.queries.ids].multiply(holdout.targets).nnz
        labelled[holdout.queries.ids] += holdout.targets.toarray()
    assert_allclose(labelled, view.user_bundle.toarray())


def test_feedback_that_logs_purchases_is_rolled_back_with_them_and_honest_feedback_is_not(seen_views):
    honest = toy_split("recommendation").train
    logged = replace(honest, user_item=(honest.user_bundle @ honest.bundle_item > 0).astype("f4"))
    for view in (honest, logged):
        source, _ = next(recommendation.training_lists(view, {}, np.random.default_rng(0)))
        expected = honest.user_item if view is honest else source.view.user_bundle @ view.bundle_item > 0
        assert_allclose(source.view.user_item.toarray(), expected.toarray())


@pytest.mark.parametrize("owners", [True, False])
def test_construction_training_lists_see_neither_copies_of_their_bundle_nor_feedback_that_restates_it(owners):
    # Ten disjoint bundles, each listed twice, and users whose feedback is exactly their bundle.
    bundles = csr_array(np.kron(np.tile(np.eye(10), (2, 1)), np.ones(5)).astype("f4"))
    view = View("construction", csr_array(np.eye(20, dtype="f4") * owners), bundles, bundles)
    ((source, holdout),) = construction.training_lists(view, {}, np.random.default_rng(0))
    assert not source(holdout.queries).prior.any()
    assert construction.Source(view, {})(holdout.queries).prior.T[holdout.targets.toarray() > 0].all()


@pytest.mark.parametrize(
    "lacking", [{"texts": None}, {"features": {}}, {"user_item": csr_array((60, 96), dtype="f4")}]
)
@pytest.mark.parametrize("task", ["recommendation", "construction"])
def test_uses_whatever_the_dataset_has(task, lacking):
    split = toy_split(task)
    split = replace(split, train=replace(split.train, **lacking))
    model = fitted(split, Stacker)
    with model.scoring(model.view) as scorer:
        assert validate(scorer, split.test, split.train)["recall@20"] > 0.95


def test_candidates_off_the_shortlist_rank_below_it_in_the_priors_order():
    split = toy_split("recommendation")
    model, queries = fitted(split, Stacker, options={"stacker": {"shortlist": 5}}), split.test.queries
    unknown = torch.tensor(queries.known.toarray() == 0)
    prior = recommendation.Source(split.train, model.backbone.learnt)(queries).prior.T.where(
        unknown, -torch.inf
    )
    scores = torch.tensor(scores_of(model, split.train, queries)).where(unknown, -torch.inf)
    by_prior, by_score = prior.topk(8).indices, scores.topk(8).indices
    assert torch.equal(by_prior[:, :5].sort().values, by_score[:, :5].sort().values)
    assert torch.equal(by_prior[:, 5:], by_score[:, 5:])


def as_orders(by_time):
    view = toy_split("construction").train
    owners = csr_array(np.eye(90, dtype="f4"))
    return replace(view, user_bundle=owners, user_item=view.bundle_item, orders=True, by_time=by_time)


def test_the_signals_of_orders_follow_their_dense_formulas():
    view, queries = as_orders(True), toy_split("construction").test.queries
    z, mean = view.bundle_item.toarray(), queries.known.toarray() / 3
    recent = np.exp(-np.linspace(1, 0, 90) / 0.2)
    signals = orders.Source(view, {})(queries)
    assert_allclose(features(signals, "pairs")[0], 1000 * (mean / (z.sum(0) + 5)) @ z.T @ z, rtol=1e-4)
    weighted = (mean / (recent @ z + 5)) @ z.T @ (z * recent[:, None] / 4)
    assert_allclose(features(signals, "recent-pairs")[0], 1000 * weighted, rtol=1e-4)
    assert_allclose(features(signals, "sales")[0][0], 10_000 * z.mean(0), rtol=1e-4)


@pytest.mark.parametrize("by_time", [True, False])
def test_training_lists_on_orders_see_only_other_orders_and_with_times_only_older_ones(monkeypatch, by_time):
    monkeypatch.setattr(orders, "Source", lambda view, learnt: view)
    asked = set()
    for seen, holdout in orders.training_lists(as_orders(by_time), {}, np.random.default_rng(0)):
        kept, ids = seen.user_bundle.nonzero()[0], holdout.queries.ids
        assert kept.max() < ids.min() if by_time else not np.intersect1d(kept, ids).size
        assert np.array_equal(np.unique(seen.user_item.nonzero()[0]), kept)
        asked |= set(ids)
    assert asked == set(range(27 if by_time else 0, 90))
