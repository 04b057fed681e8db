import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

import bundlebench
from bundlebench import registry
from bundlebench.testing import fitted, scores_of, toy_split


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
