"""A result changes its identity whenever its numbers could change, and at no other time."""

import json
import shutil
import sys
import threading
from importlib import reload
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import create_model

import bundlebench
from bundlebench import registry
from bundlebench.data import TextEncoder, embedding
from bundlebench.fitting.method import configure, options_class
from bundlebench.fitting.revisions import revision
from bundlebench.interfaces import Metric
from bundlebench.records.identity import same_data
from bundlebench.records.store import read_records
from bundlebench.records.tables import tables
from bundlebench.running.scenario_data import describe
from bundlebench_plugins.baselines.trivial import Popularity
from bundlebench_plugins.construction.parts.feedback import LightGCN
from bundlebench_plugins.enhancers.diet import Teacher
from tests.running.stand_ins import SHOP, FactorOptions, Factors, note_fits

BOARDS = Path(__file__).parents[2] / "leaderboards"
FORMAT_1 = Path(__file__).with_name("records-format-1")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the labels of the fits that a run trained."""
    labels = note_fits(monkeypatch)
    monkeypatch.setattr("bundlebench.boards.figures._draw", lambda panels: "<svg/>")

    def run(backbone=Factors, dataset="demo", **arguments):
        labels.clear()
        bundlebench.run(dataset, backbone, **{"baselines": False, "out": tmp_path / "out"} | arguments)
        return list(labels)

    return run


def pending(tmp_path, backbone=Factors, dataset="demo", **arguments):
    table = bundlebench.run(
        dataset, backbone, baselines=False, out=tmp_path / "out", dry_run=True, **arguments
    )
    return table.method[table.status == "to run"].tolist()


def ranked(tmp_path):
    return [
        row
        for table in tables(read_records(tmp_path / "out"))
        if not table.superseded
        for row in table.ranked
    ]


def with_options(monkeypatch, **fields):
    monkeypatch.setitem(
        Factors.__annotations__, "options", create_model("O", __base__=FactorOptions, **fields)
    )


def test_a_new_option_keeps_results_and_new_seeds_join_their_row(run, tmp_path, monkeypatch):
    run()
    with_options(monkeypatch, extra=(float, 1.0))
    assert run(seeds=2) == ["factors"]
    assert [list(row.records) for row in ranked(tmp_path)] == [[0, 1]]
    assert pending(tmp_path, options={"factors": {"extra": 2}}) == ["factors(extra=2.0)"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda patch: with_options(patch, width=(int, 4)),
        lambda patch: patch.setattr(Factors, "presets", {"demo": {"width": 4}}),
        lambda patch: patch.setattr(Factors, "revision", 2),
    ],
)
def test_an_edit_replaces_results_and_undoing_it_ranks_the_first_again(run, tmp_path, edit):
    run()
    keys = [ranked(tmp_path)[0].record.key]
    for _ in range(2):
        with pytest.MonkeyPatch.context() as patch:
            edit(patch)
            assert run() == (["factors"] if len(keys) == 1 else [])
            keys += [row.record.key for row in ranked(tmp_path)]
        assert run() == []
        keys += [row.record.key for row in ranked(tmp_path)]
    assert keys == [keys[0], keys[1]] * 2 + keys[:1] and keys[0] != keys[1]


def test_a_new_metric_or_cut_off_keeps_results_and_comes_from_the_cached_fit(run, tmp_path, monkeypatch):
    class Hits(Metric):
        name, revision, cutoffs = "hits", 1, (20,)

        def measure(self, ranking, k):
            return ranking.hits.sum(1)

    def measured():
        return set(bundlebench.results(tmp_path / "out").metric)

    run()
    installed = registry.plugins
    monkeypatch.setattr(
        registry, "plugins", lambda kind: installed(kind) | ({"hits": Hits} if kind == "metric" else {})
    )
    assert pending(tmp_path) == [] and pending(tmp_path, metric="hits") == ["factors"]
    assert run(metric="recall@5") == run(metric="ndcg@3") == []
    assert {"hits@20", "recall@5", "ndcg@3"} < measured() and len(read_records(tmp_path / "out")) == 1
    assert pending(tmp_path, metric=["hits", "recall@5"]) == []
    monkeypatch.setattr(Hits, "revision", 2)
    assert pending(tmp_path) == ["factors"]


def test_only_content_that_a_method_reads_replaces_its_results(run, tmp_path):
    shop = shutil.copytree(SHOP, tmp_path / "shop")
    arguments = {"backbone": ["knn", "tfidf"], "dataset": shop, "task": "construction"}
    run(**arguments)
    np.save(shop / "media.npy", np.ones((72, 2)))
    assert pending(tmp_path, **arguments) == []
    run("popularity", shop, task="construction")
    assert {row.name for row in ranked(tmp_path)} == {"knn", "tfidf", "popularity"}

    titles = (shop / "items.csv").read_text()
    (shop / "items.csv").write_text(
        titles.replace("e", "a").replace("itam,titla,catagory", "item,title,category")
    )
    assert pending(tmp_path, **arguments) == ["tfidf"]
    run("pair-counts", shop, task="construction")
    assert {row.name for row in ranked(tmp_path)} == {"knn", "popularity", "pair-counts"}
    (shop / "items.csv").write_text(titles)
    assert run(**arguments) == [] and "tfidf" in {row.name for row in ranked(tmp_path)}


def test_a_plugin_gets_only_what_it_declares_and_a_subclass_gets_all(run):
    seen = {}

    class Curious(Popularity):
        name = "curious"

        def scorer(self, view):
            seen[self.name] = set(view.content)
            return super().scorer(view)

    class Modest(Curious):
        name, reads = "modest", ("media",)

    run([Curious, Modest], task="construction")
    assert seen == {"curious": {"texts", "categories", "text", "media"}, "modest": {"media"}}


@pytest.mark.parametrize(
    ("changed", "replaced"),
    [(Teacher, ["multidae + diet"]), (LightGCN, ["multidae", "multidae + diet"]), (TextEncoder, [])],
)
def test_a_changed_teacher_or_feedback_model_replaces_what_used_it(
    run, tmp_path, monkeypatch, changed, replaced
):
    arguments = {"backbone": "multidae", "enhancer": "diet", "epochs": 1}
    run(**arguments)
    monkeypatch.setattr(changed, "revision", 2)
    assert pending(tmp_path, **arguments) == replaced
    assert [label for label in run(**arguments) if "multidae" in label] == replaced


def test_a_changed_text_encoder_replaces_what_embedded_titles(run, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "_encode", lambda texts: np.eye(len(texts), 4, dtype="f4"))
    arguments = {"backbone": "multidae", "dataset": SHOP, "epochs": 1}
    run(**arguments)
    monkeypatch.setattr(TextEncoder, "revision", 2)
    assert pending(tmp_path, **arguments) == ["multidae"]


@pytest.mark.parametrize(
    "source",
    [
        "import helper\ndef sign(): return helper.sign()",
        "def sign():\n import helper\n return helper.SIGN",
        "lazy import helper\ndef sign(): return helper.sign()",
        "lazy from helper import SIGN\ndef sign(): return SIGN",
    ],
)
def test_an_edited_helper_module_trains_again(run, tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "helper", None)
    del sys.modules["helper"]
    scores = []
    for sign in ("1", "-1", "1"):
        (tmp_path / "helper.py").write_text(f"SIGN = {sign}\ndef sign(): return SIGN")
        reload(__import__("helper"))
        scope = {"Popularity": Popularity, "__name__": "script"}
        exec(
            f"{source}\nclass Mine(Popularity):\n def scorer(self, view):\n"
            "  s = super().scorer(view)\n  return lambda q: sign() * s(q)",
            scope,
        )
        run(scope["Mine"], task="recommendation")
        scores += [row.score().mean for row in ranked(tmp_path)]
    assert scores[0] == scores[2] > 5 * scores[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.full((2,), n),
        lambda n: pd.DataFrame({"a": [n]}),
        lambda n: SimpleNamespace(rate=n),
        lambda n: {"a", str(n)},
        lambda n: np.float32(n),
        lambda n: FactorOptions(width=n),
        lambda n: torch.nn.Dropout(n / 10),
    ],
)
def test_a_global_of_any_type_counts(make):
    def of(value):
        scope = {"Popularity": Popularity, "VALUE": value, "__name__": "notebook"}
        exec("class Mine(Popularity):\n def scorer(self, view): return VALUE", scope)
        return revision(scope["Mine"])

    assert of(make(1)) == of(make(1)) != of(make(2))
    assert of(lock := threading.Lock()) != of(lock)


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
def test_annotations_and_lazy_imports_leave_a_revision_as_it_was(future, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "annotated", None)
    del sys.modules["annotated"]
    (tmp_path / "annotated.py").write_text(
        f"{future}lazy from math import sqrt\n"
        "from tests.running.stand_ins import FactorOptions, Factors\n"
        "class Mine(Factors):\n options: FactorOptions\n table: KnownOnlyToATypeChecker\n"
        " def root(self): return sqrt(4)"
    )
    mine = __import__("annotated").Mine
    before = revision(mine)
    assert options_class(mine) is FactorOptions and mine.root(None) == 2
    assert revision(mine) == before


def test_records_of_format_1_open_whole_and_trained_ones_are_finished(tmp_path):
    """The files are never made again: they stand for the records that users hold."""
    shutil.copytree(FORMAT_1, out := tmp_path / "out")
    stored = {each["key"]: each for each in map(json.loads, map(Path.read_bytes, out.rglob("*.json")))}
    for record in read_records(out):
        old, new = stored.pop(record.key), record.model_dump(mode="json")
        for part in (new["scenario"], new["backbone"], *new["enhancers"]):
            # An enhancer had at most one control, and named no scenario.
            (part["control"],), _ = part["control"] or [None], part.pop("judged_on")
        assert all(new[name] == old[name] for name in old.keys() - {"format", "dataset", "environment"})
        assert all(
            new[part][n] == v
            for part in ("dataset", "environment")
            for n, v in old[part].items()
            if n != "selector"
        )
    assert not stored
    assert pending(tmp_path, "crosscbr", enhancer="shrink", epochs=2) == []
    bundlebench.leaderboard(out)
    assert "--dataset ./shop --column item=SKU" in (out / "shop" / "runs.md").read_text("utf-8")


@pytest.mark.parametrize("board", sorted(path.parent.name for path in BOARDS.glob("*/records")))
def test_every_ranked_committed_record_matches_todays_plugins(board, real_data):
    data = bundlebench.load(board, real_data)
    records = read_records(BOARDS, board)
    assert not any(table.superseded or row.superseded for table in tables(records) for row in table.rows)
    described = {task: describe(data, task, BOARDS) for task in data.splits}
    for record in records:
        assert same_data(record, described[record.task]) and (record.ties == "shuffle" or record.costs.epochs)
        view = data.splits[record.task][0].train
        for kind, part in zip(["scenario", "backbone", *["enhancer"] * 9], record.parts, strict=False):
            assert configure(registry.find(kind, part.name), data.preset, view, part.changed).matches(part), (
                part.name
            )
