"""Reads a table as people and programs save it: delimited text, Parquet or a frame. Every cell stays text."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bundlebench.data.read.delimited import PADDING, decode
from bundlebench.data.read.headers import Columns, Schema, find_body, plain
from bundlebench.errors import DataError
from bundlebench.interfaces import Array

type Source = str | PathLike[str] | pd.DataFrame
IDS = ("user", "bundle", "item", "order", "query", "candidate")
DAMAGED_IDS = {
    "\n": "spans lines. Check its quotation marks",
    r"^\d(?:[.,]\d+)?[eE]\+\d\d$|^\d{17,}[.,]0$": "was rounded by a number type. Export the column as text",
}
TOTAL = r"(?i)(?:grand |sub-?)?totals?:?|sum|summe|gesamt|итого|合计|合計"


@dataclass(eq=False)
class Table:
    """A table's columns under the names of their roles, and the means to point at a row."""

    source: str
    """Its path, or what to call a frame."""
    frame: pd.DataFrame
    """Categorical text. The index counts the rows as they were read."""
    columns: Columns
    place: Callable[[int], str]
    """The source and the line of a row."""
    report: list[str] = field(default_factory=list)
    """What was skipped, merged or suspected."""

    @property
    def name(self) -> str:
        return Path(self.source).name

    @property
    def used(self) -> dict[str, str]:
        """The header of each role."""
        positions, header = self.columns.positions, self.columns.header
        roles = [role for role in self.columns.schema.roles if role in positions]
        return {role: "+".join(header[at] for at in positions[role]) for role in roles}

    def refuse(self, faulty: pd.Series, role: str, cause: str) -> None:
        """Stop at the first faulty row, if there is one. `{}` in the cause stands for its cell."""
        if faulty.any():
            row = faulty.idxmax()
            raise DataError(f"{self.place(row)}: {cause.replace('{}', repr(self.frame[role][row][:60]))}.")

    def skip(self, rows: pd.Series, what: str, named_by: str | None = None) -> None:
        """Leave these rows out, and count them in the report, with the commonest cells of a role."""
        if rows.any():
            cells = self.frame[named_by][rows].astype("str").value_counts().index if named_by else []
            self.report.append(f"Skipped {counted(rows.sum(), 'row')} {what}{examples(cells)}.")
            self.frame = self.frame[~rows]

    def ids(self, role: str) -> pd.Index:
        """The distinct cells of a role that are not empty."""
        cells = self.frame[role].cat
        met = cells.categories[np.bincount(cells.codes, minlength=len(cells.categories)) > 0]
        return met[met != ""]

    def matches(self, role: str, pattern: str) -> pd.Series:
        """Whether each cell of a role is this pattern."""
        cells = self.frame[role].cat
        return pd.Series(np.asarray(cells.categories.str.fullmatch(pattern))[cells.codes], self.frame.index)

    def respell(self, role: str, spelling: Callable[[pd.Index], pd.Index]) -> None:
        cells = self.frame[role].cat
        self.frame[role] = _categorical(cells.codes.to_numpy(), spelling(cells.categories))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def examples(names: Sequence[str] | pd.Index, most: int = 5) -> str:
    """`: 'a', 'b' and 3 more`, to end a sentence with."""
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return f": {shown}{more}" if shown else ""


def as_text(value: object) -> str:
    """A whole number is written without a point, or with an exponent where a float may have rounded it."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value)) if abs(np.spacing(np.asarray(value))) <= 1 else f"{value:.16e}"
    return str(value)


def factors(cells: pd.Series) -> tuple[Array, pd.Index]:
    """A code for each cell, or −1 if it is absent, and the text of each code."""
    codes, distinct = pd.factorize(cells)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.categories.take(distinct.codes)
    if distinct.dtype.kind in "fO" and distinct.dtype != "str":
        return codes, pd.Index([as_text(value) for value in distinct.to_numpy()], dtype="str")
    return codes, distinct.astype("str")


def _categorical(codes: Array, texts: pd.Index) -> pd.Categorical:
    merged, distinct = pd.factorize(texts)
    return pd.Categorical.from_codes(merged.astype(np.int32)[codes], distinct, validate=False)


def _cleaned(role: str, cells: pd.Series) -> pd.Series:
    """The cells as they were meant. Each distinct one is cleaned once."""
    codes, distinct = factors(cells)
    # An absent cell has the code −1, and so takes the last text.
    texts = distinct.append(pd.Index([""], dtype="str")).str.strip(PADDING)
    # Exports write ="007", '007 and '=x to keep a spreadsheet from taking text for a number or a formula.
    texts = texts.str.replace(r"""^="([^"]*)"$|^'([-=+@\d])""", r"\1\2", regex=True)
    if not texts.str.isascii().all():
        texts = texts.str.normalize("NFC")
    return pd.Series(_categorical(codes, texts if role in IDS else texts.str.replace("\xa0", " ")))


def _joined(role: str, cells: Sequence[pd.Series]) -> pd.Series:
    """An id needs all of its parts. A time may lack its clock."""
    joined, *others = (_cleaned(role, part) for part in cells)
    for part in others:
        texts = joined.astype("str") + " " + part.astype("str")
        joined = _cleaned(role, texts.mask((joined == "") | ((part == "") & (role in IDS)), ""))
    return joined


def _skip_headers(table: Table) -> None:
    """Exports that were joined end to end repeat their header."""
    columns, frame = table.columns, table.frame
    own = {role: columns.header[at[0]] for role, at in columns.positions.items() if len(at) == 1}
    usual = [name for names in columns.schema.usual.values() for name in names]
    names = {plain(name) for name in (*columns.header, *own, *usual) if name}
    required = [role for role in columns.schema.required if role in own]
    if len(own) < 2 or not required:
        return

    def named(cells: pd.Series) -> pd.Series:
        return cells.astype("str").map(plain).isin(names).astype(bool)

    # Searching the distinct cells of one role first spares a pass over all the rows in Python.
    alike = "|".join(r"[\W_]*".join(map(re.escape, name)) for name in names)
    rows = frame[table.matches(required[0], rf"(?i)[\W_]*(?:{alike})[\W_]*(?:id)?")]
    found = pd.DataFrame({role: named(rows[role]) for role in own})
    headers = (found[required].all(axis=1) & (found.sum(axis=1) > 1)).reindex(frame.index, fill_value=False)
    for role, name in own.items():
        moved = frame[role][headers].astype("str").map(plain) != plain(name)
        cause = f"another header starts here, with {{}} in the place of '{name}'"
        table.refuse(moved, role, f"{cause}. Give all parts the same order of columns")
    table.skip(headers, "with the header again")


def _check_cells(table: Table) -> None:
    schema, ids = table.columns.schema, [role for role in table.frame if role in IDS]
    empty = (table.frame[list(schema.required)] == "").any(axis=1)
    if ids and empty.any():
        totals = np.any([table.matches(role, TOTAL) for role in table.frame], axis=0)
        table.skip(empty & totals, "with a total")
    for role in schema.required:
        if role not in schema.may_be_empty:
            table.refuse(table.frame[role] == "", role, f"the {role}{' id' if role in IDS else ''} is empty")
    for role in ids:
        names = table.ids(role)
        for pattern, cause in DAMAGED_IDS.items():
            if len(damaged := names[names.str.contains(pattern)]):
                table.refuse(table.frame[role].isin(damaged), role, f"the {role} id {{}} {cause}")


def _table(
    source: str, columns: Columns, cells: Mapping[int, pd.Series], place: Callable[[int], str]
) -> Table:
    parts = [[cells[at] for at in positions] for positions in columns.positions.values()]
    with ThreadPoolExecutor() as pool:
        joined = dict(zip(columns.positions, pool.map(_joined, columns.positions, parts), strict=True))
    frame = pd.DataFrame({role: joined[role] for role in columns.schema.roles if role in joined})
    return Table(source, frame, columns, place)


def _from_text(path: Path, schema: Schema, mapping: Mapping[str, str], encoding: str | None) -> Table:
    text, encoding = decode(path, encoding)
    body, columns = find_body(path, text, schema, mapping)
    del text
    columns.check(f"{path}, line {body.header_line}")
    ids = [at for role in columns.schema.required if role in IDS for at in columns.positions[role]]
    cells = body.columns(columns.wanted, ids)
    table = _table(str(path), columns, cells, lambda row: f"{path}, line {body.line(row)}")
    if plain(encoding) != "utf8":
        table.report.append(f"Read as {encoding}. If its letters come out wrong, give --encoding.")
    _skip_headers(table)
    return table


def _from_parquet(path: Path, schema: Schema, mapping: Mapping[str, str]) -> Table:
    parts = pyarrow.parquet.ParquetDataset(path)
    columns = Columns(parts.schema.names, schema, mapping)
    columns.check(str(path))
    read = parts.read([columns.header[at] for at in columns.wanted])
    cells = {at: read[columns.header[at]].to_pandas(integer_object_nulls=True) for at in columns.wanted}
    return _table(str(path), columns, cells, lambda row: f"{path}, row {row + 1}")


def _from_frame(frame: pd.DataFrame, name: str, schema: Schema, mapping: Mapping[str, str]) -> Table:
    if any(level is not None and level not in frame for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = Columns([str(header).strip(PADDING) for header in frame], schema, mapping)
    columns.check(name)
    cells = {at: frame.iloc[:, at] for at in columns.wanted}
    table = _table(name, columns, cells, lambda row: f"{name}, row {row + 1}")
    table.frame = table.frame[frame.notna().any(axis=1).to_numpy()]
    return table


def open_table(
    source: Source,
    schema: Schema,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    name: str = "the frame",
) -> Table:
    """As `read_table`, for a caller that checks the cells further and must name the faulty line."""
    try:
        if isinstance(source, pd.DataFrame):
            table = _from_frame(source, name, schema, columns or {})
        elif (path := Path(source)).suffix.lower() == ".parquet" or path.is_dir():
            table = _from_parquet(path, schema, columns or {})
        else:
            table = _from_text(path, schema, columns or {}, encoding)
    except (OSError, TypeError, pa.ArrowException) as error:
        where = name if isinstance(source, pd.DataFrame) else source
        raise DataError(f"{where} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    _check_cells(table)
    return table


def read_table(
    path: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A CSV, TSV or Parquet file, or a frame, as text columns named after their roles.

    The header is the first row that names the required roles, in any case and order, with or without an
    `id` suffix. `columns` maps roles to other headers. No required cell is empty.
    """
    table = open_table(path, Schema(required, optional), columns, encoding)
    return table.frame.astype("str").reset_index(drop=True)
