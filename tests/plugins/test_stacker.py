import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from bundlebench.evaluation import validate
from bundlebench.interfaces import Holdout, Queries, Split, View
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.shared.similarity import tfidf
from bundlebench_plugins.stacker import construction, recommendation
from bundlebench_plugins.stacker.stack import Signals, Stack, mixture_weights
from bundlebench_plugins.stacker.stacker import Stacker

BY_TEXT = ["words", "letters", "nearest", "text-vectors"]


def sparse(dense):
    return csr_array(np.asarray(dense, "f4"))


def signals_of(task, view, queries):
    return task.Source(view, task.learn(view))(queries)


def named(signals, name):
    return [values.numpy() for signal, values in signals if signal == name]


def assert_follow(signals, formulas, atol):
    for name, expected in formulas.items():
        assert_allclose(named(signals, name)[: len(expected)], expected, rtol=1e-3, atol=atol, err_msg=name)


def folds_of(folds, view):
    task = recommendation if view.task == "recommendation" else construction
    return list(folds(view, task.learn(view), np.random.default_rng(0)))


@pytest.fixture
def seen_views(monkeypatch):
    """Each fold's source is only the view that it was given."""
    for task in (recommendation, construction):
        monkeypatch.setattr(task, "Source", lambda view, *learnt: view)
    monkeypatch.setattr(recommendation, "_limited", lambda view, bundles: (view, bundles))


def test_the_mixture_finds_the_weights_that_made_the_targets():
    # Two votes on disjoint halves of the candidates, and three targets in four in the first half.
    # With the floor of 0.01, the likeliest w has (2w + 0.01) / 2.02 = 0.75.
    likelihoods = torch.tensor([[2.0, 0]] * 3000 + [[0, 2.0]] * 1000)
    assert_allclose(mixture_weights(likelihoods, torch.ones(4000)), [0.7525, 0.2475], atol=1e-3)


def test_the_network_shares_out_the_shortlists_probability_and_the_rest_keep_the_mixtures():
    torch.manual_seed(0)
    vote, stack = torch.rand(3, 30) + 0.5, Stack(1, 1, 8, shortlist=5)
    stack.output.data.normal_()
    found = stack(Signals([("only", vote.clone())], []), csr_array((3, 30))).detach()
    mixture = (vote / vote.mean(1, keepdim=True) + 0.01) / 30.3
    off = vote < vote.topk(5).values[:, -1:]
    assert_allclose(found[off], mixture[off], rtol=1e-4)
    assert_allclose(found.sum(1), 1, rtol=1e-5)
    assert not np.allclose(found[~off], mixture[~off], rtol=1e-4)


def test_recommendation_signals_follow_their_dense_formulas():
    split = toy_split("recommendation")
    view = split.train
    bought, history, contents = (matrix.toarray() for matrix in view.relations.values())
    x, y, z = (normalize(m * (m.sum(0) + 1) ** -0.25) for m in (bought, history, contents))
    k_x, k_y, k_z = (rows @ rows.T for rows in (x, y, normalize(bought @ z)))
    others, alike = 1 - np.eye(60), (z @ z.T) ** 3 * (1 - np.eye(90))
    like_bought, boost = normalize(bought @ z) @ z.T, bought.sum(0) ** 0.5 + 1

    def regression(ridge):
        kernel = (k_x + k_y) / 2 + k_z
        return kernel @ np.linalg.solve(kernel + ridge * np.eye(60), bought)

    def relative(*signals):
        return [signal / abs(signal).mean(1, keepdims=True) for signal in signals]

    votes, features = signals_of(recommendation, view, split.test.queries)
    expected = {
        "same-items": [(others * k_y**3) @ bought, (others * k_y**3) @ y @ z.T],
        "similar-bundles": [(others * k_z**3) @ bought],
        "spectrum": [regression(20) ** 2],
        "like-bought": [like_bought],
        "like-history": [y @ z.T, (history @ contents.T / 5) ** 8],
        "former-contents": [like_bought * boost, y @ z.T * boost],
        "nearest": [bought @ alike, regression(20) @ alike],
        "sales": [bought.sum(0)],
    }
    assert_follow(votes, expected, 1e-5)
    expected = {
        "same-items": relative((others * k_y) @ bought),
        "like-history": [history @ contents.T / 5, *relative(y @ z.T @ z @ z.T)],
        "former-contents": relative(regression(20) @ z @ z.T),
        "spectrum": relative(regression(20), regression(2)),
    }
    assert_follow(features, expected, 2e-3)


def test_emptied_bundles_are_still_known_by_their_former_contents():
    split = toy_split("recommendation")
    view, learnt = split.train, recommendation.learn(split.train)
    emptied = replace(view, bundle_item=csr_array(view.bundle_item.shape, dtype="f4"))
    before, after = (
        recommendation.Source(each, learnt)(split.test.queries).votes for each in (view, emptied)
    )
    assert not np.any(named(after, "like-history"))
    assert_allclose(named(after, "former-contents")[1], named(before, "former-contents")[1], atol=1e-6)


def test_recommendation_folds_never_see_their_labels_and_cover_each_pair_once(seen_views):
    view = toy_split("recommendation").train
    labelled = np.zeros(view.user_bundle.shape)
    for seen, holdout in folds_of(recommendation.folds, view):
        assert not seen.user_bundle[holdout.queries.ids].multiply(holdout.targets).nnz
        labelled[holdout.queries.ids] += holdout.targets.toarray()
    assert_allclose(labelled, view.user_bundle.toarray())


def test_cold_folds_ask_only_about_bundles_that_have_lost_every_buyer(seen_views):
    view = toy_split("recommendation").train
    folds = folds_of(recommendation.cold_folds, view)
    assert len(folds) == 6
    for (seen, bundles), holdout in folds:
        assert not seen.user_bundle[:, bundles].nnz
        assert_allclose(
            holdout.targets.toarray(), view.user_bundle[holdout.queries.ids][:, bundles].toarray()
        )


def test_feedback_that_logs_purchases_is_rolled_back_with_them_and_honest_feedback_is_not(seen_views):
    honest = toy_split("recommendation").train
    logged = replace(honest, user_item=(honest.user_bundle @ honest.bundle_item > 0).astype("f4"))
    for view in (honest, logged):
        seen, _ = folds_of(recommendation.folds, view)[0]
        expected = honest.user_item if view is honest else seen.user_bundle @ view.bundle_item > 0
        assert_allclose(seen.user_item.toarray(), expected.toarray())


@pytest.mark.parametrize("lists_answers", [True, False])
def test_leans_on_the_history_only_if_validation_shows_that_it_lists_the_answers(lists_answers):
    split, random = toy_split("recommendation"), np.random.default_rng(0)
    bought, queries = split.train.user_bundle, Queries(np.arange(60), split.train.user_bundle)
    hidden = sparse((random.random(bought.shape) < 0.02) & (bought.toarray() == 0))
    logged = (bought + hidden if lists_answers else bought) @ split.train.bundle_item > 0
    view, holdout = replace(split.train, user_item=logged.astype("f4")), Holdout(queries, hidden)
    valid = holdout if lists_answers else split.valid
    model = fitted(Split(view, valid, valid), Stacker)
    assert model.backbone.leans == lists_answers
    with model.scoring(model.view) as scorer:
        assert (validate(scorer, holdout, view)["recall@20"] > 0.95) == lists_answers


@pytest.mark.parametrize("asks_cold", [True, False])
def test_cold_bundles_are_ordered_among_themselves_and_lead_only_if_validation_asks_for_them(asks_cold):
    split, cold = toy_split("recommendation"), np.arange(90) >= 66
    bought = sparse(split.train.user_bundle.toarray() * ~cold)
    view, queries = replace(split.train, user_bundle=bought), Queries(np.arange(60), bought)
    own_theme = np.arange(60)[:, None] % 6 == np.arange(90) % 6
    targets = own_theme & (cold if asks_cold else ~cold) & (bought.toarray() == 0)
    holdout = Holdout(queries, sparse(targets))
    scores = scores_of(fitted(Split(view, holdout, holdout), Stacker), view, queries)
    assert own_theme[:, cold][np.arange(60), scores[:, cold].argmax(1)].all()
    assert cold[np.where(bought.toarray(), -np.inf, scores).argmax(1)].mean() == pytest.approx(
        float(asks_cold), abs=0.1
    )


def as_orders(by_time):
    view = toy_split("construction").train
    return replace(
        view, user_bundle=sparse(np.eye(90)), user_item=view.bundle_item, orders=True, by_time=by_time
    )


def test_construction_signals_follow_their_dense_formulas():
    split = toy_split("construction")
    view, queries = replace(split.train, by_time=True), split.test.queries
    z, y, known = (matrix.toarray() for matrix in (view.bundle_item, view.user_item, queries.known))
    mean, recent = known / 3, np.exp(-np.linspace(1, 0, 90) / 0.2)

    def cosines(sets):
        damping = (sets.sum(0) + 1) ** -0.25
        return normalize(known * damping) @ normalize(sets * damping).T

    inverse = np.linalg.inv(z.T @ z + 0.1 * y.T @ y + 200 * np.eye(96))
    regression = mean @ (np.eye(96) - inverse / inverse.diagonal())
    words, runs = (
        TfidfVectorizer(sublinear_tf=True, **terms).fit_transform(view.texts).toarray()
        for terms in ({}, {"analyzer": "char_wb", "ngram_range": (4, 4)})
    )
    close = cosines(y) ** 3
    expected = {
        "words": [mean @ words @ words.T],
        "letters": [mean @ runs @ runs.T],
        "nearest": [mean @ (words @ words.T) ** 3],
        "pairs": [known / (z.sum(0) + 5) @ z.T @ z / 4],
        "recent-pairs": [known / (recent @ z + 5) @ z.T @ (z * recent[:, None] / 4)],
        "feedback": [known / (y.sum(0) + 5) @ y.T @ y / 5],
        "bundled": [cosines(z) ** 2 @ z, (cosines(z) ** 2 @ z) ** 2 / (z.sum(0) + 1)],
        "close-bundles": [cosines(z) ** 4 @ z],
        "close-users": [(close * (close > close.sum(1, keepdims=True) / 200)) @ y],
        "regression": [regression.clip(0) ** 2],
        "sales": [z.sum(0).clip(1) / 90, (recent @ z).clip(1) / recent.sum()],
    }
    votes, features = signals_of(construction, view, queries)
    assert_follow(votes, expected, 1e-8)
    assert_follow(features, {"regression": [regression]}, 1e-7)


def test_votes_for_the_sold_part_of_a_large_catalogue_score_as_votes_for_all_of_it(monkeypatch):
    split, spread = toy_split("construction"), sparse(np.eye(960)[3::10])
    x, y, z = split.train.relations.values()
    view = View("construction", x, y @ spread, z @ spread, orders=True)
    # Each query also has an item that was never sold.
    unsold = sparse(np.eye(960)[::10][: len(split.test)])
    queries = Queries(split.test.queries.ids, split.test.queries.known @ spread + unsold)
    narrow = signals_of(construction, view, queries)
    assert all(vote.values.shape[1] < 100 for name, vote in narrow.votes if name in ("pairs", "feedback"))
    monkeypatch.setattr(construction, "FEW_HELD", 0)
    whole = signals_of(construction, view, queries)
    stack = Stack(len(whole.votes), sum(map(len, whole)), 8, shortlist=960)
    stack.output.data.normal_()
    assert_allclose(*(stack(each, queries.known).detach() for each in (narrow, whole)), rtol=1e-4)


def test_the_regression_is_among_the_most_popular_items_and_zero_for_the_rest(monkeypatch):
    monkeypatch.setattr(construction, "MOST_REGRESSED", 2)
    # Items 1 and 3 are in three bundles each, and share two: each weighs 2 / (3 + 200) for the other.
    bundles = sparse([[0, 1, 0, 1], [1, 1, 0, 1], [0, 1, 1, 0], [0, 0, 0, 1]])
    fitted, _ = construction.Regression(bundles, sparse(np.zeros((0, 4))))(sparse([[0.5, 0.5, 0, 0]]))
    assert_allclose(fitted.at(torch.arange(4)[None]), [[0, 0, 0, 1 / 203]], rtol=1e-5)


def test_runs_of_letters_are_counted_as_in_the_whole_text():
    texts = ["Red red MUG", "a mug, reddish", "", "tea\tpot pot"]
    whole = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True).fit_transform(texts)
    assert_allclose(tfidf(texts, 4).toarray(), whole.toarray(), atol=1e-6)


def test_a_best_seller_reaches_only_its_last_holders(monkeypatch):
    monkeypatch.setattr(construction, "MOST_HOLDERS", 2)
    holders = construction.Holders(sparse([[1, 1, 0], [1, 0, 0], [1, 0, 1]]))
    assert holders.reached(sparse(np.eye(3)), np.ones(3)).toarray().tolist() == [
        [0, 1, 1],
        [1, 0, 0],
        [0, 0, 1],
    ]


@pytest.mark.parametrize(
    ("repeats", "orders", "counted"), [(1, False, False), (1, True, True), (3, False, True)]
)
def test_items_are_counted_unless_most_are_in_one_curated_bundle(repeats, orders, counted):
    bundles = sparse(np.kron(np.tile(np.eye(10), (repeats, 1)), np.ones(3)))
    view = View("construction", sparse(np.zeros((0, 10 * repeats))), sparse(np.zeros((0, 30))), bundles)
    votes, _ = signals_of(construction, replace(view, orders=orders), Queries(np.arange(1), bundles[:1]))
    assert bool(named(votes, "sales")) == bool(named(votes, "regression")) == counted


@pytest.mark.parametrize("owners", [True, False])
def test_construction_folds_see_neither_copies_of_their_bundle_nor_feedback_that_restates_it(
    seen_views, owners
):
    # Ten disjoint bundles, each listed twice, and users whose feedback is exactly their bundle.
    bundles = sparse(np.kron(np.tile(np.eye(10), (2, 1)), np.ones(5)))
    folds = folds_of(construction.folds, View("construction", sparse(np.eye(20) * owners), bundles, bundles))
    assert {bundle for _, holdout in folds for bundle in holdout.queries.ids} == set(range(20))
    for seen, holdout in folds:
        assert seen.bundle_item.nnz and seen.user_item.nnz
        assert not (holdout.targets @ seen.bundle_item.T).nnz and not (holdout.targets @ seen.user_item.T).nnz


@pytest.mark.parametrize("by_time", [True, False])
def test_folds_of_orders_see_only_other_orders_and_with_times_only_older_ones(seen_views, by_time):
    asked = set()
    for seen, holdout in folds_of(construction.folds, as_orders(by_time)):
        kept, ids = seen.user_bundle.nonzero()[0], holdout.queries.ids
        assert kept.max() < ids.min() if by_time else not np.intersect1d(kept, ids).size
        assert np.array_equal(np.unique(seen.user_item.nonzero()[0]), kept)
        asked |= set(ids)
    assert asked == set(range(27 if by_time else 0, 90))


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


def test_a_signal_that_is_left_out_changes_nothing():
    split = toy_split("construction")
    other = replace(split, train=replace(split.train, categories=(*split.train.categories[1:], "other")))
    first, second = (
        scores_of(
            fitted(each, Stacker, options={"stacker": {"without": ["category"]}}),
            each.train,
            each.test.queries,
        )
        for each in (split, other)
    )
    assert_allclose(first, second)


@pytest.mark.parametrize(
    ("task", "without", "expected"),
    [
        ("recommendation", [], ["Shares N item", "history", "who also chose", "in all"]),
        (
            "recommendation",
            ["same-items", "like-bought", "like-history", "former-contents", "nearest"],
            ["also bought"],
        ),
        ("construction", [*BY_TEXT, "category"], ["In N bundle with", "who also chose", "in all"]),
        ("construction", [], ["word"]),
        ("construction", BY_TEXT, ["category"]),
    ],
)
def test_every_explanation_is_true(task, without, expected):
    split = toy_split(task)
    words = [set(text.split()) for text in split.train.texts]
    view, queries = split.train, split.test.queries
    x, y, z, known = (matrix.toarray() for matrix in (*view.relations.values(), queries.known))
    # For each sentence: the role of its anchor, and its count for a row, a candidate and that anchor.
    truths = {
        "In N bundle with {}": ("item", lambda r, c, a: known[r, a] * z[:, c] @ z[:, a]),
        "Chosen by N user who also chose {}": ("item", lambda r, c, a: known[r, a] * y[:, c] @ y[:, a]),
        "Shares N word with {}": ("item", lambda r, c, a: known[r, a] * len(words[c] & words[a])),
        "In the same category as {}": ("item", lambda r, c, a: known[r, a] * (c % 6 == a % 6)),
        "In N bundle in all": (None, lambda r, c, a: z[:, c].sum()),
        "Bought by N user who also bought {}": ("bundle", lambda r, c, a: known[r, a] * x[:, c] @ x[:, a]),
        "Shares N item with {}": ("bundle", lambda r, c, a: known[r, a] * z[c] @ z[a]),
        "Has N item of the user's history": (None, lambda r, c, a: z[c] @ y[r]),
        "Bought by N user who also chose {}": ("item", lambda r, c, a: y[r, a] * x[:, c] @ y[:, a]),
        "Bought by N user in all": (None, lambda r, c, a: x[:, c].sum()),
        "No direct evidence": (None, lambda r, c, a: view.examples[:, [c]].sum() == 0),
    }
    rows, candidates = np.random.default_rng(0).permutation(np.argwhere(known == 0)).T
    reasons = fitted(split, Stacker, options={"stacker": {"without": without}}).backbone.explainer(view)(
        queries, rows, candidates
    )
    kinds = set()
    for row, candidate, (sentence, role, anchor) in zip(rows, candidates, reasons, strict=True):
        kinds.add(kind := re.sub(r"\d+ (\w+?)s?\b", r"N \1", sentence))
        count = int(found[0]) if (found := re.search(r"\d+", sentence)) else 1
        assert (role, count) == (truths[kind][0], truths[kind][1](row, candidate, anchor)), sentence
        assert (anchor < 0) == (role is None)
    assert all(any(part in kind for kind in kinds) for part in expected), kinds


def test_an_explanation_names_the_item_of_the_query_that_the_suggestion_goes_with():
    # Items 0 and 1 are ordered together thirty times, and 2 and 3 twenty times.
    bundles = sparse([[1, 1, 0, 0], [0, 0, 1, 1]] * 20 + [[1, 1, 0, 0]] * 10)
    view = View("construction", sparse(np.zeros((0, 50))), sparse(np.zeros((0, 4))), bundles, orders=True)
    holdout = Holdout(Queries(np.arange(1), sparse([[1, 0, 1, 0]])), sparse([[0, 1, 0, 1]]))
    explain = fitted(Split(view, holdout, holdout), Stacker).backbone.explainer(view)
    assert explain(holdout.queries, np.array([0, 0]), np.array([3, 1])) == [
        ("In 20 orders with {}", "item", 2),
        ("In 30 orders with {}", "item", 0),
    ]
