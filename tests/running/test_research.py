"""What a researcher asks of a run beyond its scores."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bundlebench
from bundlebench import BundleBenchError, registry
from bundlebench.interfaces import Dataset
from bundlebench.records.store import read_records
from bundlebench.running import progress
from bundlebench_plugins.baselines.trivial import Popularity
from bundlebench_plugins.datasets.demo import Demo
from tests.running.stand_ins import SHOP, Factors, command


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*plugins, **arguments):
    return bundlebench.run("demo", *plugins, baselines=False, task="recommendation", **arguments)


class Public(Dataset):
    name = "public"

    def load(self, data_dir):
        return Demo().load(data_dir)


def test_a_run_stands_beside_shipped_records_without_training_them(monkeypatch, capsys):
    settings = {"task": "recommendation", "seeds": 2}
    shipped = bundlebench.run(Public, Factors, out="shipped", **settings)
    monkeypatch.setattr(registry, "record_folders", lambda: [Path("shipped")])
    monkeypatch.setattr(Popularity, "scorer", lambda *_: pytest.fail("a baseline ran"))
    assert "| factors | " in bundlebench.compare("public", out="empty")

    class Mine(Factors):
        name, revision = "mine", 1

    capsys.readouterr()
    bundlebench.run(Public, Mine, **settings)
    assert "factors" in capsys.readouterr().out
    found = bundlebench.results()
    assert set(found.variant[found.backbone != "mine"]) == {"reference"}
    assert found[found.backbone != "mine"].value.tolist() == shipped.value.tolist()
    assert "popularity | 0.1857‡" in bundlebench.compare("public", "mine", against="knn")
    assert bundlebench.leaderboard(check=True)

    bundlebench.run(Public, Mine, task="recommendation", seeds=3)  # no seed changes popularity
    bundlebench.run(Public, Factors, task="recommendation")
    assert set(bundlebench.results(backbone="factors").variant) == {"reference for 1 of 2 seeds"}
    bundlebench.run(Public, Mine, baselines=False, out="alone", **settings)
    assert set(bundlebench.results("alone").backbone) == {"mine"}


def test_the_committed_records_are_the_shipped_ones():
    assert list(registry.record_folders()) == [Path(bundlebench.__file__).parents[1] / "leaderboards"]


def test_records_keep_each_epochs_loss_and_validation_scores():
    run(Factors, options={"factors": {"epochs": 5, "validate_every": 2}})
    curves = bundlebench.results(curves=True).pivot(index="epoch", columns="metric", values="value")
    assert curves["loss"].is_monotonic_decreasing and curves["loss"][1] == pytest.approx(np.log(2), abs=0.02)
    assert curves["recall@20"].dropna().index.tolist() == [2, 4, 5]
    (record,) = read_records(Path("leaderboards"))
    assert curves["recall@20"].max() == pytest.approx(record.validation["recall@20"], abs=1e-4)


@pytest.mark.parametrize("file", ["values.csv", "values.parquet"])
def test_per_query_values_have_the_datasets_ids_and_the_records_means(file):
    stored = bundlebench.run(SHOP, "knn", task="recommendation")
    before = [path.read_bytes() for path in Path("leaderboards").rglob("*.json")]
    bundlebench.run(SHOP, "knn", task="recommendation", per_query=file)
    values = (pd.read_csv if file.endswith("csv") else pd.read_parquet)(file)
    assert (
        values["query"].is_unique
        and values["query"].isin(pd.read_csv(SHOP / "user_bundle.csv")["user"]).all()
    )
    assert values[stored.metric].mean().tolist() == pytest.approx(stored.value.tolist(), abs=1e-6)
    assert [path.read_bytes() for path in Path("leaderboards").rglob("*.json")] == before


def test_another_k_comes_from_the_cached_fit_and_can_be_tested(monkeypatch, capsys):
    run([Factors, "popularity"], seeds=2)
    monkeypatch.setattr(Factors, "fit", lambda *_: pytest.fail("it trained again"))
    found = run([Factors, "popularity"], seeds=2, k=5).groupby("metric").value.mean()
    assert "recall@5" in capsys.readouterr().out and 0 < found["recall@5"] < found["recall@10"]
    assert found["hit-rate@5"] / 5 <= found["precision@5"] < found["hit-rate@5"]
    assert "no test" not in bundlebench.compare("demo", "factors", metric="recall@5")


def test_the_user_chooses_the_metric_that_selects():
    run(Factors, options={"factors": {"epochs": 12}}, select_by="tail-share@10")
    (record,) = read_records(Path("leaderboards"))
    shares = record.curves.scores["tail-share@10"]
    assert record.validation["tail-share@10"] == pytest.approx(max(shares), abs=1e-4)
    assert np.argmax(shares) != np.argmax(record.curves.scores["recall@20"])
    assert "--select-by tail-share@10" in Path("leaderboards/demo/runs.md").read_text()


def test_a_long_fit_tells_a_log_where_it_is(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.02)
    monkeypatch.setattr(Factors, "before_step", lambda *_: time.sleep(0.05))
    run(Factors)
    assert "factors at epoch 2/4" in capsys.readouterr().err


@pytest.mark.parametrize("debug", [False, True])
def test_a_nan_names_its_stage_and_step(debug, capsys):
    class Late(Factors):
        name, steps = "late", 0

        def stages(self, view):
            return super().stages(view) * 2

        def before_step(self, step):
            self.steps += (step.stage, step.epoch) == (1, 3)

        def loss(self, batch):
            return super().loss(batch) * (torch.nan if self.steps == 2 else 1)

    with pytest.raises(BundleBenchError, match="late is NaN or infinite in epoch 3, at step 2 of stage 2"):
        run(Late, debug=debug)
    assert ("Traceback" in capsys.readouterr().err) == debug


def test_debug_gives_a_refusals_traceback(capsys):
    assert command("run", "--backbone", "nothing", "--debug") == 2
    assert "Traceback" in capsys.readouterr().err


def test_several_backbones_and_their_controls_are_tuned_alike_here_or_on_workers():
    settings = {"scenario": "variability", "condition": "rho=-4", "trials": 2, "epochs": 1}
    table = bundlebench.tune("demo", ["crosscbr", "multicbr"], "rdiffbr-post-hoc", workers=2, **settings)
    assert table.groupby("backbone").size().to_dict() == {"crosscbr": 2, "multicbr": 2}
    again = bundlebench.tune("demo", ["crosscbr", "multicbr"], "rdiffbr-post-hoc", **settings)
    assert again.equals(table)
    bundlebench.run(config=table.attrs["config"])
    tuned = {(r.backbone.name, *r.budgets.items()) for r in read_records(Path("leaderboards")) if r.budgets}
    assert tuned == {(b, (e, 2)) for b in ("crosscbr", "multicbr") for e in ("rdiffbr-post-hoc", "shrink")}
    assert "Tuned track: 2 trials" in Path("leaderboards/demo/README.md").read_text()


def test_a_finished_record_takes_on_what_its_plugin_says_today(monkeypatch):
    before = run(Factors)
    monkeypatch.setattr(Factors, "variant", classmethod(lambda *_: "no items"))
    after = run(Factors)
    assert set(after.marks) == {"no items"} and after.drop(columns="marks").equals(
        before.drop(columns="marks")
    )
