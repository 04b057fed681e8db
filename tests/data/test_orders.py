"""Order lines as shops export them."""

import json

import numpy as np
import pandas as pd
import pytest

import bundlebench
from bundlebench import DataError, UsageError, audit, load
from bundlebench.data import load_for_training
from tests.running.stand_ins import command

BASKETS = [(order, item) for order, items in enumerate(["ab", "cd", "ef", "ac"]) for item in items]
SHOPIFY = {"order": "Name", "item": "Lineitem sku", "timestamp": "Created at", "items.item": "Variant SKU"}


def baskets(dataset, **arguments):
    data = load_for_training(dataset, **arguments)
    rows = data.everything["construction"].bundle_item.toarray()
    return sorted(" ".join(data.items[row > 0]) for row in rows)


def titles(dataset, **arguments):
    data = load(dataset, **arguments)
    return dict(zip(data.items, data.titles, strict=True))


def test_returns_are_not_purchases_and_are_counted(cases, capsys):
    assert baskets(cases / "returns") == ["jam mug tea", "lid pan", "mug tea", "pot soil"]
    assert "Skipped 8 rows of returns" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "bought", "lines"),
    [
        ("Quantity", "2", [(8, "x", "-1"), (8, "y", "−1,0"), (9, "x", "(1)"), (9, "y", "0"), (0, "z", "1-")]),
        ("Quantity", "#DIV/0!", [(8, "x", "－１")]),
        ("Qty", "1.0", [(0, "x", "1"), (0, "x", "-1")]),
        (
            "Order Status",
            "partially_refunded",
            [(8, "x", "Refunded"), (8, "y", ""), (9, "x", "wc-cancelled")],
        ),
        ("status", "", [(0, "x", "returned")]),
        ("Cancelled at", "", [(8, "x", "2024-01-01"), (8, "y", "")]),
        ("canceled", "false", [(8, "x", "true"), (8, "y", "true")]),
    ],
)
def test_every_way_of_undoing_a_purchase_leaves_the_clean_data(column, bought, lines):
    clean = pd.DataFrame(BASKETS, columns=["order", "item"])
    messy = pd.DataFrame([*lines, *((*line, bought) for line in BASKETS)], columns=["order", "item", column])
    assert load(messy).fingerprint == load(clean).fingerprint


@pytest.mark.parametrize("columns", [{}, SHOPIFY])
@pytest.mark.parametrize("case", ["draft", "duplicate-sku", "tip-line", "variant-title"])
def test_shopify_exports_load_with_or_without_a_mapping(cases, case, columns):
    assert baskets(cases / f"shopify-{case}", columns=columns) == [
        "BELT CAP-L",
        "BELT CAP-S SOCK",
        "BELT SOCK",
        "CAP-S SOCK",
    ]


def test_shopify_variants_copies_and_tips(cases, capsys):
    for case in ("variant-title", "duplicate-sku"):
        found = titles(cases / f"shopify-{case}")
        assert found == {
            "BELT": "Canvas belt",
            "CAP-L": "Wool cap",
            "CAP-S": "Wool cap",
            "SOCK": "Hiking sock",
        }
    load(cases / "shopify-tip-line")
    assert "Skipped 1 row with no product: 'Tip'" in capsys.readouterr().err


def test_a_shopify_export_as_it_comes(tmp_path):
    header = "Name,Email,Financial Status,Created at,Lineitem name,Lineitem sku,Lineitem requires shipping\n"
    (tmp_path / "orders_export_1.csv").write_text(
        f"{header}#1,a@example.com,paid,2024-03-01 10:00:00 -0500,Tip,,false\n#1,,,,Cap,0012,true\n"
        "#1,,,,Scarf - Red / S,,true\n"
        "#2,,refunded,2024-03-02 10:00:00 -0500,Cap,0012,true\n#2,,,,Belt,B,true\n"
    )
    (tmp_path / "orders_export_2.csv").write_text(
        header
        + "".join(f"#{n},,paid,2024-03-0{n} 10:00:00 -0500,Belt,B,true\n#{n},,,,Old,O,true\n" for n in (3, 4))
    )
    (tmp_path / "products_export_1 (2).csv").write_text(
        "Handle,Title,Body (HTML),Option1 Value,Option2 Value,Variant SKU,Status\n"
        "copy,Copy of Cap,,Default Title,,'0012,draft\n"
        'cap,Cap,"<p>Warm,\nsoft</p>",Default Title,,\'0012,active\ncap,,,,,,\n'
        "scarf,Scarf,,Red,S,,active\nbelt,Belt,,Default Title,,B,active\n"
        "old,Old,,S,,O,archived\nold,,,L,,O2,\n"
    )
    assert baskets(tmp_path) == ["0012 Scarf - Red / S", "B O", "B O"]
    assert titles(tmp_path) == {
        "0012": "Cap",
        "B": "Belt",
        "O": "Old",
        "O2": "Old",
        "Scarf - Red / S": "Scarf",
    }
    data = load(tmp_path)
    assert data.items[data.withdrawn].tolist() == ["O", "O2"]
    assert not any("@" in user for user in data.users)


def test_an_item_takes_its_commonest_title_and_category(cases, folder):
    assert titles(cases / "titles-in-orders")["A4"] == "Glass lid"
    names = ["mug?", "Mug", "Mug", ""]
    rows = [(n, *line) for n, name in enumerate(names) for line in (("a", name, name[:1]), ("b", "Tea", "T"))]
    path = folder(
        orders=("order,item,Description,category", rows), items=("item,title", [("b", "Green tea")])
    )
    assert titles(path) == {"a": "Mug", "b": "Green tea"}
    assert load(path).splits["construction"][0].train.categories == ("M", "T")


def test_columns_are_joined(cases):
    expected = ["lid pan", "mug tea", "pot soil"]
    assert baskets(cases / "no-order-column", columns={"order": "user+timestamp"}) == expected
    for columns in ({}, {"timestamp": "Date+Time"}, {"order": "Date + Time", "timestamp": ""}):
        assert baskets(cases / "date-and-time-columns", columns=columns) == expected
    data = load(cases / "date-and-time-columns")
    assert data.bundles[data.splits["construction"][0].valid.queries.ids].tolist() == ["2"]
    with pytest.raises(DataError, match=r"no column is named 'order'.*order=user\+timestamp"):
        load(cases / "no-order-column")


def test_one_basket_a_line_is_named(cases):
    with pytest.raises(DataError, match="one basket a line"):
        load(cases / "basket-per-line")


def test_a_lone_file_with_a_shops_usual_headers_holds_orders(tmp_path):
    rows = [(order, item, f"2024-01-0{9 - order}", 7.0) for order, item in BASKETS]
    path = tmp_path / "sales 2024.parquet"
    pd.DataFrame(rows, columns=["InvoiceNo", "StockCode", "InvoiceDate", "Customer ID"]).to_parquet(path)
    clean = load(pd.DataFrame(rows, columns=["order", "item", "timestamp", "user"]))
    assert load(tmp_path).fingerprint == load(path).fingerprint == clean.fingerprint
    assert (load(path).name, clean.users.tolist()) == ("sales 2024", ["7"])


def test_a_split_column_is_used(cases, folder):
    data = load(cases / "own-split")
    (split,) = data.splits["construction"]
    given = pd.read_csv(cases / "own-split" / "orders.csv")
    assert sorted(data.bundles[split.test.queries.ids]) == sorted(set(given.order[given.split == "test"]))
    assert (split.train.bundles, len(split.valid), len(split.test)) == (15, 5, 10)

    rows = [(*line, "train" if line[0] else "Test") for line in BASKETS] + [
        (7, "x", "train"),
        (8, "y", "test"),
    ]
    data = load(folder(orders=("order,item,split", rows)))
    (split,) = data.splits["construction"]
    assert (split.train.bundles, len(split.valid), len(split.test)) == (2, 1, 1)
    assert set(data.items[split.train.user_item.indices]) & {"x", "y"} == {"x"}
    with pytest.raises(DataError, match="line 12: the order '7' has another split"):
        load(folder(orders=("order,item,split", [*rows, (7, "a", "test")])))


def test_the_newest_orders_are_tested_though_they_repeat_older_ones(cases):
    data = load(cases / "repeat-orders-not-tested")
    (split,) = data.splits["construction"]
    assert data.bundles[split.test.queries.ids].tolist() == ["19", "20", "21", "22"]


def test_without_times_a_repeated_basket_is_on_both_sides(cases):
    assert audit(cases / "repeat-baskets")["tasks"]["construction"]["duplicate_bundles"] > 60


def test_training_orders_come_oldest_first(folder):
    rows = [(order, item, 100 - order) for order in range(10) for item in (order, order + 1)]
    view = load_for_training(folder(orders=("order,item,timestamp", rows))).everything["construction"]
    assert view.bundle_item.indices[::2].tolist() == list(range(9, -1, -1))


def test_an_outsized_order_changes_nothing(capsys):
    random = np.random.default_rng(0)
    usual = [(order, item) for order in range(2000) for item in random.choice(500, 4)]
    giant = [("transfer", item) for item in range(5000)]
    clean, messy = (
        load(pd.DataFrame(rows, columns=["order", "item"]).astype(str)) for rows in (usual, usual + giant)
    )
    assert messy.fingerprint == clean.fingerprint
    assert "Skipped 1 order of over 100 items" in capsys.readouterr().err
    large = [(order, item) for order in range(20) for item in random.choice(5000, 300)]
    assert len(load(pd.DataFrame(large, columns=["order", "item"])).bundles) == 20


def test_the_audit_names_a_fee_and_exclude_removes_it(cases, tmp_path, capsys):
    assert command("data", "audit", cases / "fees") == 0
    assert "may be fees and not products: 'SHIPFEE' (100.0% of bundles)" in capsys.readouterr().out
    (tmp_path / "fees.csv").write_text("item\nSHIPFEE\nabsent\n")
    assert command("data", "audit", cases / "fees", "--exclude", tmp_path / "fees.csv", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert not report["possible_fees"] and "no table has: 'absent'" in report["loading_report"][2]
    for exclude in (tmp_path / "fees.csv", ["SHIPFEE"], pd.DataFrame({"SKU": ["SHIPFEE"]})):
        data = load(cases / "fees", exclude=exclude)
        assert (
            "SHIPFEE" not in data.items
            and load(data.selector, **data.reading).fingerprint == data.fingerprint
        )
    with pytest.raises(UsageError, match="for your own tables"):
        load("demo", exclude=["1"])


def test_a_charge_with_any_name_is_suspected_and_a_best_seller_is_not():
    rows = [(n, item) for n in range(100) for item in (f"cake{n % 9}", "coffee" if n % 3 else "X99")]
    rows += [(n, "coffee") for n in range(100, 150)]
    assert list(audit(pd.DataFrame(rows, columns=["order", "item"]))["possible_fees"]) == ["X99"]


def test_an_order_number_that_is_used_again_is_reported(folder, capsys):
    rows = [(order, item, f"2024-01-{day}") for day in (10, 20) for order, item in BASKETS]
    path = folder(orders=("order,item,timestamp", rows))
    load(path)
    assert "The lines of 4 orders are over a day apart" in capsys.readouterr().err
    assert len(load(path, columns={"order": "order+timestamp"}).bundles) == 8


def test_frames_stand_for_files_in_every_call(shop, tmp_path):
    frames = {path.stem: pd.read_csv(path) for path in shop.glob("*.csv")}
    frames["items"] = frames["items"].set_index("item")
    assert load(frames).fingerprint == load(shop).fingerprint
    assert audit(frames)["leaks"] and bundlebench.describe_dataset(frames["orders"])["bundles"] == 586
    tail = {"pop-to-lt": {"tail": frames["items"][::3]}}
    assert len(bundlebench.run(frames, "knn", scenario="pop-to-lt", options=tail, out=tmp_path / "out"))
    (exported,) = bundlebench.export(frames["orders"], tmp_path / "exported")
    queries = pd.read_csv(exported / "test" / "queries.csv").assign(candidate="COF-001", score=1.5)
    assert len(bundlebench.score(queries, frames["orders"], "mine", out=tmp_path / "out"))
    assert len(bundlebench.train(frames["orders"], "knn").complete(frames["items"][:2])) == 10
