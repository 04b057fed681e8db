import io
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch

import bundlebench
from bundlebench import UsageError
from bundlebench.data import load_for_training
from bundlebench.interfaces import column_counts
from bundlebench.records.store import read_records
from bundlebench.records.tables import tables
from bundlebench.running.plan import make_plan
from bundlebench.running.request import Request
from bundlebench_plugins.baselines.trivial import Popularity
from tests.running.stand_ins import SHOP, command

ITEMS, KITS, BOUGHT = (pd.read_csv(SHOP / f"{name}.csv") for name in ("items", "bundle_item", "user_bundle"))
SLOW = ITEMS["item"][5::6].tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUNDLEBENCH_CACHE", str(folder / "cache"))
        bundlebench.train(SHOP, "knn", save=folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def model(folder):
    return bundlebench.load_model(folder)


def pairs(frame):
    return set(zip(frame.user, frame.bundle, strict=True))


def test_a_user_is_offered_every_bundle_but_those_bought_even_in_the_validation_share(model):
    offered = model.recommend(k=10**9)
    everything = {(user, bundle) for user in model.manifest.users for bundle in KITS.bundle}
    assert pairs(offered) == everything - pairs(BOUGHT)
    assert offered.groupby("user").score.is_monotonic_decreasing.all()
    assert (offered["rank"] == offered.groupby("user").cumcount() + 1).all()
    assert model.recommend("C0068", 5).bundle.tolist() == offered.query("user == 'C0068'").bundle[:5].tolist()


def test_todays_bundles_change_the_scores_and_withdrawn_ones_are_not_offered():
    model = bundlebench.train(SHOP, "overlap")
    usual = model.recommend("C0068", 100)
    pd.testing.assert_frame_equal(model.recommend("C0068", 100, bundles=SHOP / "bundle_item.csv"), usual)
    worst, owned = usual.bundle.iloc[-1], BOUGHT.bundle[BOUGHT.user == "C0068"].iloc[0]
    liked = KITS["item"][KITS.bundle == owned].iloc[0]
    never = KITS["item"][KITS.bundle == worst].iloc[0]
    today = model.recommend("C0068", bundles=[(worst, liked), (worst, never), (owned, liked)])
    assert usual.score.iloc[-1] == 0
    assert today[["bundle", "score"]].to_numpy().tolist() == [[worst, 0.5]]
    pd.testing.assert_frame_equal(model.recommend("C0068", 100), usual)


def test_complete_gives_titles_and_never_the_query(model):
    answer = model.complete(["COF-001", "COF-003", "COF-001"], 1000)
    assert set(answer["item"]) == set(ITEMS["item"]) - {"COF-001", "COF-003"}
    assert answer.title.tolist() == ITEMS.set_index("item").title[answer["item"]].tolist()
    only = model.complete(["COF-003", "COF-001"], 1000, only=[*SLOW[::-1], "COF-001"])
    assert only["item"].tolist() == [item for item in answer["item"] if item in SLOW]


def test_promote_ranks_the_popular_items_for_each_slow_one(model):
    data = load_for_training(SHOP)
    buyers = pd.Series(column_counts(data.everything["construction"].user_item), data.items)
    answer = model.promote(SLOW, 1000, ratio=0.25)
    popular = set(answer.partner)
    assert list(answer["item"].unique()) == SLOW and not popular & set(SLOW) and len(popular) <= 18
    assert buyers[list(popular)].min() >= buyers.drop([*popular, *SLOW]).max()
    first = answer[answer["item"] == SLOW[0]]
    assert first.partner.tolist() == model.complete(SLOW[0], 1000, only=popular)["item"].tolist()


def test_an_answer_depends_on_no_earlier_one_and_leaves_the_callers_generator_alone():
    class Noisy(Popularity):
        def scorer(self, view):
            return lambda queries: torch.rand(queries.known.shape)

    model, state = bundlebench.train(SHOP, Noisy), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        answers = set(pool.map(lambda _: tuple(model.complete("COF-001")["item"]), range(40)))
    assert len(answers) == 1 and torch.equal(state, torch.get_rng_state())


def test_orders_without_a_customer_get_no_suggestions(tmp_path):
    shutil.copytree(SHOP, tmp_path / "shop")
    with (tmp_path / "shop" / "orders.csv").open("a") as orders:
        orders.write("9001,,COF-001,2024-12-30 10:00\n")
    users = set(bundlebench.train(tmp_path / "shop", "popularity").recommend().user)
    assert users == set(pd.read_csv(SHOP / "orders.csv").user)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.complete("nothing"), "Unknown item 'nothing'. The dataset has 72 items"),
        (lambda m: m.recommend(items="COF-001"), "Name the user"),
        (lambda m: m.recommend(history=BOUGHT[["user"]]), "needs a column 'item' or 'bundle'"),
        (lambda m: m.complete("cof-001"), "Unknown item 'cof-001'. Did you mean 'COF-001'"),
        (lambda m: m.complete("COF-001", only=["x", "y"]), "Unknown item 'x', and 1 more"),
        (lambda m: m.recommend(bundles=[("new", "x")]), "Unknown item 'x'"),
        (lambda m: m.recommend(bundles=ITEMS), "no column is named 'bundle'"),
        (lambda m: m.promote("absent.csv"), "absent.csv cannot be read"),
        (lambda m: m.promote([]), "No item is listed"),
        (lambda m: m.promote(ITEMS), "Every popular item"),
        (lambda m: m.complete([]), "at least one item"),
        (lambda m: m.recommend(k=0), "k=0"),
    ],
)
def test_a_wrong_question_gets_a_clear_message(model, ask, message):
    with pytest.raises(UsageError, match=message):
        ask(model)


def test_a_model_says_which_task_it_lacks(tmp_path, capsys):
    bundlebench.train(SHOP, "ease", task="recommendation", save=tmp_path / "model")
    assert command("complete", tmp_path / "model", "--item", "COF-001") == 2
    assert "is for recommendation only" in capsys.readouterr().err


def test_the_commands_print_or_write_what_python_gives(folder, model, tmp_path, capsys):
    assert command("complete", folder, "--item", "COF-001", "--k", 3, "--output", tmp_path / "three.csv") == 0
    assert command("promote", folder, "--items", tmp_path / "three.csv", "--k", 2, "--format", "json") == 0
    expected = model.promote(model.complete("COF-001", 3), 2)
    assert json.loads(capsys.readouterr().out) == expected.to_dict("records")
    assert command("recommend", folder, "--user", "C0068", "--user", "C0001") == 0
    assert pairs(pd.read_csv(io.StringIO(capsys.readouterr().out))) == pairs(
        model.recommend(["C0068", "C0001"])
    )
    assert command("recommend", folder, "--output", folder / "model.json") == 2


@pytest.fixture
def own_headers(tmp_path):
    """The shop and a list of slow items, with `SKU` for `item`."""
    shutil.copytree(SHOP, tmp_path / "shop")
    for path in tmp_path.glob("shop/*.csv"):
        pd.read_csv(path).rename(columns={"item": "SKU"}).to_csv(path, index=False)
    (tmp_path / "slow.csv").write_text(
        "\ufeffSKU;left\r\n" + "".join(f" {item};9\r\n" for item in SLOW), "utf-8"
    )
    return {"dataset": tmp_path / "shop", "backbone": "knn", "columns": {"item": "SKU"}}


def test_a_list_may_have_the_datasets_headers(own_headers, tmp_path, model):
    assert bundlebench.train(**own_headers).promote(tmp_path / "slow.csv").equals(model.promote(SLOW))


def test_pop_to_lt_takes_the_same_list_as_its_tail(own_headers, tmp_path):
    experiment = own_headers | {
        "scenario": "pop-to-lt",
        "options": {"pop-to-lt": {"tail": tmp_path / "slow.csv"}},
    }
    (setting,) = make_plan(Request(**experiment)).data.values()
    names, holdouts = (
        bundlebench.load(SHOP).items,
        [c.holdout for fold in setting.folds for c in fold.conditions],
    )
    targets = {item for holdout in holdouts for item in names[holdout.targets.indices]}
    assert len(targets) > 5 and targets <= set(SLOW)
    assert not {item for holdout in holdouts for item in names[holdout.queries.known.indices]} & set(SLOW)

    for listed in (SLOW, SLOW[:6]):
        (tmp_path / "slow.csv").write_text("\n".join(["item", *listed]))
        bundlebench.run(**experiment, out=tmp_path / "out")
    assert len(tables(read_records(tmp_path / "out"))) == 2
    (tmp_path / "slow.csv").write_text("item\nnone")
    with pytest.raises(UsageError, match=r"Unknown item 'none' in .*slow.csv"):
        bundlebench.run(**experiment, out=tmp_path / "out")


def test_the_walk_in_the_docs_goes_from_tables_to_a_board_and_to_suggestions(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "shop.md").read_text("utf-8")
    shutil.copytree(SHOP, tmp_path / "examples" / "shop")
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"`([\w.]+)`:\n\n```csv\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(content)
    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            assert command(*shlex.split(line, comments=True)[1:]) == 0, line
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, {})
    assert "pop-to-lt" in Path("boards/shop/README.md").read_text("utf-8")
    suggestions = pd.read_csv("suggestions.csv")
    assert suggestions.groupby("user").size().tolist() == [5] * 100
    assert not pairs(suggestions) & pairs(BOUGHT)
