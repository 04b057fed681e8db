from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import hstack, random_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

import bundlebench
from bundlebench import load, registry
from bundlebench.evaluation import validate
from bundlebench.interfaces import View
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.baselines import ease
from bundlebench_plugins.shared.similarity import InnerProducts


def dense(task, name, **options):
    split = toy_split(task)
    model = fitted(split, registry.find("backbone", name), options={name: options})
    x, y, z = (matrix.toarray() for matrix in split.train.relations.values())
    return scores_of(model, split.train, split.test.queries), x, y, z, split.test.queries.known.toarray()


def test_ease_is_a_ridge_regression_of_each_bundle_on_the_others():
    scores, x, *_ = dense("recommendation", "ease", penalties=(7,))
    for bundle in (0, 41):
        others = np.delete(x, bundle, 1)
        weights = np.linalg.solve(others.T @ others + 7 * np.eye(89), others.T @ x[:, bundle])
        assert_allclose(scores[:, bundle], others @ weights, atol=1e-5)


def test_overlap():
    scores, _, y, z, _ = dense("recommendation", "overlap")
    assert_allclose(scores, y @ z.T / z.sum(1))


def test_overlap_takes_the_count_where_validation_prefers_it(real_data):
    (split,) = load("youshu-cold", real_data).splits["recommendation"]
    view, queries = split.train, split.test.queries[:50]
    scores = scores_of(fitted(split, registry.find("backbone", "overlap")), view, queries)
    assert_allclose(scores, (view.user_item[queries.ids] @ view.bundle_item.T).toarray())


def test_knn_of_users():
    scores, x, y, *_ = dense("recommendation", "knn", feedback_shares=(0.25,), powers=(3,))
    assert_allclose(scores, (0.75 * cosine_similarity(x) + 0.25 * cosine_similarity(y)) ** 3 @ x, atol=1e-5)


def test_knn_of_items():
    scores, _, y, z, known = dense("construction", "knn", feedback_shares=(0.25,))
    assert_allclose(
        scores, known @ (0.75 * cosine_similarity(z.T) + 0.25 * cosine_similarity(y.T)) / 3, atol=1e-5
    )


def test_tfidf():
    scores, *_, known = dense("construction", "tfidf")
    rows = TfidfVectorizer(sublinear_tf=True).fit_transform(toy_split("construction").train.texts)
    assert_allclose(scores, known @ cosine_similarity(rows) / 3, atol=1e-5)


def test_reference_values_on_youshu(real_data, tmp_path):
    frame = bundlebench.run(
        "youshu",
        ["popularity", "ease"],
        task="recommendation",
        options={"ease": {"penalties": [200]}},
        data_dir=real_data,
        out=tmp_path,
    )
    found = frame.set_index(["backbone", "metric"]).value
    expected = {"popularity": (0.2032, 0.1140), "ease": (0.2541, 0.1545)}
    for name, pair in expected.items():
        assert (found[name, "recall@20"], found[name, "ndcg@20"]) == pytest.approx(pair, abs=1e-4)


def test_pair_counts():
    scores, _, _, z, known = dense("construction", "pair-counts")
    assert_allclose(scores, known @ z.T @ z)


@pytest.mark.parametrize("most", [96, 40])
def test_ease_of_items_regresses_each_on_the_popular_others(monkeypatch, most):
    monkeypatch.setitem(ease.MOST_CANDIDATES, "construction", most)
    scores, _, y, z, known = dense("construction", "ease", penalties=(7,))
    x = np.vstack([z, 0.1**0.5 * y])
    gram, counts = x.T @ x, (x.astype("f4") ** 2).sum(0)
    popular = ease.EASE(ease.EASEOptions(), toy_split("construction").train).popular
    rare = np.setdiff1d(range(96), popular)
    assert len(popular) == most and counts[popular].min() >= counts[rare].max(initial=0) - 1e-5
    for item in range(96):
        others = popular[popular != item]
        weights = np.linalg.solve(gram[others][:, others] + 7 * np.eye(len(others)), gram[others, item])
        alone = known[:, rare] @ (gram[rare, item] / (counts[rare] + 7))
        assert_allclose(scores[:, item], known[:, others] @ weights + alone, atol=1e-5)


@pytest.mark.parametrize("most", [200, 40])
def test_items_that_never_sold_change_nothing_for_ease(monkeypatch, most):
    monkeypatch.setitem(ease.MOST_CANDIDATES, "construction", most)
    split = toy_split("construction")

    def scores(unsold):
        def widened(matrix, fill=0):
            return hstack([np.full((matrix.shape[0], unsold), fill, "f4"), matrix], "csr")

        y, z = split.train.user_item, split.train.bundle_item
        view = View("construction", split.train.user_bundle, widened(y), widened(z))
        model, queries = ease.EASE(ease.EASEOptions(), view), split.test.queries
        model.setting = (7,)
        return model.scorer(view)(replace(queries, known=widened(queries.known, 1)))

    assert_allclose(scores(30), np.pad(scores(0), [(0, 0), (30, 0)]), atol=1e-6)


@pytest.mark.parametrize(("rows", "density"), [(5, 0.5), (300, 0.5), (300, 0.005)])
def test_cosines_are_the_same_whichever_way_they_are_computed(rows, density):
    matrix, sets = (
        random_array(shape, density=d, rng=0, format="csr", dtype="f4")
        for shape, d in (((rows, 200), density), ((9, rows), 0.4))
    )
    assert_allclose(
        InnerProducts(matrix).summed(sets), sets.toarray() @ matrix.toarray() @ matrix.toarray().T, rtol=1e-4
    )


@pytest.mark.parametrize(
    "themes", ["绿茶 咖啡 面包 牛奶 蛋糕 果汁", "まっちゃ コーヒー パン 牛乳 ケーキ 果汁"]
)
def test_titles_without_spaces_work_as_well_as_with_them(themes):
    split, recalls = toy_split("construction"), []
    for space in (" ", ""):
        texts = tuple(space.join([chr(0x5000 + n) * 2, themes.split()[n % 6], "商品"]) for n in range(96))
        own = replace(split, train=replace(split.train, texts=texts))
        model = fitted(own, registry.find("backbone", "tfidf"))
        recalls.append(validate(model.backbone.scorer(own.train), split.test, own.train)["recall@20"])
    assert recalls == [1, 1]
