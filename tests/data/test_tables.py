import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bundlebench import DataError
from bundlebench.data import read_table
from bundlebench.data.read import delimited
from bundlebench.data.read.headers import Schema
from bundlebench.data.read.tables import open_table
from bundlebench.data.read.times import read_times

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
    table = open_table(
        saved("Item,sku\nKit,A\n"), Schema(["bundle", "item"]), {"bundle": "Item", "item": "SKU"}
    )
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


def times(saved, cells, form=None):
    path = saved("item;timestamp\n" + "".join(f"a;{c}\n" for c in cells))
    return read_times([open_table(path, Schema(["item", "timestamp"]))], form)[0]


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


@pytest.mark.parametrize(
    ("cells", "form"),
    [
        (["23/12/30", "24/01/02", "24/02/01"], "%y/%m/%d"),
        (["30/12/23", "02/01/24", "01/02/24"], "%d/%m/%y"),
        (["30.12.23 9:00", "02.01.24 9:00", "01.02.24 9:00"], "%d.%m.%y %H:%M"),
        (["01122023", "02012024", "01022024"], "%d%m%Y"),
        (["Fri 01/12/2023", "Tue 02/01/2024", "Thu 01/02/2024"], "%a %d/%m/%Y"),
    ],
)
def test_a_format_settles_what_is_otherwise_refused(saved, cells, form):
    with pytest.raises(DataError, match=r"line \d.*--time-format"):
        times(saved, cells)
    assert times(saved, cells, form).rank().tolist() == [1, 2, 3]
    with pytest.raises(DataError, match=r"line 2: .* is not written as %Y\+%d"):
        times(saved, cells, "%Y+%d")


@pytest.mark.parametrize(
    "cells",
    [["1704103200"], ["1704103200000"], ["20240101100000"], ["45292,416667"], ["2024-01-01 05:00 -0500"]],
)
def test_times_of_different_tables_are_on_one_axis(cells):
    tables = [
        open_table(pd.DataFrame({"timestamp": c}), Schema(["timestamp"]))
        for c in (cells, ["1 Jan 2024 10:00"])
    ]
    assert [each[0] for each in read_times(tables)] == pytest.approx([1704103200] * 2, abs=0.1)


@pytest.mark.parametrize(
    ("encoding", "name", "titles"),
    [
        ("cp1251", "Windows-1251", ["Чай зелёный", "Кружка синяя"]),
        ("gbk", "GBK", ["绿茶", "蓝色杯子"]),
        ("shift_jis", "Shift-JIS", ["緑茶", "青いマグカップ"]),
        ("cp1252", "Windows-1252", ["Crème brûlée", *["Tea"] * 3000]),
        ("utf-8", None, ["£4", "€3"]),
    ],
)
def test_an_encoding_is_found_and_named(saved, encoding, name, titles):
    path = saved("".join(f"{title}\n" for title in ["title", *titles]).encode(encoding))
    table = open_table(path, Schema(["title"]))
    assert table.frame["title"].tolist() == titles
    assert [line.split(".")[0] for line in table.report] == ([f"Read as {name}"] if name else [])


def test_a_named_encoding_overrides(saved):
    path = saved("title\nŻółć\n".encode("cp1250"))
    assert read_table(path, ["title"], encoding="cp1250")["title"].tolist() == ["Żółć"]
    with pytest.raises(DataError, match="not text in utf-8"):
        read_table(path, ["title"], encoding="utf-8")


@pytest.mark.parametrize("second", ["item,bundle,note", "Item ID,note,Bundle ID", "bundle,note,item"])
def test_a_second_header_with_another_order_is_refused(saved, second):
    with pytest.raises(DataError, match="line 3: another header starts here"):
        read_table(saved(f"bundle,item,note\n1,2,x\n{second}\n3,4,y\n"), ["bundle", "item"])


def test_a_row_of_totals_without_an_id_is_skipped_and_counted(saved):
    table = open_table(saved("order,item,price\n1,a,2\nTotal,,2\n"), Schema(["order", "item"]))
    assert (len(table.frame), table.report) == (1, ["Skipped 1 row with a total."])
