"""Pooled gains, the tuned track, marks, and a paper's table."""

import re
from itertools import product

import numpy as np
import pytest

import bundlebench
from bundlebench import UsageError
from bundlebench.boards.figures import COLOURS, style_of
from bundlebench.records.store import write_record
from tests.boards.factory import part, record

BASE = np.random.default_rng(0).random(3200) / 2
POLISH = part("polish", control=["halve", "recall-all"]) | {"judged_on": ["standard"]}


@pytest.fixture
def board(tmp_path):
    def write(records):
        for each in records:
            write_record(tmp_path, each)
        return [path.read_text() for path in bundlebench.leaderboard(tmp_path)]

    return write


def seeded(backbone, level, *enhancers, seeds=3, **fields):
    for seed in range(seeds):
        random = np.random.default_rng([seed, *f"{backbone}{enhancers}{level}".encode()])
        yield record(backbone, BASE + level + random.normal(0, 0.02, 3200), *enhancers, seed=seed, **fields)


def test_the_index_opens_with_pooled_verdicts_against_the_best_control(board, tmp_path):
    levels = [((), 0), ((POLISH,), 0.02), (("halve",), 0.005), (("recall-all",), 0.02)]
    pairs = product([("a", 3), ("b", 3), ("c", 1)], levels)
    index, page = board(r for (b, n), (stack, level) in pairs for r in seeded(b, level, *stack, seeds=n))
    matrix, winners = index.split("## Winners")
    assert "| Dataset | polish |" in matrix and "3 backbones, 3,200 queries" in matrix
    assert re.search(r"\*\*helps\*\*: \+0\.0[12]\d\d ± \S+<br>Against recall-all, \*\*negligible\*\*", matrix)
    assert "3,200" in winners and "Pooled gain" in page
    gains, pooled = (
        bundlebench.results(tmp_path, gains=True, pooled=each, enhancer="polish", metric="recall@20")
        for each in (False, True)
    )
    assert list(pooled) == list(gains) and set(pooled.backbone) == {"all"}
    assert pooled.set_index("against").gain.to_dict() == pytest.approx(
        gains.groupby("against").gain.mean().to_dict()
    )


def test_a_gap_is_the_difference_of_the_scores_beside_it_and_a_fixed_method_has_no_interval(board):
    first = [record("first", level, seed=seed) for seed, level in enumerate([0.30004, 0.32, 0.34])]
    fixed = [record("fixed", 0.1, seed=seed, deterministic=True) for seed in range(3)]
    _, page = board([*first, record("once", 0.25006), *fixed])
    assert re.search(r"once.*\| 0.2501 \| -0.0699 \|", page)
    assert re.search(r"fixed.*\| 0.1000 \| -0.2200 ▼ \| 0.0500 \| – \|", page)


def test_few_queries_name_no_winner_and_marks_follow_their_figures(board):
    leaking = record("plain", 0.1).dataset.model_copy(update={"leaks": True})
    records = [record("best", BASE[:29] + 0.3, marks=["content only"]), record("next", BASE[:29])]
    index, page = board(each.model_copy(update={"dataset": leaking}) for each in records)
    assert "too few queries" in index and "**best**" not in index + page and "**0." not in page
    assert "leaking data" in index and "content only" in page and "This data leaks" in page


def test_a_scenario_may_rank_by_its_mean_and_every_named_condition_is_shown(board):
    layout = {"layout": {"averaged": True, "shown": ["x=1"]}, "scenario": "shift"}
    index, page = board(
        [
            record("steady", {"x=0": 0.2, "x=1": 0.2}, **layout),
            record("brittle", {"x=0": 0.3, "x=1": 0.0}, **layout),
            record("steady", {"light": 0.1234, "heavy": 0.4321}, scenario="groups"),
        ]
    )
    assert "**steady** | 0.2000 | +0.0500 over brittle" in index and "0.4321" in page


def test_methods_with_the_same_budget_are_ranked_and_an_enhancer_meets_its_tuned_control(board, tmp_path):
    def tuned(name, **changed):
        return part(name, changed=changed, control="halve" if name == "polish" else None)

    def ten(*names):
        return {"tuning_trials": 10, "budgets": dict.fromkeys(names, 10)}

    _, page = board(
        [
            *seeded("a", 0),
            *seeded("kept", 0.01, budgets={"kept": 10}),
            *seeded(tuned("a", width=8), 0.03, **ten("a")),
            *seeded("a", 0.06, tuned("polish", delta=0.1), **ten("polish")),
            *seeded("a", 0.05, tuned("halve", delta=0.2), **ten("halve")),
            *seeded("a", 0, "halve"),
        ]
    )
    main, track = page.split("Tuned track: 10 trials")
    assert re.findall(r"\| \d \| \[(.*?)\]", main) == ["kept", "a"] and "tuned in" not in main
    assert re.findall(r"\| \d \| \[(.*?)\]", track) == ["a + polish", "a + halve", "a", "kept"]
    gains = bundlebench.results(tmp_path, gains=True, enhancer="polish", metric="recall@20")
    assert gains.set_index("against").gain.to_dict() == pytest.approx({"none": 0.06, "halve": 0.01}, abs=1e-3)
    assert "| Improvement | +7." in bundlebench.compare("shop", "a", tuned=True, out=tmp_path)


def test_a_papers_table(board, tmp_path):
    levels = {
        "shop": {"mine": 0.05, "old_&": 0, "twin": 0, "weak": -0.05},
        "mall": {"mine": 0, "old_&": 0.05},
    }
    board(
        r
        for data, its in levels.items()
        for name, level in its.items()
        for r in seeded(name, level, dataset=data)
    )
    table = bundlebench.compare(["shop", "mall"], "mine", against="old_&", metric="recall@20", out=tmp_path)
    rows = {
        name: cells
        for name, *cells in (line[2:-2].split(" | ") for line in table.splitlines() if "|" in line)
    }
    assert list(rows)[2] == "weak" and list(rows)[-2:] == ["mine", "Improvement"]
    assert re.fullmatch(r"\*\*0\.\d{4} ± 0\.\d{4}†\*\*", rows["mine"][0]) and rows["mine"][1].endswith("‡")
    assert rows["weak"][0].endswith("‡") and rows["twin"][0][-1].isdigit() and rows["twin"][1] == "–"
    assert float(rows["Improvement"][0].rstrip("%†")) == pytest.approx(100 * 0.05 / BASE.mean(), abs=0.3)
    latex = bundlebench.compare(["shop", "mall"], "mine", format="latex", out=tmp_path)
    assert r"old\_\&" in latex and r"\multicolumn{2}{c}{mall}" in latex and latex.isascii()
    with pytest.raises(UsageError, match="Did you mean 'mine'"):
        bundlebench.compare("shop", "mina", out=tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        "stacker knn ease bgcn midgn hypermbr crosscbr multicbr bundlegt dcbr coheat bunca lightgcn",
        "stacker knn ease multidae multivae bilstm hypergraph transformer clhe tfidf pair-counts",
    ],
)
def test_the_methods_of_a_task_differ_in_colour(names):
    assert len({style_of(name) % len(COLOURS) for name in names.split()}) == len(names.split())


@pytest.mark.parametrize(("halved", "line"), [("ab", "halve, "), ("", "recall-all on 1 backbone, ")])
def test_the_index_does_not_pass_off_a_control_of_one_backbone_as_that_of_all(board, halved, line):
    rows = [*product("ab", [(), (POLISH,)]), *product(halved, [("halve",)]), ("a", ("recall-all",))]
    levels = {"recall-all": 0.05}
    index, _ = board(r for b, stack in rows for r in seeded(b, levels.get(str(*stack), 0), *stack))
    assert f"Against {line}" in index and "2 backbones" in index
