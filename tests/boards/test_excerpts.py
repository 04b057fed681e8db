"""Marked tables in a page that is otherwise written by hand."""

import re
from itertools import product

import pytest

import bundlebench
from bundlebench import BundleBenchError, UsageError
from bundlebench.records.store import write_record
from tests.boards.factory import part, record
from tests.boards.test_verdicts import POLISH, seeded


@pytest.fixture
def out(tmp_path):
    levels = [((), 0), ((POLISH,), 0.02), (("halve",), 0.02)]
    records = [r for b, (stack, level) in product("ab", levels) for r in seeded(b, level, *stack)]
    records += seeded("a", 0.05, "recall-all")
    records += seeded("a", 0.3, POLISH | part("polish", changed={"width": 8}))
    figure = {"condition": "all", "recall": 0.4, "ndcg": None, "source": "A paper", "second_hand": True}
    records += [
        record("a", 0.2, dataset="other", published=[figure]),
        record("a", 0.3, POLISH, dataset="other"),
    ]
    records += [record("a", {"x=0": 0.2, "x=1": 0.1}, scenario="shift"), record("a", 0.9, dataset="demo")]
    for each in records:
        write_record(tmp_path / "my boards", each)
    return tmp_path / "my boards"


@pytest.fixture
def page(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs" / "page.md"


@pytest.fixture
def fill(out, page):
    def rows(request):
        page.write_text(f"<!-- bundlebench {request} -->\n<!-- end -->\n")
        bundlebench.leaderboard(out, page=page)
        lines = [line for line in page.read_text("utf-8").splitlines() if line.startswith("|")]
        header, _, *body = (line[2:-2].split(" | ") for line in lines)
        return [dict(zip(header, cells, strict=True)) for cells in body]

    return rows


def test_only_the_marked_tables_change_and_the_check_sees_an_edit_or_a_new_record(out, page):
    mark = "<!-- bundlebench scores -->\n"
    before, after = f"# Mine\n\n````md\n```\n{mark}````\n\n| typed |\n\n{mark}", "<!-- end -->\nThe end."
    page.write_text(f"{before}| old |\n{after}")
    bundlebench.leaderboard(out, page=[page])
    text = page.read_text("utf-8")
    assert text.startswith(before) and text.endswith(after) and "| old |" not in text and "demo" not in text
    bundlebench.leaderboard(out, check=True, page=page)

    page.write_text(edited := text.replace("0.2000", "0.9000"), "utf-8")
    with pytest.raises(BundleBenchError, match=r"--page=.*page\.md"):
        bundlebench.leaderboard(out, check=True, page=page)
    assert page.read_text("utf-8") == edited

    page.write_text(text, "utf-8")
    write_record(out, record("c", 0.5))
    bundlebench.leaderboard(out)
    with pytest.raises(BundleBenchError, match=r"\n  .*page\.md"):
        bundlebench.leaderboard(out, check=True, page=page)


def test_the_matrix_is_that_of_the_index_with_links_from_the_page(fill, out):
    index = [row["polish"].replace("../my%20boards/", "") for row in fill("verdicts")]
    assert len(index) == 2 and all(cell in (out / "README.md").read_text("utf-8") for cell in index)
    assert fill("verdicts dataset=shop")[0]["Dataset"] == "[shop](../my%20boards/shop/README.md)"


def test_gains_are_those_of_the_board_whatever_is_selected(fill, out):
    (pooled,) = fill("pooled dataset=shop enhancer=polish")
    (single,) = fill("gains dataset=shop enhancer=polish backbone=b")
    for row, name in ((pooled, "all"), (single, "b")):
        found = bundlebench.results(out, gains=True, pooled=name == "all", dataset="shop", metric="recall@20")
        own = found[(found.backbone == name) & (found.enhancer == "polish")].set_index("against")
        for column, against in (("Gain", "none"), ("Gain over halve", "halve")):
            each = own.loc[against]
            assert row[column] == f"**{each.verdict}**: {each.gain:+z.4f} ± {each.high - each.gain:.4f}"
    assert "on 2 backbones, 3 seeds" in pooled["Enhancer"]
    assert re.fullmatch(r"\*\*hurts\*\*.*<sub>1 backbone</sub>", pooled["Gain over recall-all"])


def test_decided_questions_are_counted_and_a_control_asks_none(fill):
    assert {row["Question"]: row["Decided"] for row in fill("decided")} == {
        "polish": "1 of 2",
        "polish vs halve": "1 of 1",
        "polish vs recall-all": "1 of 1",
        "All": "3 of 4",
    }


def test_scores_follow_the_order_of_the_selectors_and_stand_beside_published_ones(fill):
    (row,) = fill("scores scenario=shift condition=x=1,x=0")
    assert [cell[:6] for cell in row.values()] == ["a", "0.1000", "0.2000"]
    assert [row["Method"] for row in fill("scores dataset=other")] == ["a + polish", "a"]
    (row,) = fill("published enhancer=none")
    assert row["Reached"] == "50%" and "second-hand" in row["Published"]


def test_tuned_rows_are_shown_on_request(fill, out):
    for each in seeded("b", 0.1, part("polish", changed={"width": 16}), tuning_trials=5):
        write_record(out, each)
    assert len(fill("gains dataset=shop enhancer=polish")) == 2
    (row,) = fill("gains track=tuned")
    assert "tuned in 5 trials" in row["Method"] and "helps" in row["Gain"]
    assert len(fill("scores enhancer=polish backbone=b track=preset,tuned")) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("score -->\n<!-- end -->", "Did you mean 'scores'"),
        ("scores datasets=shop -->\n<!-- end -->", "Did you mean 'dataset'"),
        ("scores dataset=shop,othre -->\n<!-- end -->", "Did you mean 'other'"),
        ("pooled backbone=a -->\n<!-- end -->", "Unknown selector of pooled"),
        ("gains scenario=shift -->\n<!-- end -->", "No record matches"),
        ("scores -->\n", "Only a table"),
        ("scores -->\nMy words.\n<!-- bundlebench scores -->\n<!-- end -->", "Only a table"),
    ],
)
def test_a_wrong_mark_is_named_and_nothing_is_written(out, page, text, message):
    page.write_text(text := f"# Mine\n<!-- bundlebench {text}")
    with pytest.raises(UsageError, match=f"page.md, line 2: .*{message}"):
        bundlebench.leaderboard(out, page=page)
    assert page.read_text() == text and not (out / "README.md").exists()


def test_an_absent_page_is_refused(out, page):
    with pytest.raises(UsageError, match="cannot be read"):
        bundlebench.leaderboard(out, page=page)
