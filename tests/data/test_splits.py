import numpy as np
import pandas as pd
import pytest

from bundlebench import audit, load
from bundlebench.data import at_hand, load_for_training
from bundlebench.interfaces import Dataset, Tables


def sets(matrix, names):
    return [frozenset(names[row.nonzero()[0]]) for row in matrix.toarray()]


def held_pairs(data, holdout):
    users = data.users[holdout.queries.ids]
    return {(u, b) for u, row in zip(users, sets(holdout.targets, data.bundles), strict=True) for b in row}


KITS = ("bundle,item", [(bundle, item) for bundle in range(10) for item in (bundle, bundle + 1)])


def test_given_splits_are_kept_and_a_pair_counts_once_in_its_earliest(folder):
    rows = [(u, b, "train") for u in "xy" for b in (0, 1)]
    rows += [("x", 2, "valid"), ("x", 3, "test"), ("x", 3, "test"), ("x", 0, "test"), ("z", 2, "test")]
    path = folder(bundle_item=KITS, user_bundle=("user,bundle,split", rows))
    data = load(path)
    (split,) = data.splits["recommendation"]
    assert held_pairs(data, split.valid) == {("x", "2")}
    assert held_pairs(data, split.test) == {("x", "3"), ("z", "2")}
    assert sets(split.test.queries.known, data.bundles) == [{"0", "1"}, set()]
    report = audit(path)
    assert (report["split_overlap"], report["repeated_rows"]["user_bundle"]) == (1, 2)
    assert [report["tasks"]["recommendation"][f"cold_{kind}"] for kind in ("users", "bundles")] == [1, 2]


def test_other_test_labels_leave_training_and_validation_alone(folder):
    train = [(user, bundle, "train") for user in range(5) for bundle in range(4)]
    first, second = (
        load(folder(bundle_item=KITS, user_bundle=("user,bundle,split", [*train, (0, tested, "test")])))
        for tested in (7, 8)
    )
    (one,), (other,) = first.splits["recommendation"], second.splits["recommendation"]
    assert (one.train.fingerprint, one.valid.fingerprint) == (
        other.train.fingerprint,
        other.valid.fingerprint,
    )
    assert (one.train.user_bundle.nnz, one.valid.targets.nnz) == (18, 2)


def test_the_newest_purchases_are_held_out(folder):
    rows = [(user, bundle, 100 - bundle) for user in "xy" for bundle in range(10)]
    data = load(folder(bundle_item=KITS, user_bundle=("user,bundle,timestamp", rows)))
    (split,) = data.splits["recommendation"]
    assert held_pairs(data, split.valid) == {("x", "2"), ("y", "2")}
    assert held_pairs(data, split.test) == {(user, bundle) for user in "xy" for bundle in "01"}


def test_orders_are_split_by_time_and_only_training_orders_are_feedback(folder):
    rows = [(day, item, "u", day) for day in range(10) for item in (f"a{day}", f"b{day}")]
    rows += [
        ("early", "lone", "u", 3),
        ("late", "future", "u", 9),
        ("again", "a0", "u", 9),
        ("again", "b0", "u", 9),
    ]
    data = load(folder(orders=("order,item,user,timestamp", rows)))
    assert list(data.splits) == ["construction"]
    (split,) = data.splits["construction"]
    assert [data.bundles[part.queries.ids].tolist() for part in (split.valid, split.test)] == [
        ["8"],
        ["9", "again"],
    ]
    assert sets(split.train.user_item, data.items) == [
        {"lone"} | {f"{x}{day}" for x in "ab" for day in range(8)}
    ]
    assert split.train.orders and split.train.by_time


def test_without_customers_each_training_order_is_a_user(folder):
    data = load(folder(orders=("order,item", KITS[1])))
    for split in data.splits["construction"]:
        feedback = {row for row in sets(split.train.user_item, data.items) if row}
        assert feedback == set(sets(split.train.bundle_item, data.items))


@pytest.mark.parametrize("seed", range(4))
def test_folds_keep_owners_and_copies_together_and_test_each_bundle_once(folder, seed):
    random = np.random.default_rng(seed)
    contents = [
        frozenset(map(str, random.choice(60, random.integers(1, 6), replace=False))) for _ in range(150)
    ]
    contents += contents[:10]
    owners = random.integers(90, size=len(contents))
    data = load(
        folder(
            bundle_item=("bundle,item", [(b, item) for b, items in enumerate(contents) for item in items]),
            user_bundle=("user,bundle", [(user, b) for b, user in enumerate(owners)]),
        )
    )
    assert list(data.splits) == ["construction"]
    folds = data.splits["construction"]
    assert len(folds) == 5 and len({fold.valid.fingerprint for fold in folds}) == 1
    cuttable = [b for b, items in enumerate(contents) if len(items) > 1]
    held = np.concatenate([folds[0].valid.queries.ids, *(fold.test.queries.ids for fold in folds)])
    assert sorted(held) == cuttable
    for fold in folds:
        valid, test = set(fold.valid.queries.ids), set(fold.test.queries.ids)
        train = [b for b in range(len(contents)) if b not in valid | test]
        assert sets(fold.train.bundle_item, data.items) == [contents[b] for b in train]
        assert sets(fold.train.user_bundle.T, data.users) == [{str(owners[b])} for b in train]
        for key in (owners, contents):
            sides = [{key[b] for b in side if b in cuttable} for side in (train, valid, test)]
            assert sum(map(len, sides)) == len(set().union(*sides))
        parts = (sets(part, data.items) for part in (fold.test.queries.known, fold.test.targets))
        for bundle, known, hidden in zip(fold.test.queries.ids, *parts, strict=True):
            assert known | hidden == contents[bundle] and not known & hidden
            assert len(hidden) == len(contents[bundle]) // 2


@pytest.mark.parametrize("count", range(3, 9))
def test_a_few_bundles_still_fill_every_side(folder, count):
    for split in load(folder(bundle_item=("bundle,item", KITS[1][: 2 * count]))).splits["construction"]:
        assert min(split.train.bundles, len(split.valid), len(split.test)) >= 1


class Chain(Dataset):
    name = "chain"

    def load(self, data_dir):
        bundles = np.repeat(np.arange(3000), 2)
        return Tables(pd.DataFrame({"bundle": bundles, "item": bundles + np.tile([0, 1], 3000)}))


def test_a_class_needs_no_package_and_many_bundles_get_one_split():
    data = load(Chain)
    (split,) = data.splits["construction"]
    assert (split.train.bundles, len(split.valid), len(split.test)) == (2100, 300, 600)
    assert load(data.selector).fingerprint == data.fingerprint


@pytest.mark.parametrize("fixture", ["shop", "order_shop"])
def test_a_final_model_is_chosen_on_a_fifth_and_fitted_on_every_purchase(fixture, request):
    path = request.getfixturevalue(fixture)
    data, lines = load_for_training(path), pd.read_csv(path / "orders.csv")
    for task, (split,) in data.splits.items():
        view = data.everything[task]
        users, items = view.user_item.nonzero()
        assert set(zip(data.users[users], data.items[items], strict=True)) == set(
            zip(lines.user, lines["item"], strict=True)
        )
        assert len(split.test) == 0 and view.bundles == len(data.bundles)
        if task == "recommendation":
            assert (split.train.user_bundle.nnz, split.valid.targets.nnz, view.user_bundle.nnz) == (
                315,
                79,
                394,
            )
        else:
            assert len(data.bundles) - split.train.bundles == len(split.valid) == round(len(data.bundles) / 5)


def test_only_demo_is_at_hand_in_an_empty_folder(tmp_path):
    assert at_hand(tmp_path) == ["demo"]
