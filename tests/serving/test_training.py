"""What `train` chooses, and what its model has learnt."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bundlebench
from bundlebench.fitting import training as fitting
from bundlebench.interfaces import Options
from bundlebench.nn import loop
from bundlebench_plugins.baselines.trivial import Popularity
from bundlebench_plugins.baselines.validated import PickedOnValidation
from tests.running.stand_ins import SHOP, Factors

CAKES = "scone wrap soup pie bun tart flan roll".split()  # noqa: SIM905


def first(model, item):
    return model.complete(item, 1)["item"][0]


@pytest.mark.parametrize("backbone", [(), "stacker", "ease", "pair-counts"])
def test_a_best_sellers_usual_partner_comes_first(cases, backbone):
    model = bundlebench.train(cases / "repeat-baskets", backbone)
    assert {first(model, cake) for cake in CAKES} == {"latte"}


def test_a_model_of_orders_in_format_1_is_fitted_again(capsys):
    """The folder is never made again. It was saved with latte last for scone."""
    model = bundlebench.load_model(Path(__file__).with_name("saved-format-1-orders"))
    assert first(model, "scone") == "latte"
    assert "Fitting stacker again" in capsys.readouterr().err


@pytest.mark.parametrize("backbone", [(), "knn"])
def test_the_saved_model_has_learnt_from_every_order(cases, backbone):
    model = bundlebench.train(cases / "validation-eats-bestseller", backbone)
    assert [first(model, item) for item in ("pen", "kettle", "tent", "rug")] == [
        "ink",
        "filter",
        "peg",
        "vase",
    ]


def test_a_few_orders_give_their_pairs_and_no_return(cases, capsys):
    model = bundlebench.train(cases / "returns")
    assert (first(model, "mug"), first(model, "pan")) == ("tea", "lid")
    assert "drill" not in model.manifest.items
    assert "cannot tell methods apart" in capsys.readouterr().out


@pytest.mark.parametrize("backbone", [(), "overlap"])
def test_sealing_costs_the_saved_model_no_purchase(tmp_path, backbone):
    shop = shutil.copytree(SHOP, tmp_path / "shop")
    with (shop / "orders.csv").open("a") as orders:
        for number, (user, kind) in enumerate([("coffee", "COF"), ("pasta", "PAS")]):
            orders.writelines(f"900{number},{user},{kind}-00{n},2024-12-30 10:00\n" for n in range(1, 7))
    model = bundlebench.train(shop, backbone, task="recommendation")
    for user in ("coffee", "pasta"):
        assert model.recommend(user, 1).bundle[0].startswith(user)


def test_the_best_on_validation_is_saved_unless_a_backbone_is_named(capsys):
    random = np.random.default_rng(0)
    lines = [(order, f"{random.integers(50)}") for order in range(300)]
    orders = pd.DataFrame(lines + [(order, f"{item}b") for order, item in lines], columns=["order", "item"])
    saved = bundlebench.train(orders).manifest.tasks["construction"]
    assert set(saved.compared) == {"stacker", "popularity", "pair-counts", "knn", "ease"}
    assert sum(saved.validation.values()) == max(sum(s.values()) for s in saved.compared.values()) > 1.9
    printed = capsys.readouterr().out
    assert (
        "on 60 validation queries" in printed and f"{saved.compared['popularity']['ndcg@20']:.4f}" in printed
    )

    assert (
        bundlebench.train(orders, "popularity").manifest.tasks["construction"].backbone.name == "popularity"
    )
    assert "is ahead of popularity" in capsys.readouterr().out


def test_a_default_that_is_behind_gives_way_to_a_baseline(monkeypatch):
    stacker = bundlebench.registry.find("backbone", "stacker")
    monkeypatch.setattr(stacker, "scorer", lambda model, view: lambda q: -Popularity.scorer(model, view)(q))
    for saved in bundlebench.train("demo").manifest.tasks.values():
        assert (
            saved.backbone.name
            == max(saved.compared, key=lambda name: sum(saved.compared[name].values()))
            != "stacker"
        )


def test_the_fit_on_all_the_data_keeps_the_setting_that_unseen_data_chose():
    class Memoriser(PickedOnValidation):
        """Setting 1 gives back what it trained on, which is perfect on seen data and useless on other."""

        name, tasks, options = "memoriser", ("recommendation",), Options()

        def settings(self, view):
            return [(1,), (0,)]

        def scorer(self, view):
            popular = Popularity.scorer(self, view)
            return lambda q: view.user_bundle[q.ids].toarray() if self.setting[0] else popular(q)

    expected = bundlebench.train("demo", "popularity", baselines=False).recommend()
    pd.testing.assert_frame_equal(bundlebench.train("demo", Memoriser, baselines=False).recommend(), expected)


def test_the_fit_on_all_the_data_keeps_the_same_epoch_also_after_an_interruption(monkeypatch):
    kept, select = [], loop._select

    def noting(modules, stage, progress, context):
        stops = select(modules, stage, progress, context)
        kept.append((progress.epoch, progress.history[progress.kept]))
        if len(kept) == interrupt_at:
            raise KeyboardInterrupt
        return stops

    monkeypatch.setattr(loop, "_select", noting)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    # On unseen data the third epoch is the best. On the final fit's 64 seen queries, the last would be.
    def scores(context):
        epoch = len(context._epoch_seconds)
        return dict.fromkeys(["recall@20", "ndcg@20"], epoch if context._rehearsal else 9 - abs(epoch - 3))

    monkeypatch.setattr(fitting._Fit, "scores", scores)
    options = {"factors": {"epochs": 8, "validate_every": 1}}
    interrupt_at = 7
    with pytest.raises(KeyboardInterrupt):
        bundlebench.train("demo", Factors, options=options, baselines=False)
    bundlebench.train("demo", Factors, options=options, baselines=False)
    rehearsed, final = dict(kept[:-8]), dict(kept[-8:])
    assert final == rehearsed and final[8][0] == 3


def test_two_backbones_for_both_tasks_go_in_the_order_of_the_tasks():
    tasks = bundlebench.train("demo", ["ease", "knn"], baselines=False).manifest.tasks
    assert [tasks[task].backbone.name for task in ("recommendation", "construction")] == ["ease", "knn"]
