"""Reads a table as people and spreadsheets save it. Every cell stays text."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bundlebench.data.delimited import PADDING, SEPARATORS, Body, read_text
from bundlebench.errors import DataError

HEADER_WITHIN = 100
"""Lines."""
IDS = ("user", "bundle", "item", "order", "query", "candidate")


@dataclass(frozen=True, eq=False)
class Table:
    """A file's columns under the names of their roles, and the means to point at a row."""

    path: Path
    frame: pd.DataFrame
    """Its index counts the file's rows."""
    used: Mapping[str, str]
    """The header of each role."""
    ignored: Sequence[str]
    place: Callable[[int], str]

    def refuse(self, faulty: pd.Series, role: str, cause: str) -> None:
        """Stop at the first faulty row, if there is one. `{}` in the cause stands for its cell."""
        if faulty.any():
            row = faulty.idxmax()
            cell = repr(self.frame[role][row][:60])
            raise DataError(f"{self.path}, {self.place(row)}: {cause.replace('{}', cell)}.")


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold()).removesuffix("id") or header.casefold()


def _candidates(header: Sequence[str], role: str, columns: Mapping[str, str]) -> list[int]:
    """The positions that could hold a role: those of its mapped header, or else of its own name."""
    mapped = columns.get(role)
    for form in (str, str.casefold, plain) if mapped else ():
        if found := [at for at, name in enumerate(header) if form(name) == form(mapped or "")]:
            return found
    taken = {name.casefold() for name in columns.values()}
    return [at for at, name in enumerate(header) if plain(name) == role and name.casefold() not in taken]


def _absent(path: Path, header: Sequence[str], line: str, role: str) -> DataError:
    names = ", ".join(repr(name[:40]) for name in header[:30] if name)
    return DataError(
        f"{path}{line}: no column is named '{role}'. The header seems to be: {names}. "
        f"Rename a column, or name it with --column {role}=HEADER."
    )


def _body(path: Path, required: Sequence[str], columns: Mapping[str, str]) -> Body:
    """What follows the first line that names the required columns."""
    lines = read_text(path).split("\n", HEADER_WITHIN)
    guesses = []
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        readings = []
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            header = [cell.strip(PADDING) for cell in cells]
            absent = [role for role in required if not _candidates(header, role, columns)]
            readings.append(
                (len(absent), -sum(map(bool, header)), number, -len(header), separator, header, absent)
            )
        *_, separator, header, absent = best = min(readings)
        if not absent:
            return Body(path, "\n".join(lines[number:]), separator, header, number)
        if any(header):
            guesses.append(best)
    if not guesses:
        raise DataError(f"{path}, line 1: the file is empty. It needs the columns {', '.join(required)}.")
    _, _, number, _, _, header, absent = min(guesses)
    raise _absent(path, header, f", line {number}", absent[0])


def _parquet_text(path: Path, name: str) -> pa.Array:
    column = pyarrow.parquet.read_table(path, columns=[name]).column(0)
    if pa.types.is_floating(column.type) and pc.all(pc.equal(column, pc.floor(column))).as_py():
        column = column.cast(pa.int64())
    return pc.utf8_trim(column.cast(pa.large_string()).fill_null(""), PADDING)


def _unguarded(cells: pa.Array) -> pd.Series:
    """Exports write `="007"` and `'=x` to keep a spreadsheet from taking text for a number or a formula."""
    if any(pc.any(pc.starts_with(cells, guard)).as_py() for guard in "='"):
        cells = pc.replace_substring_regex(cells, """^="([^"]*)"$|^'([-=+@])""", r"\1\2")
    return pd.Series(cells, dtype="str")


def open_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> Table:
    """As `read_table`, for a caller that checks the cells further and must name the faulty line."""
    columns = columns or {}
    try:
        body = None if path.suffix.lower() == ".parquet" else _body(path, required, columns)
        header = body.header if body else pyarrow.parquet.read_schema(path).names
        line, positions = f", line {body.header_line}" if body else "", {}
        for role in (*required, *optional):
            found = _candidates(header, role, columns)
            if len(found) > 1:
                raise DataError(
                    f"{path}{line}: both '{header[found[0]]}' and '{header[found[1]]}' could be the {role} "
                    f"column. Remove one, or choose with --column {role}=HEADER."
                )
            if found:
                positions[role] = found[0]
            elif role in required:
                raise _absent(path, header, line, role)
        cells = body.columns() if body else {at: _parquet_text(path, header[at]) for at in positions.values()}
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None

    used = {role: header[at] for role, at in positions.items()}
    frame = pd.DataFrame({role: _unguarded(cells[at]) for role, at in positions.items()})
    # Exports that were joined end to end repeat their header.
    if len(used) > 1 and (repeats := np.all([frame[role] == name for role, name in used.items()], 0)).any():
        frame = frame[~repeats]
    ignored = [name for at, name in enumerate(header) if name and at not in positions.values()]
    table = Table(
        path, frame, used, ignored, lambda row: f"line {body.line(row)}" if body else f"row {row + 1}"
    )
    for role in required:
        table.refuse(frame[role] == "", role, f"the {role}{' id' * (role in IDS)} is empty")
    for role in (role for role in used if role in IDS):
        odd = frame[role][frame[role].str.contains(r"\n|E\+")]
        table.refuse(
            odd.str.contains("\n"), role, f"the {role} id {{}} spans lines; check its quotation marks"
        )
        rounded = f"the {role} id {{}} was rounded by a spreadsheet. Export the column as text"
        table.refuse(odd.str.fullmatch(r"\d[.,]\d+E\+\d\d"), role, rounded)
    return table


def read_table(
    path: Path | str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """A CSV, TSV or Parquet file as text columns named after their roles. No required cell is empty.

    The header is the first row that names the required roles, in any case and order, with or without an
    `id` suffix. `columns` maps roles to other headers.
    """
    return open_table(Path(path), required, optional, columns).frame.reset_index(drop=True)
