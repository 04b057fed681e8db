import tomllib
from dataclasses import replace

import pandas as pd
import pytest

import bundlebench
from bundlebench import BundleBenchError, UsageError, registry
from bundlebench.fitting.method import configure
from bundlebench.interfaces import Holdout, Range
from bundlebench.records.store import read_records
from bundlebench.running.request import Request
from bundlebench.testing import toy_split
from bundlebench.tuning import objective
from tests.running.stand_ins import Broken, Factors, command

pytest.importorskip("optuna")


@pytest.fixture
def tune(tmp_path):
    return lambda *selectors, **rest: bundlebench.tune("demo", *selectors, out=tmp_path / "out", **rest)


def test_a_search_prunes_and_keeps_few_fits(tune, tmp_path):
    table = tune(Factors, trials=12)
    assert sorted(table.trial) == list(range(1, 13))
    assert set(table.state) == {"complete", "pruned"}
    assert table["recall@20"][0] == table["recall@20"].max()
    assert table.set_index("trial").loc[1, ["learning_rate", "width"]].tolist() == [0.05, 8]
    assert table.learning_rate.between(1e-4, 0.3).all() and set(table.width) == {4, 8, 16}
    assert len({path.stem for path in tmp_path.glob("cache/fits/*")}) <= 2


def test_an_interrupted_search_goes_on_to_the_same_end(tune, tmp_path, monkeypatch):
    whole, fits, fit = tune(Factors, trials=8), [], objective.train_model

    def counted(*arguments):
        fits.append(arguments)
        if len(fits) == 7:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(objective, "train_model", counted)
    with pytest.raises(KeyboardInterrupt):
        tune(Factors, trials=8)
    pd.testing.assert_frame_equal(tune(Factors, trials=8), whole)
    assert len(fits) == 9


def test_test_labels_change_nothing(tune, tmp_path, monkeypatch):
    arguments = {"scenario": "variability", "condition": "rho=-4", "trials": 3}
    before, data = tune(Factors, **arguments), bundlebench.load("demo")
    (split,) = data.splits["recommendation"]
    other = replace(split, test=Holdout(split.test.queries, split.test.targets[::-1]))
    monkeypatch.setattr(Request, "load", lambda *_: replace(data, splits={"recommendation": (other,)}))
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "other"))
    pd.testing.assert_frame_equal(tune(Factors, **arguments), before)


def test_run_takes_the_config_and_the_board_shows_each_budget(tmp_path):
    out, first, second = tmp_path / "out", tmp_path / "backbone.toml", tmp_path / "both.toml"
    # The given options are poor on purpose, so that the search has something to find.
    (tmp_path / "poor.toml").write_text(
        "dataset = 'demo'\nepochs = 2\n[options.crosscbr]\nlayers = 1\nwidth = 8"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.find("backbone", "crosscbr").presets, "demo", {"learning_rate": 1e-9})
        assert (
            command(
                "tune",
                "--config",
                tmp_path / "poor.toml",
                "--backbone",
                "crosscbr",
                "--trials",
                3,
                "--save",
                first,
            )
            == 0
        )
        table = bundlebench.tune(
            config=first, enhancer="shrink", scenario="variability", trials=6, save=second
        )
        assert command("run", "--config", second, "--no-baselines", "--out", out) == 0
    backbone, both = (tomllib.loads(path.read_text()) for path in (first, second))
    assert both["options"]["crosscbr"] == backbone["options"]["crosscbr"]
    assert both["tuning_trials"] == {"crosscbr": 3, "shrink": 6}
    records = {record.enhancer: record for record in read_records(out)}
    assert records["shrink"].enhancers[0].options["delta"] == table.delta[0] != 0.5
    assert (records["none"].tuning_trials, records["shrink"].tuning_trials) == (3, 9)
    assert "tuned in 3 trials" in (out / "demo" / "README.md").read_text()


def test_the_objective_is_the_validation_score_that_run_records(tune, tmp_path):
    table = tune(Factors, trials=3)
    bundlebench.run(backbone=Factors, config=table.attrs["config"], baselines=False, out=tmp_path / "out")
    (record,) = read_records(tmp_path / "out")
    assert record.validation["recall@20"] == pytest.approx(table["recall@20"][0], abs=1e-6)


def test_invalid_combinations_cost_no_trial(tune, monkeypatch):
    space = {"steps": Range(1, 3), "inference_steps": Range(2, 12)}
    monkeypatch.setattr(registry.find("enhancer", "rdiffbr"), "space", space)
    table = tune("crosscbr", "rdiffbr", trials=10, epochs=1)
    assert sorted(zip(table.steps, table.inference_steps, strict=True)) == [(2, 2), (3, 2), (3, 3), (5, 1)]
    assert tomllib.loads(table.attrs["config"].read_text())["tuning_trials"] == {"rdiffbr": 10, "shrink": 10}


def test_a_search_survives_failed_trials_unless_all_fail(tune):
    class Touchy(Broken):
        name, space = "touchy", {"width": [2, 4]}

        def loss(self, batch):
            return (Factors if self.options.width == 4 else Broken).loss(self, batch)

    assert tune(Touchy, trials=3).state.tolist() == ["complete", "failed", "failed"]
    with pytest.raises(BundleBenchError, match=r"Every trial failed.*NaN"):
        tune(Broken, trials=2)


@pytest.mark.parametrize("kind", ["backbone", "enhancer"])
def test_every_declared_space_holds_valid_options(kind):
    from bundlebench.tuning.search import Search

    for plugin in (plugin for plugin in registry.plugins(kind).values() if plugin.space):
        search, view = Search(plugin.space, 50), toy_split(plugin.tasks[0]).train
        for end in (0, -1):
            ends = {
                n: (v.low, v.high) if isinstance(v, Range) else range(len(v)) for n, v in plugin.space.items()
            }
            values = search.values({name: pair[end] for name, pair in ends.items()})
            assert (
                configure(plugin, None, view, values).options.model_dump(include=set(values)).keys()
                == values.keys()
            )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backbone": "overlap"}, "declares no space"),
        ({"backbone": "knn"}, "Choose one with --task"),
        ({"backbone": "crosscbr", "enhancer": "diet"}, "diet is for construction"),
        ({"backbone": "ease", "enhancer": "rdiffbr"}, "no tap"),
        ({"backbone": ["bgcn", "clhe"]}, "different tasks"),
        ({"backbone": "bgcn", "scenario": "variability", "condition": "rho=-5"}, "Unknown condition"),
        ({"backbone": "bgcn", "options": {"bgcn": {"width": [4, 8]}}}, "only `run` sweeps"),
        ({"backbone": "bgcn", "save": "README.md"}, "ends in .toml"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(tune, arguments, message):
    with pytest.raises(UsageError, match=message):
        tune(**arguments)
