"""Gives users, bundles and items dense ids that depend on neither the order of rows nor the split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bundlebench.data import orders
from bundlebench.data.read.schemas import ROLES, SPLITS
from bundlebench.data.read.tables import factors
from bundlebench.errors import DataError
from bundlebench.interfaces import Array, Matrix, Tables, View, binary_matrix
from bundlebench.storage import digest

TRAIN, VALID, TEST = range(3)
COLUMNS = {
    "bundle_item": ["bundle", "item"],
    "user_bundle": ["user", "bundle"],
    "user_item": ["user", "item"],
    "items": ["item"],
    "order_lines": ["user", "item"],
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
    """Where the bundles are orders, those of one item: `user, item`, and any `timestamp` and `split`."""
    dated_feedback: pd.DataFrame | None
    """Where the purchases have times, the feedback that has too: `user, item` and the first `timestamp`."""
    undated_feedback: Matrix
    """The rest of `whole.user_item`. A pair may be in both."""
    titles: tuple[str, ...] | None
    guests: Array
    """The users that only stand in for an order's unnamed customer."""
    withdrawn: Array
    """The items that are not on sale."""
    report: list[str]
    repeated: Mapping[str, int]
    """For each relation, the rows that repeat an earlier pair."""
    overlap: int
    """The user-bundle pairs that were listed in more than one split."""

    @cached_property
    def fingerprint(self) -> str:
        frames = [self.purchases, self.members, self.lone_orders, self.dated_feedback]
        columns = [{name: part.to_numpy() for name, part in f.items()} for f in frames if f is not None]
        return digest(dict(self.ids), self.whole.fingerprint, columns)


def _id_order(ids: pd.Index) -> Array:
    """Whole numbers of any length go in numeric order, and other ids in the order of their text."""
    keys = {"text": ids}
    if ids.str.fullmatch("[0-9]+").all():
        digits = ids.str.lstrip("0")
        keys = {"length": digits.str.len(), "digits": digits, **keys}
    return np.asarray(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]))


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
    codes, labels = zip(*(factors(frame[role]) for frame in holders.values()), strict=True)
    merged, ids = pd.factorize(labels[0].append(list(labels[1:])))
    order = _id_order(ids)
    ends = np.cumsum([len(part) for part in labels[:-1]])
    places = np.split(np.argsort(order).astype(np.int32)[merged], ends)
    for frame, code, place in zip(holders.values(), codes, places, strict=True):
        frame[role] = place[code]
    return np.asarray(ids[order], dtype=object)


def _rank_times(frames: Mapping[str, pd.DataFrame]) -> None:
    """Only the order of events matters, so every way of writing times gives the same data."""
    if dated := [frame for frame in frames.values() if "timestamp" in frame]:
        try:
            ranks = pd.concat([frame["timestamp"] for frame in dated]).rank(method="dense", na_option="top")
        except TypeError:
            raise DataError("The tables' timestamps are of different types, so cannot be compared.") from None
        parts = np.split(ranks.to_numpy(np.int64), np.cumsum([len(frame) for frame in dated[:-1]]))
        for frame, part in zip(dated, parts, strict=True):
            frame["timestamp"] = part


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


def _frames(tables: Tables) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The tables of `COLUMNS` that the dataset gives, and the loading report."""
    frames, report = {}, list(tables.report)
    for name in ("bundle_item", "user_bundle", "user_item", "items"):
        given = getattr(tables, name)
        frames[name] = pd.DataFrame(columns=COLUMNS[name], dtype=int) if given is None else given.copy(False)
        if absent := [column for column in COLUMNS[name] if column not in frames[name]]:
            raise DataError(f"The table {name} has no column '{absent[0]}'.")
    if tables.orders is not None:
        lines, skipped = orders.without_outsized(tables.orders)
        lines, report = orders.with_customers(lines), report + skipped
        if "timestamp" in lines:
            lines["timestamp"] = lines.groupby("order")["timestamp"].transform("min")
        frames |= {"order_lines": lines} if len(frames["bundle_item"]) else orders.as_bundles(lines)
    _rank_times(frames)
    return frames, report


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
    frames, report = _frames(tables)
    ids = {role: _renumber(frames, role, tables.counts.get(role)) for role in ROLES}

    def matrix(*names: str) -> Matrix:
        left, right = COLUMNS[names[0] if names else "user_item"]
        none = np.zeros(0, np.int32)
        pairs = (np.concatenate([none, *(frames[name][role] for name in names)]) for role in (left, right))
        return binary_matrix(next(pairs), next(pairs), (len(ids[left]), len(ids[right])))

    feedback = [name for name in ("user_item", "order_lines") if name in frames]
    items, count, listed = frames["items"], len(ids["item"]), frames["user_bundle"]
    dated = [name for name in feedback if "timestamp" in frames[name] and "timestamp" in listed]
    for name, rows in tables.features.items():
        if len(rows) != len(items):
            raise DataError(f"The {name} features have {len(rows):,} rows for {len(items):,} items.")
    whole = View(
        "recommendation",
        matrix("user_bundle"),
        matrix(*feedback),
        matrix("bundle_item"),
        _content(items, ["title", "description"], count),
        _content(items, ["category"], count),
        {name: _feature(rows, items["item"].to_numpy(), count) for name, rows in tables.features.items()},
        orders="lone_orders" in frames,
    )
    purchases = _distinct(listed, ["user", "bundle"], ["split", "timestamp"])
    lone, timed = frames.get("lone_orders"), pd.concat(frames[name] for name in dated) if dated else None
    ordered = frames.get("order_lines")
    undated = [name for name in feedback if name not in dated]
    in_splits = listed.drop_duplicates(["user", "bundle", "split"]) if "split" in listed else purchases
    lines = {name: len(frames[name]) for name in whole.relations}
    lines["user_item"] += len(frames.get("order_lines", ()))
    return Numbered(
        ids=ids,
        whole=whole,
        purchases=purchases,
        members=_distinct(frames["bundle_item"], ["bundle", "item"], ["split", "hidden"]),
        lone_orders=None if lone is None else _distinct(lone, ["user", "item"], ["split", "timestamp"]),
        dated_feedback=None if timed is None else _distinct(timed, ["user", "item"], ["timestamp"]),
        undated_feedback=matrix(*undated) if dated else whole.user_item,
        titles=_content(items, ["title"], count),
        guests=np.zeros(0, int) if ordered is None else np.unique(ordered["user"][ordered["guest"]]),
        withdrawn=np.sort(items["item"][items.get("withdrawn", items["item"] < 0).eq(True)]).astype(int),
        report=report,
        repeated={name: lines[name] - relation.nnz for name, relation in whole.relations.items()},
        overlap=len(in_splits[in_splits.duplicated(["user", "bundle"])].drop_duplicates(["user", "bundle"])),
    )
