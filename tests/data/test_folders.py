import numpy as np
import pandas as pd
import pytest

from bundlebench import DataError, UsageError, load


def rewrite(path, change):
    change(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


def test_the_example_shop_supports_both_tasks(shop):
    data = load(shop)
    assert (data.name, data.preset, set(data.splits)) == ("shop", None, {"recommendation", "construction"})
    assert (len(data.users), len(data.bundles), len(data.items)) == (100, 90, 72)
    assert data.titles[list(data.items).index("BAR-012")] == 'Cast-iron pan, 12"'


@pytest.mark.parametrize("fixture", ["shop", "order_shop"])
def test_row_order_and_format_leave_the_data_unchanged(fixture, request):
    path = request.getfixturevalue(fixture)
    before = load(path)
    for file in path.glob("*.csv"):
        frame = pd.read_csv(file).sample(frac=1, random_state=0)
        if "timestamp" in frame:
            frame["timestamp"] = pd.to_datetime(frame["timestamp"])
        frame.to_parquet(file.with_suffix(".parquet"))
        file.unlink()
    after = load(path)
    assert after.fingerprint == before.fingerprint
    for task, (split, *_) in after.splits.items():
        assert split.train.fingerprint == before.splits[task][0].train.fingerprint
        assert split.test.fingerprint == before.splits[task][0].test.fingerprint


def test_a_changed_row_changes_the_fingerprint(shop):
    before = load(shop).fingerprint
    rewrite(shop / "bundle_item.csv", lambda frame: frame[1:])
    assert load(shop).fingerprint != before


@pytest.mark.parametrize(
    "ids",
    [["2", "007", "7", "10", "4000000000", "12345678901234567890"], ["007", "10", "1e5", "2", "NA", "é"]],
)
def test_whole_numbers_go_in_numeric_order_and_other_ids_in_text_order(folder, ids):
    rows = [(bundle, item) for bundle in range(5) for item in ids[bundle : bundle + 2]]
    assert load(folder(bundle_item=("bundle,item", rows[::-1]))).items.tolist() == ids


def test_mapped_columns_are_reported_and_kept(order_shop, capsys):
    clean = load(order_shop).fingerprint
    rewrite(order_shop / "orders.csv", lambda frame: frame.rename(columns={"item": "SKU"}).assign(Price="1"))
    rewrite(order_shop / "items.csv", lambda frame: frame.rename(columns={"item": "Code / EAN"}))
    data = load(order_shop, columns={"item": "sku", "items.item": "Code / EAN"})
    assert "used order, item = SKU, user, timestamp; ignored Price" in capsys.readouterr().err
    assert data.fingerprint == load(data.selector, **data.reading).fingerprint == clean


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"itme": "SKU"}, "Did you mean 'item'"),
        ({"title": "Name"}, "no table"),
        ({"item": ""}, "names no header"),
    ],
)
def test_a_wrong_mapping_is_refused(shop, columns, message):
    with pytest.raises(UsageError, match=message):
        load(shop, columns=columns)


def test_an_order_may_name_its_customer_and_time_once(order_shop):
    clean = load(order_shop).fingerprint

    def once(frame):
        frame.loc[frame.duplicated("order"), ["user", "timestamp"]] = ""
        return frame

    rewrite(order_shop / "orders.csv", once)
    assert load(order_shop).fingerprint == clean


def test_features_follow_the_rows_of_the_item_table(shop):
    listed = pd.read_csv(shop / "items.csv")["item"].tolist()
    np.save(shop / "text.npy", np.arange(72.0)[:, None])
    data = load(shop)
    assert data.splits["construction"][0].train.features["text"][:, 0].tolist() == [
        *map(listed.index, data.items)
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((71, 2)), "has 71 rows, but items.csv has 72"),
        (np.where(np.arange(72) == 5, np.nan, 1)[:, None], "row 5"),
        (np.full((72, 1), 1e300), "row 0"),
        (np.ones(72), "a row of numbers for each item"),
        (np.full((72, 1), {"an": "object"}), "pickle"),
    ],
)
def test_faulty_features_are_refused(shop, rows, message):
    np.save(shop / "media.npy", rows)
    with pytest.raises(DataError, match=f"media.npy.*{message}"):
        load(shop)


KITS = ("bundle,item", [(bundle, f"{item:03}") for bundle in "abcd" for item in (1, ord(bundle))])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"user_bundle": ("user,bundle,split", [(1, "a", "Train"), (1, "b", "dev")])},
            "line 3: the split 'dev'",
        ),
        (
            {"user_bundle": ("user,bundle,timestamp", [(1, "a", 5), (1, "b", "")])},
            "line 3: the timestamp is empty",
        ),
        ({"user_bundle": ("user,bundle", [(1, "A")])}, "All bundle ids in user_bundle.csv are not in"),
        ({"user_item": ("user,item", [])}, "user_item.csv has a header but no rows"),
        (
            {"items": ("item", [(1,), (100,)])},
            "line 2: the item '001' is written with other zeros or marks in items.csv",
        ),
        ({"items": ("item,title", [("001", "x"), ("001", "y")])}, "line 3: the item '001' is already listed"),
        (
            {"orders": ("order,item,user", [(1, "001", "u"), (1, "100", "v")])},
            "line 3: the order '1' has another",
        ),
        ({"bundle_item": ("bundle,item", [(1, 1), (1, 2)])}, "supports neither task.*too few"),
    ],
)
def test_faulty_tables_are_refused(folder, tables, message):
    with pytest.raises(DataError, match=message):
        load(folder(**{"bundle_item": KITS, **tables}))


def test_faulty_folders_are_refused(folder, shop):
    with pytest.raises(DataError, match="no table bundle_item or orders"):
        load(folder())
    with pytest.raises(DataError, match=r"items\.csv has no table bundle_item or orders"):
        load(shop / "items.csv")
    with pytest.raises(UsageError, match="no folder"):
        load("./absent")
    (shop / "user_item.xlsx").touch()
    with pytest.raises(DataError, match=r"user_item\.xlsx.*Save it as CSV"):
        load(shop)
    (shop / "Bundle-Item.tsv").touch()
    with pytest.raises(DataError, match="Keep one"):
        load(shop)
