import io

import pandas as pd
import pytest

import bundlebench
from bundlebench import UsageError
from bundlebench_plugins.baselines.knn import KNN
from tests.running.stand_ins import SHOP, command

ITEMS = pd.read_csv(SHOP / "items.csv")["item"].tolist()


@pytest.fixture
def model(tmp_path):
    return bundlebench.train(SHOP, "knn", task="construction", baselines=False, save=tmp_path / "model")


def sets(frame):
    return [frozenset(items) for _, items in frame.groupby("bundle")["item"]]


def test_a_bundle_is_its_listed_item_completed_again_and_again(model):
    bundle = [ITEMS[7]]
    for _ in range(3):
        bundle.append(model.complete(bundle, 1)["item"][0])
    found = model.compose(bundle[:1], 4)
    assert list(found) == ["bundle", "rank", "item", "title"]
    assert (found["item"].tolist(), found["rank"].tolist()) == (bundle, [1, 2, 3, 4])


@pytest.mark.parametrize("size", [2, 3, 5])
def test_every_listed_item_gets_a_whole_bundle_and_none_is_built_twice(model, size):
    found = model.compose(ITEMS, size)
    assert found.query("rank == 1")["item"].tolist() == ITEMS
    assert len(set(sets(found))) == len(ITEMS) and set(map(len, sets(found))) == {size}


def test_only_and_exclude_hold_and_an_item_with_no_new_bundle_is_named(model):
    found = model.compose(ITEMS[:4], 3, only=ITEMS[:4], exclude=ITEMS[3:4])
    assert sets(found) == [frozenset(ITEMS[:3])]
    excluded, left_over = found.attrs["notes"][-2:]
    assert ITEMS[3] in excluded and ITEMS[1] in left_over and ITEMS[2] in left_over
    with pytest.raises(UsageError, match="1 to 2 others"):
        model.compose(ITEMS[:1], 4, only=ITEMS[1:3])


def test_the_command_gives_the_same_rows(model, tmp_path, capsys):
    pd.DataFrame({"SKU": ITEMS[:9]}).to_csv(tmp_path / "slow.csv", index=False)
    capsys.readouterr()
    assert command("compose", tmp_path / "model", "--items", tmp_path / "slow.csv", "--size", 3) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).equals(model.compose(ITEMS[:9]))


def test_explanations_name_items_by_their_titles_and_bundles_by_their_ids(model):
    class Talker(KNN):
        name = "talker"

        def explainer(self, view):
            role = "item" if view.task == "construction" else "bundle"
            return lambda queries, rows, candidates: [("Near {}", role, each) for each in candidates]

    talker = bundlebench.train(SHOP, Talker, baselines=False)
    found = talker.complete(ITEMS[:2], explain=True)
    assert found["why"].equals("Near " + found["title"])
    found = talker.promote(ITEMS[:2], explain=True)
    assert found["why"].equals("Near " + found["partner_title"])
    known, stranger = (
        rows for _, rows in talker.recommend([talker.manifest.users[0], "~new"], explain=True).groupby("user")
    )
    assert known["why"].equals("Near " + known["bundle"]) and set(stranger["why"]) == {"A best seller"}
    with pytest.raises(UsageError, match="multidae cannot explain"):
        bundlebench.train(
            SHOP,
            "multidae",
            epochs=1,
            baselines=False,
            options={"multidae": {"content": False, "feedback": False}},
        ).complete(ITEMS[:1], explain=True)


@pytest.mark.parametrize("name", ["pair-counts", "knn", "ease"])
def test_a_baseline_that_train_may_save_explains_itself_by_counting_the_bundles(name):
    model = bundlebench.train(SHOP, name, task="construction", baselines=False)
    table, (best,) = (
        pd.read_csv(SHOP / "bundle_item.csv"),
        model.complete("COF-001", k=1, explain=True).itertuples(),
    )
    first, second = (set(table["bundle"][table["item"] == item]) for item in ("COF-001", best.item))
    assert best.why.startswith(f"In {len(first & second)} bundles with ")
