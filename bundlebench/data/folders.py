"""A user's own folder of tables, as a dataset."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bundlebench.data.features import read_features
from bundlebench.data.headers import plain
from bundlebench.data.layouts import read_clhe_layout, read_pair_layout
from bundlebench.data.numbering import SPLITS
from bundlebench.data.tables import Table, open_table
from bundlebench.data.times import read_times
from bundlebench.errors import DataError, UsageError, unknown
from bundlebench.interfaces import Dataset, Tables

TABLES = {
    "bundle_item": (("bundle", "item"), ()),
    "user_bundle": (("user", "bundle"), ("split", "timestamp")),
    "user_item": (("user", "item"), ()),
    "orders": (("order", "item"), ("user", "timestamp")),
    "items": (("item",), ("title", "description", "category")),
}
"""The required and the optional columns of each."""
FORMATS = (".csv", ".tsv", ".txt", ".parquet")
UNREAD_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".json", ".jsonl", ".gz", ".zip")


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _find(files: Mapping[str, Path], table: str) -> Path | None:
    named = [path for name, path in files.items() if re.sub("[- ]", "_", name.split(".")[0]) == table]
    readable = [path for path in named if path.suffix.lower() in FORMATS]
    if len(readable) > 1:
        raise DataError(f"Both {readable[0]} and {readable[1]} could be the table {table}. Keep one.")
    if not readable and (unread := [path for path in named if path.suffix.lower() in UNREAD_FORMATS]):
        raise DataError(f"{unread[0]} is in a format that is not read. Save it as CSV, TSV or Parquet.")
    return readable[0] if readable else None


def _open_tables(files: Mapping[str, Path], columns: Mapping[str, str]) -> dict[str, Table]:
    keys = {key for name, (a, b) in TABLES.items() for role in a + b for key in (role, f"{name}.{role}")}
    if strangers := sorted(set(columns) - keys):
        raise unknown("column role", strangers[0], keys)
    if bare := [key for key, header in columns.items() if not header]:
        raise UsageError(f"--column {bare[0]} names no header. Write it like --column {bare[0]}=HEADER.")
    tables = {}
    for name, (required, optional) in TABLES.items():
        if path := _find(files, name):
            mapped = {role: columns.get(f"{name}.{role}", columns.get(role)) for role in required + optional}
            tables[name] = table = open_table(
                path, required, optional, {r: h for r, h in mapped.items() if h}
            )
            if table.frame.empty:
                raise DataError(f"{path} has a header but no rows. Fill it or remove it.")
            used = (role if role == header else f"{role} = {header}" for role, header in table.used.items())
            ignored = f"; ignored {', '.join(table.ignored)}" if table.ignored else ""
            _say(f"{path.name}: {len(table.frame):,} rows; used {', '.join(used)}{ignored}")
    met = {(role, plain(header)) for table in tables.values() for role, header in table.used.items()}
    for key, header in columns.items():
        if tables and (key.split(".")[-1], plain(header)) not in met:
            raise UsageError(f"--column {key}={header}: no table that takes this role has such a column.")
    return tables


def _events(table: Table) -> pd.DataFrame:
    """Purchases or order lines, with their split and time read. A column with no entry is no column."""
    frame = table.frame.loc[:, (table.frame != "").any()]
    if "split" in frame:
        frame["split"] = frame["split"].str.lower()
        table.refuse(~frame["split"].isin(SPLITS), "split", "the split {} is not train, valid or test")
        return frame.drop(columns="timestamp", errors="ignore")
    if "timestamp" in frame:
        frame["timestamp"] = times = read_times(table)
        # Some exports give the time and the customer on the first line of an order only.
        dated = times.groupby(frame["order"]).transform("min") if "order" in frame else times
        table.refuse(dated.isna(), "timestamp", "the timestamp is empty")
    if "order" in frame and "user" in frame:
        named = frame[frame["user"] != ""].drop_duplicates(["order", "user"])
        table.refuse(named.duplicated("order"), "order", "the order {} has another user on an earlier line")
    return frame


def _loose(ids: pd.Index) -> pd.Index:
    """Without what a spreadsheet adds to numbers or takes from them."""
    return ids.str.replace(r"^0+(\d)", r"\1", regex=True).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def _check_link(table: Table, other: Table, role: str, must_meet: bool) -> None:
    """Tables that spell their ids differently would otherwise load as unrelated data."""
    ids, known = (t.frame[role].cat.categories for t in (table, other))
    absent = ids[known.get_indexer(ids) < 0]
    if absent.empty:
        return
    unmatched = _loose(known[ids.get_indexer(known) < 0]).unique()
    if len(respelt := absent[unmatched.get_indexer(_loose(absent)) >= 0]):
        cause = f"the {role} {{}} is written with other zeros in {other.path.name}. Export ids as text"
        table.refuse(table.frame[role].isin(respelt), role, cause)
    where = f"{role} ids in {table.path.name} are not in {other.path.name}, such as {absent[0]!r}"
    if must_meet and len(absent) == len(ids):
        raise DataError(f"All {where}. Are they spelt alike in both?")
    _say(f"{len(absent):,} of the {len(ids):,} {where}.")


def _read_tables(folder: Path, files: Mapping[str, Path], columns: Mapping[str, str]) -> Tables:
    tables = _open_tables(files, columns)
    if "bundle_item" not in tables and ("orders" not in tables or "user_bundle" in tables):
        wanted = "bundle_item, which user_bundle needs" if "orders" in tables else "bundle_item or orders"
        raise DataError(f"{folder} has no table {wanted}. Name the file like bundle_item.csv or orders.csv.")
    arrays = {name: files[f"{name}.npy"] for name in ("text", "media") if f"{name}.npy" in files}
    read = {*arrays.values(), *(table.path for table in tables.values())}
    data_like = (*FORMATS, *UNREAD_FORMATS, ".npy", ".pt")
    if unread := [p.name for p in files.values() if p not in read and p.suffix.lower() in data_like]:
        _say(f"Ignored files: {', '.join(unread)}. The tables are named {', '.join(TABLES)}.")
    contents = "bundle_item" if "bundle_item" in tables else "orders"
    for name, other, role in (
        ("user_bundle", "bundle_item", "bundle"),
        ("user_bundle", "user_item", "user"),
        (contents, "items", "item"),
        (contents, "user_item", "item"),
    ):
        if name in tables and other in tables:
            _check_link(tables[name], tables[other], role, must_meet=other != "user_item")
    features = {}
    if items := tables.get("items"):
        distinct = items.frame if arrays else items.frame.drop_duplicates()
        items.refuse(distinct.duplicated("item"), "item", "the item {} is already listed on an earlier line")
        features = {name: read_features(p, len(items.frame), items.path.name) for name, p in arrays.items()}
    elif arrays:
        raise DataError(f"{next(iter(arrays.values()))} needs an items table that says whose each row is.")
    frames = {n: _events(t) if n in ("user_bundle", "orders") else t.frame for n, t in tables.items()}
    return Tables(**frames, features=features)


def folder_dataset(folder: Path, columns: Mapping[str, str]) -> type[Dataset]:
    class Folder(Dataset):
        """A folder of tables."""

        name = folder.name
        source = str(folder)

        def load(self, data_dir: Path) -> Tables:
            files = {path.name.lower(): path for path in sorted(folder.iterdir()) if not path.is_dir()}
            if "bi_train.txt" in files:
                return read_clhe_layout(files)
            if files.keys() & {"user_bundle_train.txt", "user_meal_train.txt"}:
                return read_pair_layout(files)
            return _read_tables(folder, files, columns)

    return Folder
