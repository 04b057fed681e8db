import shutil

import pytest

import bundlebench
from bundlebench import UsageError, registry
from bundlebench.records.store import read_records
from bundlebench.running.config import overridden, write_config
from bundlebench.running.request import Request
from tests.running.stand_ins import SHOP, Factors, command

SWEEP = """
dataset = "shop"
backbone = ["crosscbr"]
epochs = 1
baselines = false
out = "boards"

[options.crosscbr]
width = [4, 8]
layers = [1, 2]
patience = "null"
"""


@pytest.fixture
def config(tmp_path):
    shutil.copytree(SHOP, tmp_path / "study" / "shop")
    (tmp_path / "study" / "sweep.toml").write_text(SWEEP)
    return tmp_path / "study" / "sweep.toml"


def test_a_config_sweeps_and_its_paths_start_at_the_file(config):
    assert command("run", "--config", config) == 0
    tried = [record.backbone.options for record in read_records(config.parent / "boards")]
    assert sorted((options["width"], options["layers"]) for options in tried) == [
        (4, 1),
        (4, 2),
        (8, 1),
        (8, 2),
    ]


def test_flags_override_the_config_option_by_option(config, tmp_path):
    flags = ["--set", "crosscbr.layers=3", "--epochs", 2, "--out", tmp_path / "other"]
    assert command("run", "--config", config, *flags) == 0
    records = read_records(tmp_path / "other")
    found = [(r.backbone.options["width"], r.backbone.options["layers"], r.epoch_cap) for r in records]
    assert sorted(found) == [(4, 3, 2), (8, 3, 2)]
    assert "scheduler" not in overridden({"scheduler": "x"}, {"workers": 2})


def test_a_config_saved_on_windows_reads_the_same(config):
    clean = Request.of(config)
    config.write_text(SWEEP, encoding="utf-8-sig", newline="\r\n")
    assert Request.of(config) == clean


def test_a_written_config_reads_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.csv").touch()
    options = {"a.b": {"none": None, "text": 'é "\\', "pair": [0.5, 1e-7], "tail": "slow.csv"}}
    write_config(tmp_path / "deep" / "c.toml", {"options": options, "epochs": None}, "two\nlines")
    expected = {"a.b": options["a.b"] | {"tail": str(tmp_path / "slow.csv")}}
    assert Request.of(tmp_path / "deep" / "c.toml") == Request(options=expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backbones = 'ease'", "Unknown setting 'backbones'. Did you mean 'backbone'"),
        ("backbone = ease", "cannot be read.*line 1"),
        ("backbone = 'ease'\nseeds = 0", "seeds=0"),
        ("backbone = 'ease'\nout = 3", "out=3: Input is not a valid path"),
        ("backbone = 'ease'\nworkers = 'two'", "workers=two"),
        ("backbone = 'ease'\n[ease]\npenalties = [1]", r"go under \[options.ease\]"),
        ("backbone = 'ease'\n[options.ease]\npenalty = [1]", "Did you mean 'penalties'"),
        ("backbone = 3", "backbone=3"),
        ("backbone = [3]", "3 is not"),
    ],
)
def test_a_mistake_in_a_config_is_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        bundlebench.run(config=tmp_path / "c.toml", out=tmp_path / "out")


def test_an_absent_config_is_bad_usage(tmp_path, capsys):
    assert command("run", "--config", tmp_path / "none.toml") == 2
    assert "none.toml cannot be read" in capsys.readouterr().err


def test_a_dry_run_trains_and_writes_nothing(tmp_path, capsys):
    flags = ["--backbone", "crosscbr", "--enhancer", "diet", "--no-baselines", "--out", tmp_path / "out"]
    assert command("run", "--dry-run", *flags) == 0
    printed = capsys.readouterr()
    assert "diet is not for recommendation" in printed.out
    assert "1 to run, 0 finished, 1 skipped. No record gives an estimate" in printed.err
    assert not list(tmp_path.iterdir())


def test_options_for_a_control_do_not_stop_a_run_without_controls():
    experiment = {"backbone": "crosscbr", "enhancer": "rdiffbr", "options": {"shrink": {"delta": 0.3}}}
    plan = bundlebench.run(**experiment, scenario="variability", baselines=False, dry_run=True)
    assert set(plan.method) == {"crosscbr", "crosscbr + rdiffbr"}


def test_a_run_without_controls_does_not_need_them_installed(monkeypatch):
    monkeypatch.setattr(registry.find("enhancer", "rdiffbr"), "control", "absent")
    experiment = {"backbone": "crosscbr", "enhancer": "rdiffbr", "scenario": "variability"}
    plan = bundlebench.run(**experiment, baselines=False, dry_run=True)
    assert set(plan.method) == {"crosscbr", "crosscbr + rdiffbr"}


def test_a_dry_run_counts_a_fit_that_has_a_record_but_is_not_cached(tmp_path, monkeypatch):
    experiment = {"backbone": "crosscbr", "epochs": 1, "baselines": False, "out": tmp_path / "out"}
    bundlebench.run(**experiment)
    (costs,) = (record.costs for record in read_records(tmp_path / "out"))

    def seconds(**more):
        return bundlebench.run(**experiment, enhancer="shrink", dry_run=True, **more).seconds.sum()

    assert seconds() == pytest.approx(costs.evaluate_seconds)
    assert seconds(kernels="dgl") == pytest.approx(costs.train_seconds + costs.evaluate_seconds)
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "another machine"))
    assert seconds() == pytest.approx(costs.train_seconds + costs.evaluate_seconds)


def test_a_dry_run_says_why_and_estimates_from_the_records(tmp_path):
    experiment = {"backbone": Factors, "baselines": False, "out": tmp_path}
    bundlebench.run(**experiment, epochs=2)
    (costs,) = (record.costs for record in read_records(tmp_path))

    def planned(**changes):
        return bundlebench.run(**experiment, **changes, dry_run=True)

    seeds = planned(epochs=2, seeds=2)
    assert seeds.status.tolist() == ["finished", "to run"]
    assert seeds.why[1] == "the nearest record has another seed"
    assert seeds.seconds[1] == pytest.approx(costs.train_seconds + costs.evaluate_seconds)
    longer = planned()
    assert longer.why[0] == "the nearest record has another epoch cap"
    assert longer.seconds[0] == pytest.approx(2 * costs.train_seconds + costs.evaluate_seconds)
    assert planned(epochs=2, options={"factors": {"width": 2}}).why[0].endswith("other options of factors")
    shared = planned(epochs=2, scenario=["variability", "replacement"])
    assert shared.seconds.sum() == pytest.approx(costs.train_seconds + 2 * costs.evaluate_seconds)
    assert planned(epochs=2, seeds=2, verify=True).status.tolist() == ["to run", "skipped"]
