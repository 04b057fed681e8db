"""A user's own tables, read together, with a report of all that was skipped, merged or suspected."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from bundlebench.data.read.catalogue import one_row_each, with_order_content
from bundlebench.data.read.features import read_features
from bundlebench.data.read.links import all_ids, check_links, loosely_among
from bundlebench.data.read.options import ReadOptions
from bundlebench.data.read.purchases import keep_purchases
from bundlebench.data.read.schemas import SPLITS, TABLES
from bundlebench.data.read.tables import Source, Table, counted, examples, open_table
from bundlebench.data.read.times import DAY, read_times
from bundlebench.errors import DataError, UsageError, unknown
from bundlebench.interfaces import Tables


def _check_mapping(columns: Mapping[str, str]) -> None:
    schemas = {name: [schema, *schema.exports.values()] for name, schema in TABLES.items()}
    roles = {(name, role) for name, its in schemas.items() for schema in its for role in schema.roles}
    keys = {key for name, role in roles for key in (role, f"{name}.{role}")}
    for key, header in columns.items():
        if key not in keys:
            raise unknown("column role", key, keys)
        if not header and key.rpartition(".")[2] in ("item", "bundle", "order"):
            raise UsageError(f"--column {key} names no header. Write it like --column {key}=HEADER.")


def _stacked(parts: Sequence[Table]) -> Table:
    """An export that came in several files."""
    if len(parts) == 1:
        return parts[0]
    starts = [0, *accumulate(part.frame.index.max() + 1 for part in parts)]

    def place(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return parts[part].place(row - starts[part])

    frames = [p.frame.astype("str").set_axis(p.frame.index + starts[n]) for n, p in enumerate(parts)]
    return replace(
        parts[0],
        source=" and ".join(part.name for part in parts),
        frame=pd.concat(frames).fillna("").astype("category"),
        place=place,
        report=[f"{part.name}: {line}" for part in parts for line in part.report],
    )


def _open(name: str, sources: Sequence[Source], options: ReadOptions) -> Table:
    own = {key.partition(".")[2]: h for key, h in options.columns.items() if key.startswith(f"{name}.")}
    mapping, called = {**options.columns, **own}, f"the frame {name}"
    parts = [open_table(each, TABLES[name], mapping, options.encoding, called) for each in sources]
    for part in parts:
        if part.frame.empty:
            raise DataError(f"{part.source} has a header but no rows. Fill it or remove it.")
    table = _stacked(parts)
    # An optional column with no entry is no column.
    empty = [role for role in table.frame if role in table.columns.schema.optional and table.ids(role).empty]
    table.frame = table.frame.drop(columns=empty)
    return table


def _summary(table: Table) -> str:
    columns = table.columns
    used = ", ".join(role if role == header else f"{role} = {header}" for role, header in table.used.items())
    ignored = [name for at, name in enumerate(columns.header) if name and at not in columns.wanted]
    shown = ", ".join(ignored[:8]) + (f" and {len(ignored) - 8} more" if len(ignored) > 8 else "")
    rest = f"; ignored {shown}" if shown else ""
    return f"{table.name}: {counted(len(table.frame), 'row')}; used {used}{rest}"


def _exclude(tables: Mapping[str, Table], excluded: Sequence[str]) -> Iterator[str]:
    holders = [table for table in tables.values() if "item" in table.frame]
    ids, listed = all_ids(holders, "item"), pd.Index(excluded, dtype="str")
    # An id that no table has as it is may have been through a spreadsheet.
    absent = listed.difference(ids)
    meant = listed.union(ids[loosely_among(ids, absent)])
    for table in holders:
        table.skip(table.frame["item"].isin(meant), "that --exclude lists", "item")
    if len(absent := absent[~loosely_among(absent, ids)]):
        yield f"--exclude lists items that no table has{examples(absent)}."


def _check_labels(name: str, table: Table) -> None:
    if "split" in table.frame:
        table.respell("split", lambda labels: labels.str.lower())
        table.refuse(~table.frame["split"].isin(SPLITS), "split", "the split {} is not train, valid or test")
    if "timestamp" in table.frame:
        table.refuse(table.frame["timestamp"] == "", "timestamp", "the timestamp is empty")
    if whole := {"orders": "order", "bundle_item": "bundle"}.get(name):
        for role in (role for role in ("user", "split") if role in table.frame):
            other = table.frame.drop_duplicates([whole, role]).duplicated(whole)
            table.refuse(other, whole, f"the {whole} {{}} has another {role} on an earlier line")


def _drop_unused_labels(tables: Mapping[str, Table]) -> None:
    """A column that decides nothing is not read, and so cannot be refused."""

    def drop(role: str, *names: str) -> None:
        for table in (tables[name] for name in names if name in tables):
            table.frame = table.frame.drop(columns=role, errors="ignore")

    dated = {name for name, table in tables.items() if "timestamp" in table.frame}
    divided = "user_bundle" if "bundle_item" in tables else "orders"
    if divided == "user_bundle":
        drop("split", "orders")
    only_labels = divided == "user_bundle" and dated == {divided} and "split" in tables[divided].frame
    if divided not in dated or only_labels:
        drop("timestamp", *dated)


def _with_times(tables: Mapping[str, Table], time_format: str | None) -> dict[str, pd.DataFrame]:
    dated = {name: table for name, table in tables.items() if "timestamp" in table.frame}
    times = dict(zip(dated, read_times(list(dated.values()), time_format), strict=True))
    if "orders" in times and times["orders"].min() > 1e8:
        by_order = times["orders"].groupby(tables["orders"].frame["order"])
        if long := (by_order.max() - by_order.min() > DAY).sum():
            tables["orders"].report.append(
                f"The lines of {counted(long, 'order')} are over a day apart. "
                "If order numbers are used again, give --column order=order+timestamp."
            )
    divided = times.get("user_bundle", times.get("orders"))
    for name, own in times.items():
        # Feedback that has only a date may be from any time of that day, so it counts from the day's end.
        if divided is not None and (divided % DAY).any() and not (own % DAY).any():
            times[name] = own + DAY - 1
    frames = {name: table.frame for name, table in tables.items()}
    return frames | {name: frames[name].assign(timestamp=own) for name, own in times.items()}


def _features(arrays: Mapping[str, Path], items: Table | None) -> dict[str, pd.DataFrame]:
    """Rows by the index of the item table, so that they follow it when rows are skipped."""
    if items is None:
        for path in arrays.values():
            raise DataError(f"{path} needs an items table that says whose each row is.")
        return {}
    rows = items.frame.index
    return {n: pd.DataFrame(read_features(path, len(rows), items.name), rows) for n, path in arrays.items()}


def read_own_tables(
    where: str,
    sources: Mapping[str, Sequence[Source]],
    arrays: Mapping[str, Path],
    options: ReadOptions,
    excluded: Sequence[str],
) -> Tables:
    _check_mapping(options.columns)
    if "bundle_item" not in sources and ("orders" not in sources or "user_bundle" in sources):
        wanted = "bundle_item" + (", which user_bundle needs" if "user_bundle" in sources else " or orders")
        raise DataError(f"{where} has no table {wanted}. Name the file like bundle_item.csv or orders.csv.")
    tables = {name: _open(name, sources[name], options) for name in TABLES if name in sources}
    for key, header in options.columns.items():
        only, _, role = key.rpartition(".")
        if header and not any(role in t.columns.mapped for name, t in tables.items() if only in ("", name)):
            raise UsageError(f"--column {key}={header}: no table that takes this role has such a column.")
    summaries = [_summary(table) for table in tables.values()]

    features = _features(arrays, tables.get("items"))
    _drop_unused_labels(tables)
    if "orders" in tables:
        keep_purchases(tables["orders"])
    if "items" in tables:
        one_row_each(tables["items"], bool(features))
    notes = list(_exclude(tables, excluded)) if excluded else []
    for table in tables.values():
        if table.frame.empty:
            raise DataError(f"Nothing is left of {table.source}. {' '.join(table.report)}")
    notes += check_links(tables)
    for name, table in tables.items():
        _check_labels(name, table)

    frames = _with_times(tables, options.time_format)
    kept = {name: rows.loc[frames["items"].index].to_numpy() for name, rows in features.items()}
    items = with_order_content(frames.get("items"), tables["orders"]) if "orders" in tables else None
    if items is not None:
        frames["items"] = items
        kept = {name: np.pad(rows, [(0, len(items) - len(rows)), (0, 0)]) for name, rows in kept.items()}
    report = []
    for summary, table in zip(summaries, tables.values(), strict=True):
        report += [summary, *(f"  {line}" for line in table.report)]
    return Tables(**frames, features=kept, report=report + notes)
