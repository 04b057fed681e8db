import json

import numpy as np
import pytest
from typer.testing import CliRunner

from bundlebench import audit, load
from bundlebench.cli import app
from bundlebench.data.auditing import _tied_tail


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
