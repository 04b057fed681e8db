import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bundlebench
from bundlebench.boards.writing import summary
from bundlebench.cli import app
from bundlebench.records.comparisons import gaps
from bundlebench.records.frames import gains_frame, results_frame
from bundlebench.records.store import write_record
from bundlebench.records.tables import tables
from tests.boards.factory import part, record

LATER = "2026-02-02T00:00:00+00:00"


def seeds(backbone, recall, *enhancers, count=3, **fields):
    return [record(backbone, recall + seed / 100, *enhancers, seed=seed, **fields) for seed in range(count)]


@pytest.mark.parametrize(
    "other",
    [
        {"fingerprint": "f2"},
        {"protocol": 2},
        {"epoch_cap": 3},
        {"tuning_trials": 20, "backbone": part("a", changed={"width": 16})},
        {"backbone": part("a", changed={"width": 8})},
        {"backbone": part("a", revision="2")},
        {"backbone": part("a", options={"width": 8})},
        {"scenario": part("standard", revision="2")},
        {"scenario": part("standard", changed={"share": 0.1})},
    ],
)
def test_unlike_runs_are_never_pooled_or_ranked_together(other):
    records = [record("a", 0.2), record(**{"backbone": "a"} | other, recall=0.4, seed=1, created=LATER)]
    found = tables(records)
    assert sorted(row.score().mean for table in found for row in table.rows) == pytest.approx([0.2, 0.4])
    assert all(len(table.ranked) == 1 for table in found)
    assert results_frame(records).variant.nunique() == 2


def test_the_highest_declared_revision_or_else_the_latest_code_is_ranked():
    declared = [record(part("a", "10"), 0.1), record(part("a", "9"), 0.2, created=LATER)]
    hashed = [
        record(part("b", "ffff000011112222"), 0.4),
        record(part("b", "1234567812345678"), 0.3, created=LATER),
    ]
    assert [row.score().mean for row in tables(declared + hashed)[0].ranked] == pytest.approx([0.3, 0.1])


def test_a_seed_that_ran_twice_counts_once():
    frame = results_frame([record("a", 0.3, created=LATER), record("a", 0.2)])
    assert frame[frame.metric == "recall@20"].value.tolist() == pytest.approx([0.3])


def test_gains_pair_the_same_backbone_on_shared_seeds_and_the_control():
    records = [
        *seeds("a", 0.20, count=5),
        *seeds(part("a", changed={"width": 8}), 0.50),
        *seeds("a", 0.25, part("denoise", control="halve")),
        *seeds("a", 0.26, "halve"),
        *seeds("a", 0.90, "halve", epoch_cap=1),
        *seeds("b", 0.90, "halve"),
    ]
    frame = gains_frame(records).query("metric == 'recall@20'").round(6)
    assert sorted(frame[["enhancer", "against", "base", "gain", "verdict", "seeds"]].to_numpy().tolist()) == [
        ["denoise", "halve", 0.27, -0.01, "hurts", 3],
        ["denoise", "none", 0.21, 0.05, "helps", 3],
        ["halve", "none", 0.21, 0.06, "helps", 3],
    ]


def test_the_luckiest_of_equal_methods_is_seldom_clearly_ahead():
    random = np.random.default_rng(0)

    def has_a_false_verdict():
        runs = [record(name, random.random(64), seed=seed) for name in "abcdef" for seed in range(3)]
        return any(gap.gain.is_clear for gap in gaps(*tables(runs)[0].ranked).values())

    assert sum(has_a_false_verdict() for _ in range(100)) <= 5


def test_an_empty_condition_has_a_reason_and_no_value():
    records = [record("a", {"ratio=0.1": None, "ratio=0.5": 0.2})]
    empty = results_frame(records).query("condition == 'ratio=0.1'")
    assert empty.value.isna().all() and set(empty.note) == {"no target is rare enough"}
    assert "no target is rare enough" in summary(records) and "0.0000" not in summary(records)


def test_the_summary_gives_scores_and_gains():
    text = summary(seeds("a", 0.2) + seeds("a", 0.23, "halve"))
    assert "0.2100 ± 0.0248" in text and "+0.0300 ± 0.0000 helps" in text


@pytest.mark.parametrize(
    ("format", "shown"), [("plain", " 0.0000 "), ("latex", " 0.0000 "), ("csv", "e-05,")]
)
def test_a_tiny_gain_is_rounded_for_readers_and_exact_for_programs(tmp_path, format, shown):
    for each in seeds("alpha", 0.2, count=1) + seeds("alpha", 0.20003, "diet", count=1):
        write_record(tmp_path, each)
    flags = ["--gains", "--metric", "recall@20", "--format", format]
    assert shown in CliRunner().invoke(app, ["results", "--out", str(tmp_path), *flags]).stdout


def test_results_filters_and_names_the_nearest_match(tmp_path):
    for each in seeds("alpha", 0.2) + seeds("beta", 0.3) + seeds("beta", 0.4, "diet", "iid"):
        write_record(tmp_path, each)
    flags = ["--backbone", "beta", "--enhancer", "diet+iid", "--metric", "recall@20", "--dataset", "./shop/"]
    frame = pd.read_csv(
        io.StringIO(CliRunner().invoke(app, ["results", "--out", str(tmp_path), *flags]).stdout)
    )
    assert frame.value.tolist() == pytest.approx([0.40, 0.41, 0.42])
    assert frame.loc[0, ["queries", "epochs", "epoch_seconds", "peak_mib"]].tolist() == [64, 5, 2, 400]
    with pytest.raises(bundlebench.UsageError, match="Did you mean 'alpha'"):
        bundlebench.results(tmp_path, backbone="alpah")
