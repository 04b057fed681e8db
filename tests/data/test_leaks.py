import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from bundlebench import audit, load
from bundlebench.cli import app
from bundlebench.data.audit import _tied_tail


class Themed:
    """A shop whose honest feedback agrees strongly with what its users buy: half of their one theme."""

    def __init__(self, seed, users=200):
        random = np.random.default_rng(seed)

        def pick(theme, width, count):
            return (width * theme + random.choice(width, count, replace=False)).tolist()

        self.contents = {bundle: pick(bundle // 20, 16, random.integers(2, 6)) for bundle in range(120)}
        self.bought = [(user, bundle) for user in range(users) for bundle in pick(user % 6, 20, 4)]
        self.honest = [(user, item) for user in range(users) for item in pick(user % 6, 16, 8)]

    def logged(self, purchases):
        return [(user, item) for user, bundle in purchases for item in self.contents[bundle]]

    def tables(self, feedback):
        return {
            "bundle_item": (
                "bundle,item",
                [(b, item) for b, items in self.contents.items() for item in items],
            ),
            "user_bundle": ("user,bundle", self.bought),
            "user_item": ("user,item", feedback),
        }


def pairs(matrix, left, right):
    rows, columns = matrix.nonzero()
    return set(zip(map(int, left[rows]), map(int, right[columns]), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_honest_feedback_is_left_alone(folder, seed):
    shop = Themed(seed)
    data = load(folder(**shop.tables(shop.honest)))
    assert not data.notes
    for splits in data.splits.values():
        assert pairs(splits[0].train.user_item, data.users, data.items) == set(shop.honest)


@pytest.mark.parametrize(("users", "step"), [(12, 1), (200, 1), (200, 3)])
def test_logged_purchases_are_replaced_by_what_training_implies(folder, users, step):
    shop = Themed(0, users)
    unbundled = [(0, 1000), (1, 1001)]
    data = load(folder(**shop.tables(shop.honest + shop.logged(shop.bought[::step]) + unbundled)))
    view = data.splits["recommendation"][0].train
    implied = shop.logged(pairs(view.user_bundle, data.users, data.bundles))
    bundled = {item for items in shop.contents.values() for item in items}
    kept = {pair for pair in shop.honest + unbundled if pair[1] not in bundled}
    assert pairs(view.user_item, data.users, data.items) == set(implied) | kept
    assert data.notes["recommendation"][0].startswith("Sealed")


def test_a_leak_of_the_test_pairs_alone_is_found_and_sealed_data_passes(folder):
    shop = Themed(1)
    sides = {side: shop.bought[start::4] for start, side in enumerate(["valid", "test"])}
    sides["train"] = shop.bought[2::4] + shop.bought[3::4]
    given = ("user,bundle,split", [(*pair, side) for side, part in sides.items() for pair in part])
    for logged, leaks in ((sides["train"] + sides["test"], True), (sides["train"], False)):
        tables = {**shop.tables(shop.logged(logged)), "user_bundle": given}
        assert audit(folder(**tables))["tasks"]["recommendation"]["leaks"] is leaks


def test_construction_drops_only_what_restates_held_out_bundles(folder):
    shop = Themed(2)
    feedback = set(shop.honest + shop.logged(shop.bought))
    data = load(folder(**shop.tables(feedback)))
    for fold in data.splits["construction"]:
        held = {*fold.valid.queries.ids, *fold.test.queries.ids}
        restating = set(shop.logged(pair for pair in shop.bought if pair[1] in held))
        restating -= set(shop.logged(pair for pair in shop.bought if pair[1] not in held))
        assert pairs(fold.train.user_item, data.users, data.items) == feedback - restating


@pytest.mark.parametrize(("size", "authors"), [(2, 200), (8, 50)])
def test_unnamed_authors_are_found(folder, size, authors):
    members = [(bundle, size * bundle + item) for bundle in range(200) for item in range(size)]
    honest = [(1000 + item % 50, item) for _, item in members[::size]]
    feedback = members[: size * authors] + honest
    data = load(folder(bundle_item=("bundle,item", members), user_item=("user,item", feedback)))
    fold = data.splits["construction"][0]
    held = {*fold.valid.queries.ids, *fold.test.queries.ids}
    assert pairs(fold.train.user_item, data.users, data.items) == {p for p in feedback if p[0] not in held}


def test_ties_decide_the_part_of_the_tail_that_equals_an_item_outside_it():
    assert _tied_tail(np.array([0, 1, 1, 1, 2, 3, 4, 5, 6, 7])) == pytest.approx(2 / 3)
    assert _tied_tail(np.arange(10)) == 0


def test_the_commands_report_the_leak(shop):
    def output(*arguments):
        return CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False).stdout

    report = json.loads(output("audit", shop, "--json"))
    assert report["leaks"] is report["sealed"] is True
    assert json.loads(output("audit", "demo", "--json"))["leaks"] is False
    assert "the data leaks for recommendation and construction" in output("audit", shop)
    assert "Every item is in some bundle" not in output("audit", shop)
    shown = output("show", shop)
    assert load(shop).fingerprint in shown and "276 / 39 / 79" in shown and "Sealed" in shown


def test_feedback_from_after_the_training_period_never_trains(cases):
    future, past = (load(cases / f"{when}-orders").splits["recommendation"][0] for when in ("future", "past"))
    assert future.train.fingerprint == past.train.fingerprint
    assert future.test.fingerprint == past.test.fingerprint


def kit_shop(seed, size, logged, kit_times, order_times):
    """Customers buy kits at random, so nothing but a leak can tell which. Orders log a part of each."""
    random = np.random.default_rng(seed)
    kits = [random.choice(400, size, replace=False) for _ in range(150)]
    bought = pd.DataFrame({"user": random.integers(120, size=700), "bundle": random.integers(150, size=700)})
    bought["timestamp"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(700), "h")
    lines = [
        (n, u, item, t) for n, (u, kit, t) in enumerate(bought.to_numpy()) for item in kits[kit][:logged]
    ]
    orders = pd.DataFrame(lines, columns=["order", "user", "item", "timestamp"])
    if order_times == "dates":
        orders["timestamp"] = orders["timestamp"].dt.date
    return {
        "bundle_item": pd.DataFrame(
            [(n, i) for n, kit in enumerate(kits) for i in kit], columns=["bundle", "item"]
        ),
        "user_bundle": bought if kit_times else bought.drop(columns="timestamp"),
        "orders": orders if order_times else orders.drop(columns="timestamp"),
    }


@pytest.mark.parametrize(("size", "logged"), [(3, 2), (4, 2), (4, 1), (4, 4)])
@pytest.mark.parametrize(
    "times", [(False, False), (True, False), (False, True), (True, True), (True, "dates")]
)
def test_a_log_of_some_of_a_kits_items_gives_no_held_out_purchase_away(size, logged, times):
    frames = kit_shop(size, size, logged, *times)
    assert audit(frames)["tasks"]["recommendation"]["leaks"]
    data = load(frames)
    view = data.splits["recommendation"][0].train
    assert not (view.user_item != (view.user_bundle @ view.bundle_item > 0)).nnz
    for fold in data.splits["construction"]:
        assert not (fold.train.user_item != (fold.train.user_bundle @ fold.train.bundle_item > 0)).nnz


def test_dated_feedback_is_kept_up_to_the_end_of_training_and_undated_feedback_is_still_sealed():
    frames = kit_shop(0, 4, 4, True, True)
    frames["user_item"] = frames["orders"][["user", "item"]]
    items = frames["bundle_item"]["item"].unique()[:2]
    alone = [
        (1000 + n, 500, items[n], pd.Timestamp(day)) for n, day in enumerate(["2024-01-02", "2024-06-01"])
    ]
    frames["orders"] = pd.concat([frames["orders"], pd.DataFrame(alone, columns=frames["orders"].columns)])
    data = load(frames)
    view = data.splits["recommendation"][0].train
    assert pairs(view.user_item > view.user_bundle @ view.bundle_item, data.users, data.items) == {
        (500, items[0])
    }
