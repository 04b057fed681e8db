"""Checks ids between every pair of tables. Two spellings of one id would otherwise load as two things."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import permutations

import numpy as np
import pandas as pd

from bundlebench.data.read.tables import TOTAL, Table, counted, examples
from bundlebench.errors import DataError
from bundlebench.interfaces import Array

POINT_ZERO = r"^(\d+)[.,]00?$"
PLACEHOLDER = rf"{TOTAL}|none|null|nan|n/?a|#n/a|unknown|guest|anonymous|[-.?]+"
EXACT_DIGITS = 15
MUST_MEET = {("user_bundle", "bundle_item"), ("bundle_item", "items"), ("orders", "items")}
"""Where none of the first table's ids is in the second, one of the two is the wrong column."""


def loose(ids: pd.Index) -> pd.Index:
    """Without what a spreadsheet adds to numbers or takes from them."""
    ids = ids.str.replace(POINT_ZERO, r"\1", regex=True)
    grouped = ids.str.fullmatch("[0-9]{1,3}(?:[., '\xa0\u202f][0-9]{3})+")
    ids = ids.where(~grouped, ids.str.replace(r"\D", "", regex=True)) if grouped.any() else ids
    return ids.str.replace(r"^0+(\d)", r"\1", regex=True)


def loosely_among(ids: pd.Index, others: pd.Index) -> Array:
    # `isin` would go through the others one by one, in Python.
    return np.asarray(loose(others).unique().get_indexer(loose(ids)) >= 0)


def _roundings(number: str) -> set[str]:
    """What a float, or a spreadsheet's fifteen digits, makes of a long number."""
    value = float(number)
    shown = (str(int(Decimal(text))) for text in (repr(value), f"{value:.{EXACT_DIGITS - 1}e}"))
    return {str(int(value)), number[:EXACT_DIGITS].ljust(len(number), "0"), *shown}


def _rounded(ids: pd.Index, others: pd.Index) -> list[str]:
    """Those of `ids` that are roundings of `others`, if all the long ones could be."""
    long, exact = (each[each.str.fullmatch(rf"[1-9]\d{{{EXACT_DIGITS},40}}")] for each in (ids, others))
    if long.empty or not all(number in _roundings(number) for number in long):
        return []
    return list(long.intersection([found for number in exact for found in _roundings(number)]))


def _merge_floats(tables: Sequence[Table], role: str, everyone: pd.Index) -> bool:
    """`1.0` is `1` where any table has both spellings: a column with gaps went through a float."""
    floats = everyone[everyone.str.match(POINT_ZERO)]
    if floats.empty or (everyone.get_indexer(floats.str.replace(POINT_ZERO, r"\1", regex=True)) < 0).all():
        return False
    for table in tables:
        if len(own := table.ids(role).intersection(floats)):
            table.respell(role, lambda ids: ids.str.replace(POINT_ZERO, r"\1", regex=True))
            table.report.append(
                f"Read {counted(len(own), f'{role} id')} such as {own[0]!r} as whole numbers."
            )
    return True


def _check_pair(table: Table, other: Table, role: str, absent: pd.Index, unmatched: pd.Index) -> None:
    """`absent` are the ids that only `table` has, and `unmatched` those that only `other` has."""
    if len(respelt := absent[loosely_among(absent, unmatched)]):
        cause = f"the {role} {{}} is written with other zeros or marks in {other.name}. Export ids as text"
        table.refuse(table.frame[role].isin(respelt), role, cause)
    if rounded := _rounded(table.ids(role), unmatched):
        cause = f"the {role} {{}} was rounded by a number type: {other.name} has it whole. Export ids as text"
        table.refuse(table.frame[role].isin(rounded), role, cause)


def _suspects(role: str, everyone: pd.Index) -> Iterator[str]:
    alike = everyone if everyone.str.isascii().all() else everyone.str.normalize("NFKC")
    alike = loose(alike).str.lower().str.replace(" ", "").str.rstrip(".")
    if (twins := alike.duplicated(keep=False)).any():
        names = [name for _, name in sorted(zip(alike[twins], everyone[twins], strict=True))]
        yield f"These {role} ids are spelt nearly alike, and stay apart{examples(names, 6)}."
    if len(odd := everyone[everyone.str.fullmatch(PLACEHOLDER)]):
        yield f"These {role} ids look like a total or a gap, and are kept as typed{examples(odd)}."


def all_ids(tables: Sequence[Table], role: str) -> pd.Index:
    first, *others = (table.ids(role) for table in tables)
    return first.append(others).unique() if others else first


def check_links(tables: Mapping[str, Table]) -> Iterator[str]:
    """Merge or refuse ids that a number type has respelt, and give the report's lines on the rest."""
    for role in ("user", "bundle", "item", "order"):
        holders = {name: table for name, table in tables.items() if role in table.frame}
        if not holders:
            continue
        everyone = all_ids(list(holders.values()), role)
        if _merge_floats(list(holders.values()), role, everyone):
            everyone = all_ids(list(holders.values()), role)
        ids = {name: table.ids(role) for name, table in holders.items()}
        only = {(a, b): ids[a][ids[b].get_indexer(ids[a]) < 0] for a, b in permutations(holders, 2)}
        for (a, b), absent in only.items():
            _check_pair(holders[a], holders[b], role, absent, only[b, a])
        for (a, b), absent in only.items():
            where = f"{role} ids in {holders[a].name} are not in {holders[b].name}"
            if len(absent) == len(ids[a]) and (a, b) in MUST_MEET:
                raise DataError(f"All {where}, such as {absent[0]!r}. Are they spelt alike in both?")
            # A catalogue is expected to list more than was sold.
            if len(absent) and a != "items":
                yield f"{len(absent):,} of the {len(ids[a]):,} {where}, such as {absent[0]!r}."
        yield from _suspects(role, everyone)
