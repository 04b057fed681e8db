"""The studies on demo, after one epoch. They share one cache and one folder of records."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import bundlebench
from bundlebench import BundleBenchError, UsageError, registry
from bundlebench.cli import app
from bundlebench.interfaces import Enhancer, Published, Study
from bundlebench.records.store import read_records
from bundlebench.running.request import Request
from bundlebench.studies import Cell, Chart, Method, Panel, PaperTable, Point, Section, Series
from bundlebench_plugins.datasets.demo import Demo
from bundlebench_plugins.scenarios.changing_bundles import with_folds
from bundlebench_plugins.studies.rdiffbr_vectors import TAP, item_vectors
from tests.running.stand_ins import note_fits

ROOT = Path(__file__).parents[2]
CBR = {"backbone": "crosscbr"}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture
def study(out, monkeypatch):
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(out / ".cache"))

    def page(name, **selectors):
        return bundlebench.study(name, **{"epochs": 1, "out": out} | selectors)[0].read_text("utf-8")

    return page


@pytest.fixture
def trained(monkeypatch):
    return note_fits(monkeypatch)


def rows(page, label):
    """The other cells of each row that starts with the label."""
    lines = [line[2:-2].split(" | ") for line in page.splitlines() if line.startswith("| ")]
    return [cells for first, *cells in lines if first == label]


def stored(out, scenario, condition, backbone, enhancer="none", metric="recall@20", **changed):
    """A score of seed 0, read straight from its record."""
    (record,) = [
        r
        for r in read_records(out, "demo")
        if (r.scenario.name, r.backbone.name, r.enhancer, r.seed) == (scenario, backbone, enhancer, 0)
        and [r.backbone, *r.enhancers][-1].changed == changed
    ]
    return next(result for result in record.results if result.condition == condition).metrics[metric]


def test_rdiffbr_main_has_the_records_and_the_gains_of_run(study, trained, tmp_path):
    page = study("rdiffbr-main", **CBR, seeds=2, out=(out := tmp_path / "out"))
    trained.clear()
    count = len(read_records(out))
    scores = bundlebench.run(
        "demo", "crosscbr", ["rdiffbr", "shrink"], "variability", seeds=2, epochs=1, baselines=False, out=out
    )
    assert (trained, len(read_records(out))) == ([], count)
    means = scores.groupby(["enhancer", "condition", "metric"]).value.mean()
    ours, plain = means["rdiffbr"]["rho=-4"], means["none"]["rho=-4"]
    assert rows(page, "+rdiffbr")[0][0] == f"{ours['recall@20']:.4f} / {ours['ndcg@20']:.4f}"
    assert rows(page, "%improv.")[0][0].startswith(f"{ours['recall@20'] / plain['recall@20'] - 1:+.1%}")
    gains = bundlebench.results(out, gains=True, enhancer="rdiffbr", condition="rho=4", metric="recall@20")
    gain = gains.query("against == 'shrink'").iloc[0]
    cell = f"{gain.gain:+z.4f} ± {gain.high - gain.gain:.4f} {gain.verdict}"
    cell += f", at most {gain.high / gain.base:+z.0%}" if gain.verdict == "unclear" else ""
    assert rows(page, "crosscbr + rdiffbr vs shrink")[0][4] == cell
    assert "over 2 seeds" in page

    command = shlex.split(re.search(r"```sh\n(.*)", page)[1])
    again = CliRunner().invoke(app, [*command[1:], "--out", str(out)])
    assert Path(again.stdout.strip()).read_text("utf-8") == page
    assert not trained


def test_rdiffbr_ablations_show_their_own_variants_and_leave_the_board_readable(study, out):
    page = study("rdiffbr-residual", **CBR)
    for label, changed in (("w/o R", {"residual": False}), ("in training only", {"denoise": False})):
        expected = [stored(out, "variability", f"rho={n}", "crosscbr", "rdiffbr", **changed) for n in (-3, 3)]
        assert [row[0] for row in rows(page, f"crosscbr + rdiffbr {label}")] == [f"{x:.4f}" for x in expected]
    assert "one seed" in page and "unclear" not in page

    page = study(
        "rdiffbr-sensitivity", **CBR, options={"rdiffbr-sensitivity": {"weights": [2], "deltas": [0.8]}}
    )
    plain = stored(out, "variability", "rho=3", "crosscbr")
    for name in ("rdiffbr", "shrink"):
        gain = stored(out, "variability", "rho=3", "crosscbr", name, delta=0.8) - plain
        assert float(rows(page, f"{name}, δ = 0.8")[0][1]) == pytest.approx(gain, abs=1e-4)

    bundlebench.leaderboard(out, check=True)
    board = (out / "demo/README.md").read_text("utf-8")
    assert "studies/rdiffbr-sensitivity.md" in board
    assert "delta=0.8" in board and "delta=0.8" not in re.sub(r"(?s)<details>.*?</details>", "", board)


def test_overhead_is_the_ratio_of_the_recorded_epochs(study, out):
    page = study("rdiffbr-overhead", **CBR)
    runs = bundlebench.results(out, backbone="crosscbr").query("seed == 0 and variant == 'epoch cap 1'")
    seconds = runs.groupby("enhancer").epoch_seconds.first()
    assert rows(page, "crosscbr + rdiffbr")[0][1] == f"{seconds['rdiffbr'] / seconds['none'] - 1:+z.1%}"


def test_the_vectors_are_those_of_the_model(study):
    class Inside(Study):
        name, tasks, scenarios, backbones = "inside", ("recommendation",), ("variability",), ("crosscbr",)

        def sections(self, lab):
            (model,) = lab.fitted(Method("crosscbr", "shrink"))
            view = model.conditions["rho=3"].view
            seen.update(members=view.bundle_item, items=item_vectors(model), shrunk=model.tapped(TAP, view))
            return []

    seen = {}
    study(Inside)
    # CrossCBR's vector is the mean of the bundle's items, and shrink halves it.
    means = seen["members"] @ seen["items"] / seen["members"].sum(1).clip(1)[:, None]
    np.testing.assert_allclose(seen["shrunk"], means / 2, atol=1e-6)

    low, middle, high, far, near = map(float, rows(study("rdiffbr-embeddings"), "crosscbr")[0])
    assert low > middle > high and far > near > 0  # a mean of fewer items varies more


def test_a_bundle_left_with_one_item_is_nearest_to_it(study):
    data = bundlebench.load("demo")
    kept = with_folds(data.splits["recommendation"][0].train, range(2)).bundle_item
    bundle = np.flatnonzero(kept.sum(1) == 1)[0]
    page = study("rdiffbr-case", options={"rdiffbr-case": {"bundle": int(data.bundles[bundle])}})
    assert rows(page, f"{data.titles[kept[[bundle]].indices[0]]} (1.00) ●")
    with pytest.raises(UsageError, match="has no bundle 'x'"):
        study("rdiffbr-case", options={"rdiffbr-case": {"bundle": "x"}})


def test_diet_main_puts_the_enhancers_on_clhe_alone(study, out):
    page = study("diet-main", backbone=["transformer", "clhe"])
    assert not rows(page, "transformer + iid")
    for name in ("iid", "pid", "discount", "diet"):
        tail, overall = (row[2] for row in rows(page, f"clhe + {name}"))
        assert tail == f"{stored(out, 'pop-to-lt', 'ratio=0.3', 'clhe', name, 'recall@40'):.4f}"
        assert overall == f"{stored(out, 'standard', 'all', 'clhe', name, 'recall@40'):.4f}"
    assert rows(page, "lt-to-pop")[0][2].startswith(
        f"{stored(out, 'lt-to-pop', 'ratio=0.3', 'clhe', 'diet'):.4f}"
    )
    others = [("transformer",), ("clhe",), ("clhe", "iid"), ("clhe", "pid"), ("clhe", "discount")]
    *others, ours = (stored(out, "pop-to-lt", "ratio=0.3", *method) for method in [*others, ("clhe", "diet")])
    line = re.search(r"demo & R@20 .*", (out / "demo/studies/diet-main.tex").read_text("utf-8"))[0]
    assert rf"\textbf{{{max(*others, ours):.4f}}}" in line
    assert line.endswith(f"{ours / max(others) - 1:+z.1%} \\\\".replace("%", r"\%"))


def test_the_teacher_alone_is_the_fit_that_taught_and_can_be_verified(study, out, trained):
    page = study("diet-distillation")
    assert not any(label.startswith("diet-teacher(") for label in trained)  # the study's row has options
    feature = stored(out, "pop-to-lt", "ratio=0.3", "clhe", "diet", distil="feature")
    assert rows(page, "clhe + diet feature")[0][0] == f"{feature:.4f}"
    assert len(rows(page, "diet-teacher alone")) == 2
    command = re.search(r"bundlebench (run .*diet-teacher.*)", (out / "demo/runs.md").read_text("utf-8"))[1]
    assert CliRunner().invoke(app, [*shlex.split(command), "--out", str(out)]).exit_code == 0
    assert "diet-teacher" not in set(bundlebench.run("demo", all=True, dry_run=True, out=out).method)


def test_ratios_modalities_and_backbones_show_the_records(study, out):
    page = study("diet-ratios")
    expected = [f"{stored(out, 'pop-to-lt', 'ratio=0.1', 'clhe', name):.4f}" for name in ("none", "diet")]
    assert rows(page, "0.1")[0][1:3] == expected
    page = study("diet-modalities")
    for label, option in (("ui", "feedback"), ("mm", "content"), ("bi", "id")):
        expected = stored(out, "standard", "all", "clhe", **{option: False})
        ablation, whole = rows(page, f"clhe w/o {label}")[1], rows(page, "clhe all views")[1]
        assert ablation[0] == f"{expected:.4f}"
        assert float(ablation[4].split()[0]) == pytest.approx(expected - float(whole[0]), abs=2e-4)
    page = study("diet-backbones", backbone=["clhe", "knn", "crosscbr"])
    assert rows(page, "clhe + diet")[1][0] == f"{stored(out, 'standard', 'all', 'clhe', 'diet'):.4f}"
    assert "- crosscbr: crosscbr is not for construction." in page and "- knn + diet: it has no tap" in page


def test_rankings_agree_with_the_evaluator(study, out):
    study("diet-ratios")
    hit_rate = stored(out, "pop-to-lt", "ratio=0.3", "clhe", "diet", "hit-rate@10")
    assert rows(study("diet-case"), "top 10 of clhe + diet")[0][1] == f"{hit_rate:.1%}"


def test_a_backbone_that_scores_all_alike_gives_chance_to_every_target(study):
    class Flat(registry.find("backbone", "popularity")):
        name = "flat"

        def scorer(self, view):
            return lambda queries: torch.zeros(len(queries), view.items)

    page = study("diet-scores", backbone=Flat)
    assert rows(page, "popular")[0][2] == rows(page, "long-tail")[0][2] == "0.0025"  # 1 / 397 or so


class Other(Demo):
    name = "other_shop"


class Same(Enhancer):
    name, trains, needs = "my_own", False, (TAP,)


def test_a_strangers_enhancer_meets_the_papers_on_every_dataset(study, out):
    page = study("rdiffbr-main", dataset=["demo", Other], **CBR, enhancer=Same, against="shrink")
    assert rows(page, "crosscbr + my_own vs plain") == [["+0.0000"] * 5]
    assert rows(page, "crosscbr + my_own vs shrink") and not rows(page, "+rdiffbr")
    assert "--enhancer my_own --against shrink" in page
    latex = (out / "other_shop/studies/rdiffbr-main.tex").read_text("utf-8")
    assert r"\multicolumn{10}{c}{demo} & \multicolumn{10}{c}{other\_shop}" in latex
    assert re.search(r"\n\+my\\_own( & [^&]+){20}\\\\", latex)


def test_published_figures_stand_beside_uncapped_runs_only(study):
    class Cited(registry.find("backbone", "crosscbr")):
        name, revision, presets = "cited", 1, {"demo": {"epochs": 1}}
        published = (Published("demo", 0.5, 0.25, "A paper", scenario="variability", condition="rho=2"),)

    selectors = {"backbone": Cited, "enhancer": "shrink", "against": "none"}
    assert rows(study("rdiffbr-main", **selectors, epochs=None), "cited at rho=2")[0][0] == "0.5000 / 0.2500"
    assert "A paper" not in study("rdiffbr-main", **selectors)


class Bare(Demo):
    name = "bare"

    def load(self, data_dir):
        return replace(super().load(data_dir), user_bundle=None, user_item=None)


class Wordless(Demo):
    name = "wordless"

    def load(self, data_dir):
        return replace(super().load(data_dir), items=None, features={})


@pytest.mark.parametrize(
    ("name", "selectors", "message"),
    [
        ("rdiffbr-mian", {}, "Did you mean 'rdiffbr-main'"),
        ("rdiffbr-main", {"dataset": ["demo", Bare]}, "does not fit bare: it is about recommendation"),
        ("diet-main", {"dataset": Bare}, "needs user-item feedback"),
        ("diet-scores", {"dataset": Bare}, "needs user-item feedback"),
        ("diet-case", {"dataset": Wordless}, r"clhe \+ diet: it has no tap"),
        ("rdiffbr-main", {"enhancer": "diet"}, "diet is not for recommendation"),
        ("diet-ratios", {"enhancer": "iid"}, "These do: rdiffbr-main, diet-main"),
        ("diet-main", {"options": {"rdiffbr": {"delta": 1}}}, "not part of this run"),
        ("rdiffbr-sensitivity", {"options": {"rdiffbr-sensitivity": {"deltas": [7]}}}, "deltas=7"),
    ],
)
def test_mistakes_are_refused_before_any_training(name, selectors, message, trained, tmp_path):
    with pytest.raises(UsageError, match=message):
        bundlebench.study(name, **selectors, out=tmp_path / "out")
    assert not trained and not (tmp_path / "out").exists()


class Wordy(Study):
    """Of <b>bold</b> claims."""

    name, tasks, backbones = "../wordy", ("construction",), ("popularity",)
    figures = 2

    def sections(self, lab):
        chart = Chart([Panel("a]b", "x", "y", [Series("s", 0, [Point(0, 1)])])])
        yield Section("*", "<script>", pd.DataFrame({"a|b": ["[x](y)"]}), *[chart] * self.figures)

    def latex(self, labs):
        yield PaperTable("100%", [[[Cell(r"\input{x}", bold=True), "ρ"]]])


def test_text_stays_text_and_only_the_studys_own_files_are_replaced(tmp_path, monkeypatch):
    (path,) = bundlebench.study(Wordy, out=tmp_path)
    page, latex = path.read_text("utf-8"), path.with_suffix(".tex").read_text("utf-8")
    assert path.parent == tmp_path / "demo/studies"
    assert "<script>" not in page and "<b>" not in page and r"| a\|b |" in page and r"\[x\](y)" in page
    assert r"\textbf{\textbackslash{}input\{x\}} & $\rho$" in latex and r"\caption{100\%}" in latex
    monkeypatch.setattr(Wordy, "figures", 1)
    bundlebench.study(Wordy, out=tmp_path)
    assert len(list(path.parent.glob("figures/*"))) == 1
    path.write_text("My notes")
    with pytest.raises(UsageError, match="not replaced"):
        bundlebench.study(Wordy, out=tmp_path)


def test_a_failed_trial_leaves_no_page_and_a_board_that_follows_its_records(study, tmp_path):
    class Broken(Same):
        def tap(self, name, values, ids):
            raise RuntimeError("broken")

    with pytest.raises(BundleBenchError, match="broken"):
        study("rdiffbr-main", **CBR, enhancer=Broken, against="none", out=tmp_path)
    assert bundlebench.leaderboard(tmp_path, check=True) and not (tmp_path / "demo/studies").exists()


@pytest.mark.parametrize(("paper", "fits"), [("rdiffbr", 6 * 4), ("diet", 6 * 5)])
def test_a_papers_config_plans_its_grid(paper, fits, tmp_path):
    config = ROOT / f"configs/{paper}.toml"
    assert set(Request.of(config).dataset) <= set(registry.plugins("dataset"))
    plan = bundlebench.run("demo", config=config, dry_run=True, out=tmp_path).query("status == 'to run'")
    backbones = registry.find("study", f"{paper}-main").backbones
    assert len({method for method in plan.method if method.split()[0] in backbones}) == fits
