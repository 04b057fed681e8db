"""Planning, sharing of fits, records and failures, through `run` and the command line."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import bundlebench
from bundlebench import BundleBenchError, UsageError
from bundlebench.cli import app
from bundlebench.fitting import training as fitting
from bundlebench.fitting.revisions import revision
from bundlebench.interfaces import Backbone, Condition, Enhancer, Scenario
from bundlebench.records.store import read_records
from bundlebench.running import progress
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.baselines.knn import KNN
from bundlebench_plugins.baselines.trivial import Popularity
from bundlebench_plugins.datasets.demo import Demo
from bundlebench_plugins.recommendation.crosscbr import CrossCBR
from tests.running.stand_ins import Factors, note_fits


@pytest.fixture
def run(tmp_path):
    usual = {"out": tmp_path / "out", "epochs": 1, "baselines": False}
    return lambda *selectors, **settings: bundlebench.run("demo", *selectors, **usual | settings)


@pytest.fixture
def trained(monkeypatch):
    """The labels of the fits that were really trained."""
    return note_fits(monkeypatch)


def recalls(frame):
    return frame[frame.metric == "recall@20"].set_index(["backbone", "enhancer", "condition"]).value


def test_scenarios_and_test_time_enhancers_share_a_fit_and_a_second_run_trains_nothing(run, trained):
    first = run("crosscbr", "shrink", ["variability", "replacement"])
    assert trained == ["crosscbr"]
    assert set(first.condition) == {f"rho={rho}" for rho in range(-4, 6)} | {f"k={k}" for k in range(1, 5)}
    assert set(first.enhancer) == {"none", "shrink"}
    pd.testing.assert_frame_equal(run("crosscbr", "shrink", ["variability", "replacement"]), first)
    run("crosscbr", "shrink", "variability", options={"shrink": {"delta": 0.1}})
    assert trained == ["crosscbr"]


def test_students_share_their_teacher_and_features_and_enhancers_stack(run, trained):
    frame = run(["multidae", "transformer"], "diet+iid", ["standard", "pop-to-lt"])
    assert set(frame.enhancer) == {"none", "diet+iid"}
    assert (trained.count("diet-teacher"), trained.count("lightgcn"), len(trained)) == (1, 1, 6)


def test_a_trial_scores_the_same_alone_as_among_others(run, tmp_path, monkeypatch):
    among = recalls(run(["bgcn", "crosscbr"], ["shrink", "rdiffbr"], ["replacement", "variability"]))
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "other-cache"))
    alone = recalls(run("crosscbr", "rdiffbr", "variability", out=tmp_path / "other"))
    pd.testing.assert_series_equal(among[alone.index], alone)


def test_baselines_and_controls_come_along_and_carry_no_cap(run, tmp_path):
    frame = run("crosscbr", "rdiffbr", baselines=True)
    assert set(frame.backbone) == {"crosscbr", "random", "popularity", "knn", "ease", "overlap"}
    assert set(frame.enhancer) == {"none", "rdiffbr", "shrink", "remember"}
    assert {record.backbone.name for record in read_records(tmp_path / "out") if record.epoch_cap} == {
        "crosscbr"
    }
    assert set(run("popularity", baselines=True).backbone) == {"popularity"}


def test_a_pair_that_does_not_fit_is_a_skip_with_a_reason(run, capsys):
    assert set(run(["popularity", "clhe"], "rdiffbr", "variability").backbone) == {"popularity"}
    said = capsys.readouterr().err
    assert "(it has no tap item_level_bundles): popularity + rdiffbr" in said
    assert "(it is for construction, and no chosen scenario is): clhe" in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "croscbr"}, "Did you mean 'crosscbr'"),
        ({"backbone": []}, "Name a backbone"),
        ({"enhancer": "diet+diet"}, "twice"),
        ({"scenario": "pop-to-lt"}, "Nothing to run"),
        ({"options": {"crosscbr": {"layer": 2}}}, "Did you mean 'layers'"),
        ({"options": {"croscbr": {"layers": 2}}}, "Did you mean 'crosscbr'"),
        ({"options": {"clhe": {"width": 2}}}, "not part of this run"),
        ({"options": {"crosscbr": {"layers": [1, 0]}}}, "crosscbr.layers=0: .* greater than 0"),
        ({"enhancer": "rdiffbr", "options": {"rdiffbr": {"inference_steps": 9}}}, "cannot exceed steps"),
        ({"device": "gpu"}, "Unknown device"),
        ({"seeds": 0}, "seeds=0"),
    ],
)
def test_mistakes_are_refused_before_any_training(run, trained, settings, message):
    with pytest.raises(UsageError, match=message):
        run(**{"backbone": "crosscbr"} | settings)
    assert not trained


def test_a_plugin_that_writes_into_its_data_harms_no_other(run, tmp_path):
    class Vandal(Backbone):
        name, tasks = "vandal", ("recommendation",)

        def fit(self, view, context):
            view.user_bundle.indices[:] = 0

        def scorer(self, view):
            view.user_bundle.indices[:] = 1
            return lambda queries: np.zeros(queries.known.shape)

    settings = {"task": "recommendation"}
    after = recalls(run([Vandal, "popularity"], **settings))
    assert after["popularity"].equals(
        recalls(run("popularity", out=tmp_path / "other", **settings))["popularity"]
    )


def test_a_failing_trial_is_never_recorded_and_stops_no_other(run, tmp_path):
    class NaNs(Enhancer):
        name, trains = "nans", False

        def scores(self, scores, queries):
            return scores * np.nan

    class Unplannable(Popularity):
        name = "unplannable"

        @classmethod
        def skip(cls, options, view):
            raise KeyError("oops")

    with pytest.raises(BundleBenchError, match="2 failed"):
        run([Unplannable, "popularity"], NaNs, task="construction")
    assert [(record.backbone.name, record.enhancer) for record in read_records(tmp_path / "out")] == [
        ("popularity", "none")
    ]


def test_a_condition_without_queries_is_empty_and_not_zero(run, tmp_path):
    class Sometimes(Scenario):
        name = "sometimes"

        def conditions(self, split):
            return [
                Condition("all", split.train, split.test),
                Condition("n=0", split.train, split.test[:0], "none left"),
            ]

    run("popularity", scenario=Sometimes, task="recommendation")
    ((full, empty),) = (record.results for record in read_records(tmp_path / "out"))
    assert (empty.queries, empty.metrics, empty.empty) == (0, {}, "none left")
    assert sum(full.bucket_queries) == full.queries
    assert sum(full.bucket_sums["recall@20"]) / full.queries == pytest.approx(
        full.metrics["recall@20"], abs=1e-5
    )


@pytest.mark.parametrize("backbone", ["crosscbr", "knn"])
def test_other_test_labels_change_neither_training_nor_selection(backbone, tmp_path, monkeypatch):
    def kept(shift):
        class Shifted(Demo):
            def load(self, data_dir):
                tables = super().load(data_dir)
                pairs = tables.user_bundle.assign(split=np.resize(["train"] * 3 + ["valid", "test"], 3323))
                pairs.loc[pairs.split == "test", "bundle"] = (pairs.bundle + shift) % 500
                return replace(tables, user_bundle=pairs)

        monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / f"cache-{shift}"))
        bundlebench.run(
            Shifted, backbone, task="recommendation", epochs=8, baselines=False, out=tmp_path / str(shift)
        )
        (fit,), (record,) = (
            tmp_path.glob(f"cache-{shift}/fits/*.safetensors"),
            read_records(tmp_path / str(shift)),
        )
        return load_file(fit), record.results[0].metrics["recall@20"]

    (first, real), (second, shifted) = kept(0), kept(7)
    np.testing.assert_equal(first, second)
    assert real > 2 * shifted


def test_an_enhancer_may_replace_the_view_and_the_batch():
    split = toy_split("recommendation")

    class Blind(Enhancer):
        name = "blind"

        def view(self, view):
            return replace(view, user_item=view.user_item[::-1])

    class Contrary(Enhancer):
        name = "contrary"

        def before_step(self, batch):
            return replace(batch, bundle=batch.bundle.flip(1))

    swapped = replace(split, train=Blind.view(None, split.train))
    by_hand = scores_of(fitted(swapped, CrossCBR, epochs=1), swapped.train, split.test.queries)
    assert np.array_equal(
        scores_of(fitted(split, CrossCBR, Blind, epochs=1), split.train, split.test.queries), by_hand
    )
    taught, mistaught = (fitted(split, Factors, *stack).backbone for stack in ((), (Contrary,)))
    fits = [
        (net.users @ net.bundles.T)[split.train.user_bundle.nonzero()].mean() for net in (taught, mistaught)
    ]
    assert fits[0] > 0 > fits[1]


def test_verify_passes_until_a_record_is_altered(run, trained, tmp_path):
    run("crosscbr")
    assert run("crosscbr", verify=True).agrees.all()
    assert trained == ["crosscbr"] * 2
    (path,) = (tmp_path / "out").glob("*/records/*")
    record = json.loads(path.read_text())
    record["results"][0]["metrics"]["recall@20"] += 0.01
    path.write_text(json.dumps(record))
    with pytest.raises(BundleBenchError, match="1 scores differ"):
        run("crosscbr", verify=True)


def test_a_record_names_the_threads_that_its_cached_fit_was_timed_on(run, trained, tmp_path):
    run("crosscbr", scenario="variability", threads=1)
    run("crosscbr", scenario="replacement", threads=2, out=tmp_path / "other")
    (record,) = read_records(tmp_path / "other")
    assert (trained, record.environment.threads) == (["crosscbr"], 1)


def test_a_damaged_cached_fit_is_trained_again(run, trained, tmp_path):
    first = recalls(run("crosscbr"))
    for path in (tmp_path / "cache").rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    assert recalls(run("crosscbr", out=tmp_path / "other")).equals(first)
    assert trained == ["crosscbr"] * 2


def test_a_cached_fit_that_does_not_repeat_its_validation_scores_is_trained_again(run, tmp_path):
    class Forgetful(KNN):
        name, setting = "forgetful", (1, 50)

        def load_state(self, state):
            pass

    first = recalls(run(Forgetful, task="recommendation"))
    assert recalls(run(Forgetful, task="recommendation", out=tmp_path / "other")).equals(first)


def test_code_without_a_revision_is_known_by_what_it_does():
    def defined(helper="x + 1", scale=1):
        scope = {"Popularity": Popularity, "SCALE": scale, "__name__": "notebook"}
        exec(
            f"def helper(x): return {helper}\nclass Mine(Popularity):"
            "\n def scorer(self, view): return lambda q: helper(q) * SCALE",
            scope,
        )
        return revision(scope["Mine"])

    assert defined() == defined() != revision(Popularity)
    assert len({defined(), defined("x + 2"), defined(scale=2)}) == 3


def test_list_and_show():
    listed = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)
    assert {"kind": "backbone", "name": "clhe", "package": "bundlebench", "status": "ok"}.items() <= next(
        row for row in listed if row["name"] == "clhe"
    ).items()
    shown = CliRunner().invoke(app, ["show", "rdiffbr"]).stdout
    assert "Fits: bgcn, midgn, hypermbr, crosscbr, multicbr, bundlegt, dcbr" in shown
    assert all(bundlebench.show(name).startswith(name) for name in ("demo", "clhe", "pop-to-lt", "mrr"))


def test_the_time_left_weighs_fits_by_their_data_and_epochs(run, monkeypatch, capsys):
    """On a clock that takes a second for each epoch, whatever the model."""
    clock, train = [0.0], fitting._Fit._learn

    def timed(fit):
        clock[0] += fit.model.method.backbone.options.epochs + 1  # and one for the test
        return train(fit)

    monkeypatch.setattr(fitting._Fit, "_learn", timed)
    monkeypatch.setattr(progress.console, "get_time", lambda: clock[0])
    run("crosscbr", epochs=None, options={"crosscbr": {"epochs": [1, 2, 9]}})
    assert re.search(r"\[2/3, about 0:00:1[01] left\]", capsys.readouterr().err)


def test_loading_every_built_in_plugin_imports_no_slow_library_that_only_training_needs():
    code = (
        "import sys, bundlebench_plugins as plugins, pkgutil, importlib\n"
        "for each in pkgutil.walk_packages(plugins.__path__, 'bundlebench_plugins.'):\n"
        "    importlib.import_module(each.name)\n"
        "assert not {'dgl', 'numba', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
