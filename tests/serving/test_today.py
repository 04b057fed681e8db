"""A saved model meets users, bundles and items that it has not seen."""

import io
import pickle
import subprocess
import sys

import pandas as pd
import pytest

import bundlebench
from bundlebench import UsageError
from tests.running.stand_ins import SHOP, command

KITS, BOUGHT = (pd.read_csv(SHOP / f"{name}.csv") for name in ("bundle_item", "user_bundle"))
COFFEE = [f"COF-00{n}" for n in range(1, 7)]
BEST_SELLERS = BOUGHT.bundle.value_counts()


def trained(backbone, dataset=SHOP, **arguments):
    return bundlebench.train(dataset, backbone, task="recommendation", baselines=False, **arguments)


@pytest.mark.parametrize("backbone", ["stacker", "knn", "ease", "overlap", "crosscbr"])
def test_a_user_whose_history_says_nothing_gets_the_best_sellers(cases, backbone):
    model = trained(backbone, cases / "user-without-bundles", epochs=1)
    for user in ("u9", "stranger"):
        answer = model.recommend(user)
        assert answer.bundle[:2].tolist() == ["k4", "k3"]
        assert (
            answer.attrs["notes"][0].startswith("Best sellers for 1 user")
            and user in answer.attrs["notes"][0]
        )


@pytest.mark.parametrize("backbone", ["stacker", "knn", "overlap"])
def test_a_new_user_is_answered_from_the_items_given(backbone):
    model = trained(backbone, options={"knn": {"feedback_shares": [0.5]}} if backbone == "knn" else {})
    usual = model.recommend("C0068")
    answer = model.recommend("new", 1, items=[*COFFEE, "NEW9"])
    assert answer.bundle[0].startswith("coffee")
    assert answer.attrs["notes"] == ["Skipped 1 unknown item: 'NEW9'."]
    pd.testing.assert_frame_equal(model.recommend("C0068"), usual)


def test_a_new_user_with_a_known_users_purchases_gets_the_same_answer():
    model = trained("ease")
    history = BOUGHT[BOUGHT.user == "C0068"].assign(user="twin")
    twin, known = model.with_history(history).recommend("twin"), model.recommend("C0068")
    assert twin.bundle.tolist() == known.bundle.tolist() and not twin.attrs["notes"]


def test_a_backbone_that_cannot_use_a_history_says_so_and_offers_nothing_that_it_holds():
    model = trained("crosscbr", epochs=1)
    history = pd.DataFrame(
        {"user": "new", "bundle": [BEST_SELLERS.index[0], None], "item": [None, COFFEE[0]]}
    )
    answer = model.recommend(["new", "C0068"], 3, history=history)
    assert answer.score[:3].tolist() == BEST_SELLERS[1:4].tolist()
    assert answer.bundle[3:].tolist() == model.recommend("C0068", 3).bundle.tolist()
    assert "crosscbr finds nothing that it can use: 'new'" in answer.attrs["notes"][0]


@pytest.mark.parametrize("backbone", ["stacker", "knn", "ease", "overlap", "crosscbr"])
def test_a_new_bundle_is_scored_by_its_items(backbone):
    model = trained(backbone)
    usual = model.recommend("C0068", 100).bundle
    copies = [
        KITS[KITS.bundle == usual.iloc[at]].assign(bundle=name) for at, name in ((0, "good"), (-1, "poor"))
    ]
    near = copies[0][1:].assign(bundle="near")
    today = model.recommend("C0068", 100, bundles=pd.concat([KITS, *copies, near])).set_index("bundle").score
    spread = today.max() - today.min()
    for new, old in (("good", usual.iloc[0]), ("poor", usual.iloc[-1])):
        assert today[new] == pytest.approx(today[old], abs=spread / 1000)
    assert today["near"] > today.quantile(0.75)


def test_an_unknown_item_is_skipped_and_named(cases, tmp_path, capsys):
    case = cases / "new-item-in-cart"
    model = bundlebench.train(case, save=tmp_path / "model")
    pd.testing.assert_frame_equal(model.complete(["mug", "NEW9"]), model.complete("mug"))
    assert model.complete("mug", only=case / "stock.csv")["item"].tolist() == ["tea"]
    capsys.readouterr()
    assert command("promote", tmp_path / "model", "--items", case / "stock.csv", "--k", 1) == 0
    printed = capsys.readouterr()
    assert pd.read_csv(io.StringIO(printed.out)).partner.tolist() == ["mug"] and "'NEW9'" in printed.err
    with pytest.raises(UsageError, match="Unknown item 'NEW9'"):
        model.complete("NEW9")


def test_what_is_excluded_or_not_on_sale_is_never_suggested(cases, tmp_path):
    bundlebench.train(cases / "shopify-draft", save=tmp_path / "model")
    model = bundlebench.load_model(tmp_path / "model")
    assert set(model.complete("CAP-S", 100)["item"]) == {"CAP-L", "SOCK", "BELT"}
    assert model.complete("CAP-S", only=["HAT", "SOCK"])["item"].tolist() == ["SOCK"]
    assert "HAT" not in set(model.promote(["CAP-S"], ratio=1).partner)

    model = bundlebench.train(cases / "fees")
    assert model.promote(cases / "fees" / "slow.csv", 1).partner[0] == "SHIPFEE"
    assert "SHIPFEE" not in set(model.promote(["urn"], exclude=["SHIPFEE"]).partner)
    assert "SHIPFEE" not in set(model.complete("urn", 100, exclude=["SHIPFEE", "other"])["item"])
    assert model.complete("urn", 1, exclude=[])["item"][0] == "SHIPFEE"
    best = (model := trained("knn")).recommend("C0068", 2).bundle
    assert model.recommend("C0068", 1, exclude=[best[0]]).bundle[0] == best[1]


def test_an_item_that_was_never_bought_gets_the_best_sellers_and_is_told_so(cases):
    model = bundlebench.train(cases / "shopify-draft", "pair-counts")
    for answer in (
        model.complete("HAT"),
        model.promote(["HAT"], ratio=1).drop(columns="item").rename(columns={"partner": "item"}),
    ):
        assert answer["item"].tolist() == ["BELT", "SOCK", "CAP-S", "CAP-L"]
        assert answer.attrs["notes"] == ["Best sellers, since pair-counts knows nothing about: 'HAT'."]


def test_ids_that_are_numbers_may_be_asked_for_as_any_number():
    model = bundlebench.train("demo", "pair-counts", baselines=False)
    for same in (7, 7.0, "7.0", pd.DataFrame({"item": [7.0, None]})):
        pd.testing.assert_frame_equal(model.complete(same), model.complete("7"))


def test_a_model_answers_the_same_in_another_process():
    model = bundlebench.train(SHOP, ["crosscbr", "stacker"], "shrink", epochs=1, baselines=False)
    model = model.with_bundles(pd.concat([KITS[8:], KITS[:4].assign(bundle="new")]))
    ask = "[m.recommend('C0068', 100).bundle.tolist(), m.complete('COF-001')['item'].tolist()]"
    script = f"import pickle, sys; m = pickle.load(sys.stdin.buffer); print({ask})"
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(model), capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == str(eval(ask, {"m": model}))
