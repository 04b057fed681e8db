import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlebench import DataError
from bundlebench.data import delimited, open_table, read_table
from bundlebench.data.times import read_times

CLEAN = 'item,title\n007,"Tea, green"\né,"Two\nlines"\nNA,"Pan, 12"""\n'
ROWS = [["007", "Tea, green"], ["é", "Two\nlines"], ["NA", 'Pan, 12"']]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("007", '"=""007"""'),
        CLEAN.replace("é,", "item,title\né,"),
        CLEAN.replace("item,title", "Item ID , TITLE"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        "Our products, 2024\n\n" + CLEAN.replace("é,", "\n,\n  \né,") + ",\n\n",
        'sep=;\nitem;title\n007;Tea, green\né;"Two\nlines"\nNA;Pan, 12"\n',
        'title\titem_id\tprice\nTea, green\t007\t1\n"Two\nlines"\té\t2\nPan, 12"\tNA\t3\n',
        'item , title\n 007 , "Tea, green" \né\xa0, "Two\nlines" \nNA, "Pan, 12"""\n',
        ',item,title,\n0,007,"Tea, green",\n1,é,"Two\nlines"\n2,NA,"Pan, 12""",,\n',
    ],
)
def test_every_way_of_saving_gives_the_same_rows(saved, content):
    assert read_table(saved(content), ["item"], ["title", "category"]).to_numpy().tolist() == ROWS


def test_ids_are_kept_as_typed(saved):
    ids = ["007", "7", "1e5", "NA", "null", "Жé", "12345678901234567890", "4000000000", "x" * 50, "=1+1"]
    assert read_table(saved("item\n" + "\n".join(ids)), ["item"])["item"].tolist() == ids


def test_the_guard_of_our_own_csv_output_is_undone(saved):
    assert read_table(saved("item\n'=x\n'tis\n"), ["item"])["item"].tolist() == ["=x", "'tis"]


def test_parquet_numbers_read_as_their_text(tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({"Bundle": [1, 2], "item_id": [4e15, 7.0]}).to_parquet(path)
    assert read_table(path, ["bundle", "item"]).to_numpy().tolist() == [["1", "4000000000000000"], ["2", "7"]]
    pd.DataFrame({"bundle": ["a", None], "item": [1, 2]}).to_parquet(path)
    with pytest.raises(DataError, match="row 2: the bundle id is empty"):
        read_table(path, ["bundle", "item"])


def test_a_mapped_header_wins_over_the_role_s_own_name(saved):
    table = open_table(saved("Item,sku\nKit,A\n"), ["bundle", "item"], (), {"bundle": "Item", "item": "SKU"})
    assert table.frame.to_numpy().tolist() == [["Kit", "A"]]
    assert table.used == {"bundle": "Item", "item": "sku"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the file is empty"),
        ("Export\nbundle,sku\n1,2\n", "line 2: no column is named 'item'.*'bundle', 'sku'.*--column item="),
        ("bundle,item,item_id\n1,2,3\n", "line 1: both 'item' and 'item_id'"),
        ('Title\nbundle,item,note\n1,2,"a\nb"\n\n,,\n3, ,c\n', "line 7: the item id is empty"),
        ("bundle,item,note\n1,2,a\n,,stray\n", "line 3: the bundle id is empty"),
        ("bundle,item\n1,2\n\n3\n", "line 4: the header has 2 columns, but this row has 1"),
        ("bundle,item\n1,2,3\n", "line 2: the header has 2 columns, but this row has 3"),
        ('bundle,item,note\n1,2,"open\n3,4,x\n', "line 2: a quotation mark is never closed"),
        ('bundle,item,note\n1,2,"open\n3,4,"x"\n', "line 2: a quotation mark is never closed"),
        ('bundle,item\n1,"2\n3,4"\n', "line 2: the item id .* spans lines"),
        ("bundle,item\n1,2\n1,4.00638E+12\n", "line 3: the item id '4.00638E.12' was rounded"),
        (b"PK\x03\x04\x81\x8d\x90\xff\x00", "not text"),
    ],
)
def test_faults_are_named_with_their_line(saved, content, message):
    with pytest.raises(DataError, match=f"table.csv.*{message}"):
        read_table(saved(content), ["bundle", "item"])


def test_absent_and_oversized_files_are_refused(saved, tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"absent\.csv cannot be read"):
        read_table(tmp_path / "absent.csv", ["item"])
    monkeypatch.setattr(delimited, "LARGEST_FILE", 5)
    with pytest.raises(DataError, match="larger than the limit"):
        read_table(saved(CLEAN), ["item"])


CELLS = st.text('ab1,;|\t" \né中', min_size=1, max_size=50).map(str.strip).filter(bool)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;\t|"), st.booleans())
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, irregular):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("title", "category"), *rows])
    path = tmp_path_factory.mktemp("round") / "table.csv"
    path.write_bytes((text.getvalue() + " \n" * irregular).encode())
    assert list(read_table(path, ["title", "category"]).itertuples(index=False, name=None)) == rows


def times(saved, cells):
    return read_times(
        open_table(saved("item;timestamp\n" + "".join(f"a;{c}\n" for c in cells)), ["item", "timestamp"])
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["9", "10", "100,5"],
        ["2023-12-31", "2024-01-02T03:00:00+05:00", "2024-01-01 23:00"],
        ["31/12/2023", "02/01/2024 9:00", "1/2/2024"],
        ["12/31/23", "1/2/24 11:00 AM", "1/2/24 1:00 PM"],
        ["02.01.2024", "01.02.2024", "03.02.2024"],
        ["01/02/2024", "01/03/2024", "01/04/2024"],
        ["9 Dec 2023", "Jan 2, 2024", "01-Feb-24"],
        ["2024/1/9", "2024/1/10", "2024/2/1"],
    ],
)
def test_times_keep_their_order(saved, cells):
    assert times(saved, cells).rank().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "line 2: '01/02/2024' could have the day or the month first"),
        (["13/01/2024", "01/13/2024"], "line 3: '01/13/2024' has the month first"),
        (["2024-01-01", "today"], "line 3: 'today' is not a time"),
        (["2024-01-01", "2024-02-30"], "line 3: '2024-02-30' is not a time"),
        (["2024-01-01", "2024-13-01"], "line 3: '2024-13-01' is not a time"),
        (["1700000000", "1700000001", "n/a"], "line 4: 'n/a' is not a time"),
    ],
)
def test_ambiguous_times_are_refused(saved, cells, message):
    with pytest.raises(DataError, match=message):
        times(saved, cells)
