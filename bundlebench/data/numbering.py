"""Gives users, bundles and items dense ids that depend on neither the order of rows nor the split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bundlebench.errors import DataError
from bundlebench.interfaces import Array, Matrix, Tables, View, binary_matrix
from bundlebench.storage import digest

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
ROLES = ("user", "bundle", "item")
COLUMNS = {
    "bundle_item": ["bundle", "item"],
    "user_bundle": ["user", "bundle"],
    "user_item": ["user", "item"],
    "items": ["item"],
    "lone_orders": ["user", "item"],
}


@dataclass(frozen=True, eq=False)
class Numbered:
    """A whole dataset in internal ids, before it is split."""

    ids: Mapping[str, Array]
    """The original ids of each role."""
    whole: View
    purchases: pd.DataFrame
    """A row for each entry of `whole.user_bundle`, with the earliest `split` or `timestamp`, if given."""
    members: pd.DataFrame
    """A row for each entry of `whole.bundle_item`, with a released `split` and `hidden`, if given."""
    lone_orders: pd.DataFrame | None
    """Where the bundles are orders, those of a single item: `user, item` and perhaps `timestamp`."""
    titles: tuple[str, ...] | None
    repeated: Mapping[str, int]
    """For each relation, the rows that repeat an earlier pair."""
    overlap: int
    """The user-bundle pairs that were listed in more than one split."""

    @cached_property
    def fingerprint(self) -> str:
        frames = [self.purchases, self.members, self.lone_orders]
        columns = [{name: part.to_numpy() for name, part in f.items()} for f in frames if f is not None]
        return digest(dict(self.ids), self.whole.fingerprint, columns)


def _id_order(ids: pd.Index) -> Array:
    """Whole numbers of any length go in numeric order, and other ids in the order of their text."""
    keys = {"text": ids}
    if ids.str.fullmatch("[0-9]+").all():
        digits = ids.str.lstrip("0")
        keys = {"length": digits.str.len(), "digits": digits, **keys}
    return np.asarray(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]))


def _factors(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes, and the id of each code as text."""
    if column.dtype != "category":
        codes, ids = pd.factorize(column)
        return codes, ids.astype("str")
    codes, ids = column.cat.codes.to_numpy(), column.cat.categories.astype("str")
    met = np.bincount(codes, minlength=len(ids)) > 0
    return (codes, ids) if met.all() else ((np.cumsum(met) - 1)[codes], ids[met])


def _renumber(frames: Mapping[str, pd.DataFrame], role: str, count: int | None) -> Array:
    """Replace the ids of one role in every table, and return the original ones."""
    holders = {name: frame for name, frame in frames.items() if role in COLUMNS[name]}
    for name, frame in holders.items():
        if frame[role].isna().any():
            raise DataError(f"The table {name} has an empty {role} id.")
        if count is not None and not frame[role].between(0, count - 1).all():
            raise DataError(f"The table {name} has a {role} id outside the declared 0 to {count - 1}.")
    if count is not None:
        return np.arange(count).astype(str).astype(object)
    codes, labels = zip(*(_factors(frame[role]) for frame in holders.values()), strict=True)
    merged, ids = pd.factorize(labels[0].append(list(labels[1:])))
    order = _id_order(ids)
    places = np.split(
        np.argsort(order).astype(np.int32)[merged], np.cumsum([len(part) for part in labels[:-1]])
    )
    for frame, code, place in zip(holders.values(), codes, places, strict=True):
        frame[role] = place[code]
    return np.asarray(ids[order], dtype=object)


def _ranks(times: pd.Series) -> Array:
    """Only the order of events matters, so every way of writing times gives the same data."""
    return np.asarray(pd.factorize(times, sort=True)[0], np.int64)


def _distinct(frame: pd.DataFrame, pair: list[str], labels: list[str]) -> pd.DataFrame:
    """One row for each pair, in the order of a matrix's entries. Of repeats, the earliest stays."""
    columns = pair + [label for label in labels if label in frame]
    frame = frame[columns].astype(dict.fromkeys(pair, np.int32))
    if "split" in frame:
        codes = pd.Index(SPLITS).get_indexer(frame["split"])
        if (codes < 0).any():
            raise DataError(f"A split is '{frame['split'][codes < 0].iloc[0]}', not train, valid or test.")
        frame["split"] = codes.astype(np.int8)
    return frame.sort_values(columns).drop_duplicates(pair, ignore_index=True)


def _add_orders(frames: dict[str, pd.DataFrame], orders: pd.DataFrame) -> None:
    """Orders are feedback on the given bundles or, without those, the bundles themselves."""
    guests = "order " + orders["order"].astype("str")
    users = orders["user"].astype("str").replace("", None) if "user" in orders else guests
    # Some exports name the customer on the first line of an order only.
    orders = orders.assign(user=users.groupby(orders["order"]).transform("first").fillna(guests))
    if len(frames["bundle_item"]):
        given = frames["user_item"].astype("str")
        frames["user_item"] = pd.concat([given, orders[["user", "item"]].astype("str")])
        return
    if "timestamp" in orders:
        orders["timestamp"] = _ranks(orders.groupby("order")["timestamp"].transform("min"))
    several = orders.groupby("order")["item"].transform("nunique") > 1
    frames["lone_orders"] = orders[~several].drop(columns="order")
    frames["bundle_item"] = orders.loc[several, ["order", "item"]].rename(columns={"order": "bundle"})
    owners = orders[several].drop(columns="item").drop_duplicates("order")
    frames["user_bundle"] = owners.rename(columns={"order": "bundle"})


def _content(items: pd.DataFrame, columns: list[str], count: int) -> tuple[str, ...] | None:
    parts = [items[column].astype("str").fillna("") for column in columns if column in items]
    texts = [""] * count
    for item, *words in zip(items["item"], *parts, strict=True) if parts else ():
        texts[item] = " ".join(filter(None, words))
    return tuple(texts) if any(texts) else None


def _feature(rows: Array, items: Array, count: int) -> Array:
    """Rows in the order of the internal ids. An item that the table does not list gets zeros."""
    feature = np.zeros((count, rows.shape[1]), np.float32)
    feature[items] = rows
    return feature


def number(tables: Tables) -> Numbered:
    frames = {}
    for name in ("bundle_item", "user_bundle", "user_item", "items"):
        given = getattr(tables, name)
        frames[name] = pd.DataFrame(columns=COLUMNS[name], dtype=int) if given is None else given.copy(False)
        if absent := [column for column in COLUMNS[name] if column not in frames[name]]:
            raise DataError(f"The table {name} has no column '{absent[0]}'.")
    if "timestamp" in frames["user_bundle"]:
        frames["user_bundle"]["timestamp"] = _ranks(frames["user_bundle"]["timestamp"])
    if tables.orders is not None:
        _add_orders(frames, tables.orders)
    ids = {role: _renumber(frames, role, tables.counts.get(role)) for role in ROLES}

    def matrix(name: str) -> Matrix:
        left, right = COLUMNS[name]
        return binary_matrix(frames[name][left], frames[name][right], (len(ids[left]), len(ids[right])))

    items, count, listed = frames["items"], len(ids["item"]), frames["user_bundle"]
    for name, rows in tables.features.items():
        if len(rows) != len(items):
            raise DataError(f"The {name} features have {len(rows):,} rows for {len(items):,} items.")
    whole = View(
        "recommendation",
        matrix("user_bundle"),
        matrix("user_item"),
        matrix("bundle_item"),
        _content(items, ["title", "description"], count),
        _content(items, ["category"], count),
        {name: _feature(rows, items["item"].to_numpy(), count) for name, rows in tables.features.items()},
    )
    purchases = _distinct(listed, ["user", "bundle"], ["split" if "split" in listed else "timestamp"])
    lone = frames.get("lone_orders")
    in_splits = listed.drop_duplicates(["user", "bundle", "split"]) if "split" in listed else purchases
    return Numbered(
        ids,
        whole,
        purchases,
        _distinct(frames["bundle_item"], ["bundle", "item"], ["split", "hidden"]),
        None if lone is None else _distinct(lone, ["user", "item"], ["timestamp"]),
        _content(items, ["title"], count),
        {name: len(frames[name]) - relation.nnz for name, relation in whole.relations.items()},
        len(in_splits[in_splits.duplicated(["user", "bundle"])].drop_duplicates(["user", "bundle"])),
    )
