import csv
import html
import io
import json
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bundlebench import UsageError, render


def shown_cells(markdown):
    return re.findall(r"<td.*?>(.*?)</td>", MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("ab_*`|\\<>&;[]()!~#$= é", min_size=1).map(str.strip))
def test_markdown_shows_text_as_typed(text):
    cell, number = shown_cells(render(pd.DataFrame({"name": [text], "n": [1]}), "markdown"))
    assert "<" not in cell
    assert (html.unescape(cell), number) == (text, "1")


def test_csv_holds_no_formula_and_keeps_numbers_and_ids():
    texts = ["=1+1", "@SUM(A1)", "-2+3", " =A1", "-4", "007", "NA", "two\nlines"]
    rows = list(csv.reader(io.StringIO(render(pd.DataFrame({"=name": texts, "gain": -0.5}), "csv"))))
    assert rows[0] == ["'=name", "gain"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "'@SUM(A1)", "'-2+3", "' =A1", *texts[4:]]
    assert {row[1] for row in rows[1:]} == {"-0.5"}


def test_latex_holds_no_command():
    text = render(pd.DataFrame({"a_b": ["[x] \\input{y} 5% & <b>|"], "value": [0.12345678]}), "latex")
    assert r"a\_b & value \\" in text
    assert (
        r"{[}x{]} \textbackslash{}input\{y\} 5\% \& \textless{}b\textgreater{}\textbar{} & 0.1235 \\" in text
    )


def test_json_is_exact_and_has_null_for_what_is_missing():
    frame = pd.DataFrame({"id": ["007", None], "value": [1 / 3, float("nan")], "seed": [1, 2]})
    expected = [{"id": "007", "value": 1 / 3, "seed": 1}, {"id": None, "value": None, "seed": 2}]
    assert json.loads(render(frame, "json")) == expected


@pytest.mark.parametrize("format", ["csv", "markdown", "latex", "plain"])
def test_ids_that_look_like_numbers_stay_as_typed(format):
    text = render(pd.DataFrame({"item": ["007", "1e5"]}), format)
    assert "007" in text and "1e5" in text


def test_a_misspelt_format_gets_the_nearest():
    with pytest.raises(UsageError, match="'markdown'"):
        render(pd.DataFrame(), "markdwn")
