import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bundlebench
from bundlebench import DataError, UsageError
from bundlebench.cli import app
from bundlebench.interfaces import Backbone, Dataset, Tables
from bundlebench.submissions import scoring as submissions
from bundlebench.submissions.exporting import ROLES


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def scores(frame):
    return frame.set_index(["condition", "metric"]).value.dropna().to_dict()


class Shop(Dataset):
    """Small enough for folds. Its ids look like numbers, and suit both tasks."""

    name = "shop"

    def load(self, data_dir):
        random = np.random.default_rng(0)

        def links(left, right, each):
            ids = np.repeat(np.arange(150), each), random.integers(150, size=150 * each)
            return pd.DataFrame(
                {role: [f"{n:03}" for n in its] for role, its in zip((left, right), ids, strict=True)}
            )

        return Tables(links("bundle", "item", 6), links("user", "bundle", 10), links("user", "item", 8))


class Counting(Backbone):
    """Candidates by their count in the view's bundles."""

    name = "counting"

    def scorer(self, view):
        counts = view.bundle_item.sum(int(view.task == "recommendation"))
        return lambda queries: np.tile(counts, (len(queries), 1))


def counting_from_files(folder, role):
    """The same method, in another framework."""
    for queries in sorted(folder.glob("test/**/queries.csv")):
        changed = queries.with_name("bundle_item.csv")
        counts = read(changed if changed.exists() else folder / "train/bundle_item.csv")[role].value_counts()
        candidates = read(folder / "candidates.csv")
        candidates["score"] = candidates.candidate.map(counts).fillna(0) - 100
        yield read(queries).merge(candidates, how="cross")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("task", "scenario", "role", "folds"),
    [("recommendation", "replacement", "bundle", 1), ("construction", "pop-to-lt", "item", 5)],
)
def test_a_method_scores_the_same_from_exported_files_as_inside(task, scenario, role, folds):
    folders = bundlebench.export(Shop, "exported", scenario=scenario)
    assert len(folders) == folds
    pd.concat(part for folder in folders for part in counting_from_files(folder, role)).to_csv(
        "r.csv", index=False
    )
    outside = bundlebench.score("r.csv", Shop, "outside", scenario=scenario)
    inside = bundlebench.run(Shop, Counting, scenario=scenario, baselines=False)
    assert scores(outside) == scores(inside) and max(scores(inside).values()) > 0
    assert set(outside.task) == {task} and set(outside.variant) == {"submitted"}


def test_an_export_holds_no_test_label_and_replaces_nothing(tmp_path):
    assert CliRunner().invoke(app, ["data", "export", "demo"]).exit_code == 0
    data = bundlebench.load("demo")
    for task, (queries, candidates) in {
        "recommendation": (data.users, data.bundles),
        "construction": (data.bundles, data.items),
    }.items():
        test = data.splits[task][0].test
        rows, columns = test.targets.nonzero()
        labels = set(zip(queries[test.queries.ids[rows]], candidates[columns], strict=True))
        tables = [read(path) for path in (tmp_path / "exported" / task).rglob("*.csv")]
        # Ids of different kinds may be spelt alike, so only tables of the task's two kinds can hold a label.
        tables = [table for table in tables if tuple(table) in (ROLES[task], ("query", "candidate"))]
        assert len(tables) == 4
        assert not any(labels & set(table.itertuples(index=False, name=None)) for table in tables)
    with pytest.raises(UsageError, match="not empty"):
        bundlebench.export("demo", "exported")


@pytest.fixture(scope="module")
def answers():
    """One test user, a bundle that they have, one of their targets, and the recall of finding it."""
    data = bundlebench.load(Shop)
    test = data.splits["recommendation"][0].test
    known, targets = (data.bundles[matrix[[0]].indices] for matrix in (test.queries.known, test.targets))
    return data.users[test.queries.ids[0]], known[0], targets[0], 1 / len(targets) / len(test), len(test)


@pytest.fixture
def submit(tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "write_boards", lambda out, datasets: [])

    def submit(text, name="mine", task="recommendation", **settings):
        (tmp_path / "r.csv").write_bytes(text.encode())
        return bundlebench.score("r.csv", Shop, name, task=task, **settings)

    return submit


@pytest.mark.parametrize(
    "text",
    [
        "query,candidate,score\n{user},{known},9\n{user},{target},-1e300\n",
        "\ufeffMy rankings\r\nScore;Query;Candidate\r\n0,9;{user};{known}\r\n"
        "0,25; {user};{target}\r\n0,25;{user};{target}",
    ],
)
def test_only_listed_candidates_count_and_a_missing_query_scores_zero(submit, answers, text):
    user, known, target, recall, queries = answers
    frame = submit(text.format(user=user, known=known, target=target))
    assert scores(frame)["all", "recall@80"] == pytest.approx(recall, abs=1e-6)
    assert scores(frame)["all", "mrr@80"] == pytest.approx(1 / queries, abs=1e-6)


def test_a_new_file_takes_the_place_of_the_last_on_the_board_and_both_records_stay(submit, answers, tmp_path):
    user, known, target, recall, _ = answers
    for candidate in (known, target):
        submit(f"query,candidate,score\n{user},{candidate},1")
    assert bundlebench.results(metric="recall@20").value.tolist() == pytest.approx([recall], abs=1e-6)
    assert len(list(tmp_path.glob("leaderboards/shop/records/*"))) == 2
    assert "<sub>submitted</sub>" in bundlebench.leaderboard()[1].read_text("utf-8")


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("001,002,1\n1,002,1", {}, "line 3: the query '1' is no user"),
        ("001,x,1", {}, "line 2: the candidate 'x' is no bundle"),
        ("001,002,nan", {}, "line 2: the score 'nan' is not a finite number"),
        ('001,002,"1,234"', {}, "line 2: the score '1,234'"),
        ("001,002,1\n001,002,2", {}, "line 3: the query has another score"),
        ("", {}, "no rows"),
        ("001,002,1", {"scenario": "variability"}, "needs a column 'condition'"),
        ("001,002,1", {"task": None}, "suit both tasks"),
        ("001,002,1", {"task": "construction", "scenario": "variability"}, "does not fit construction"),
        ("001,002,1", {"name": "popularity"}, "a name of its own"),
    ],
)
def test_a_faulty_submission_is_refused_with_its_cause(submit, tmp_path, rows, settings, message):
    with pytest.raises((DataError, UsageError), match=message):
        submit(f"query,candidate,score\n{rows}", **settings)
    assert not (tmp_path / "leaderboards").exists()
