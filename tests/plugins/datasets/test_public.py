import numpy as np
import pytest

from bundlebench import audit, describe_dataset, load
from bundlebench.data import at_hand

COUNTS = {
    "youshu": (8039, 32770, 4771, 176667, 138515, 49351),
    "mealrec-h": (1575, 7280, 3817, 11451, 151148, 46767),
    "mealrec-l": (1928, 10589, 3578, 10734, 181087, 11807),
    "bundlerec-clothing": (965, 4487, 1910, 6326, 4653, 1910),
    "bundlerec-electronic": (888, 3499, 1750, 6165, 4461, 1750),
    "bundlerec-food-published": (879, 3767, 1784, 6395, 4619, 1784),
    "youshu-cold": (8039, 32770, 4771, 176667, 138515, 49351),
    "mealrec-h-cold": (1575, 7280, 3817, 11451, 151148, 46767),
    "online-retail": (2099, 4021, 14275, 192541, 160031, 0),
    "instacart": (95567, 39123, 35642, 210501, 1174116, 0),
}
# Stored records rest on these. A change here needs a new revision of the dataset.
FROZEN = {
    "demo": ("ac59780c7defba43", "c2f3212d62e14f4e", "bbe86283c95a8a13"),
    "youshu": ("7345e259a2df7e6e", "8e88abf918d097d0", "6ac96079128ac656"),
    "mealrec-h": ("7b470d176b1abcd0", "a9a504108ffbeae5", "ac448673997d5df5"),
    "bundlerec-food": ("05133900d777cc23", "38653141d84b459b", "4a9b821e41c72e05"),
    "bundlerec-clothing": ("323ab464918902a9", "4ed2261e0c34625b", "68cd814b8d7c3ce1"),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(real_data, name):
    facts = describe_dataset(name, real_data)
    keys = ("users", "items", "bundles", "bundle_item", "user_item", "user_bundle")
    assert tuple(facts[key] for key in keys) == COUNTS[name]
    assert ("recommendation" in facts["tasks"]) != name.startswith(("bundlerec", "online", "instacart"))


@pytest.mark.parametrize("name", ["youshu-cold", "mealrec-h-cold"])
def test_no_bundle_of_a_cold_split_is_on_two_sides(real_data, name):
    (split,) = load(name, real_data).splits["recommendation"]
    sides = [
        set(pairs.indices) for pairs in (split.train.user_bundle, split.valid.targets, split.test.targets)
    ]
    assert sum(map(len, sides)) == len(set.union(*sides))
    assert [round(10 * len(side) / split.train.bundles) for side in sides] == [7, 1, 2]


@pytest.mark.parametrize("name", FROZEN)
def test_splits_do_not_drift(request, name):
    data = load(name, None if name == "demo" else request.getfixturevalue("real_data"))
    split = data.splits["construction"][0]
    assert (data.fingerprint, split.train.fingerprint, split.test.fingerprint) == FROZEN[name]


def test_published_forms_run_only_when_named(real_data):
    names = at_hand(real_data)
    assert "mealrec-h" in names and not any(name.endswith("-published") for name in names)


def test_youshu_recommendation_comes_through_unchanged(real_data):
    data = load("youshu", real_data)
    (split,) = data.splits["recommendation"]
    for matrix, file in (
        (split.train.user_item, "user_item"),
        (split.train.user_bundle, "user_bundle_train"),
    ):
        listed = np.loadtxt(real_data / "youshu" / f"{file}.txt", int)
        assert np.array_equal(np.transpose(matrix.nonzero()), np.unique(listed, axis=0))
    assert (split.valid.targets.nnz, split.test.targets.nnz) == (5189, 9746)
    assert list(data.notes) == ["construction"]


@pytest.mark.parametrize(("name", "low", "high"), [("mealrec-h-published", 0.95, 1), ("mealrec-h", 0, 0.55)])
def test_counting_owned_items_wins_only_on_mealrec_as_published(real_data, name, low, high):
    data = load(name, real_data)
    (split,) = data.splits["recommendation"]
    queries, targets = split.test.queries, split.test.targets.toarray()
    scores = (split.train.user_item[queries.ids] @ split.train.bundle_item.T - 9 * queries.known).toarray()
    hits = np.take_along_axis(targets, np.argsort(-scores, kind="stable")[:, :20], axis=1)
    assert low < np.mean(hits.sum(axis=1) / targets.sum(axis=1)) < high
    assert data.preset == "mealrec-h" and data.notes["recommendation"]


def test_food_has_the_same_honest_feedback_in_five_folds(real_data):
    data = load("bundlerec-food", real_data)
    first, *others = (fold.train for fold in data.splits["construction"])
    assert first.user_item.nnz == 182770 and [(v.user_item != first.user_item).nnz for v in others] == [0] * 4
    assert not any("&amp;" in title for title in data.titles)
    assert first.categories[list(data.items).index("35263")].split(" > ")[2] == "Coffee, Tea & Cocoa"
    report = audit("bundlerec-food", real_data)
    assert (report["leaks"], report["only_bundled_items"]) == (False, True)


def test_the_audit_counts_cold_cases(real_data):
    found = audit("mealrec-l", real_data)["tasks"]["recommendation"]
    assert (found["cold_users"], found["cold_bundles"], found["given_away"]) == (28, 140, 1)


def test_demo_has_long_tail_queries_and_no_leak():
    data = load("demo")
    assert data.synthetic and not data.notes and [len(splits) for splits in data.splits.values()] == [1, 1]
    (split,) = data.splits["construction"]
    ranked = np.argsort(split.train.user_item.sum(axis=0), kind="stable")
    whole = (split.test.queries.known + split.test.targets).toarray()
    assert np.sum(whole[:, ranked[:120]].any(axis=1) & whole[:, ranked[-120:]].any(axis=1)) >= 50
