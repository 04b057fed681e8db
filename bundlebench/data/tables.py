"""Reads a table as people and spreadsheets save it. Every cell stays text."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bundlebench.data.delimited import PADDING
from bundlebench.data.headers import find_body, find_columns
from bundlebench.errors import DataError
from bundlebench.interfaces import Array

IDS = ("user", "bundle", "item", "order", "query", "candidate")
DAMAGED_IDS = {
    "\n": "spans lines. Check its quotation marks",
    r"^\d[.,]\d+E\+\d\d$": "was rounded by a spreadsheet. Export the column as text",
}


@dataclass(frozen=True, eq=False)
class Table:
    """A file's columns under the names of their roles, and the means to point at a row."""

    path: Path
    frame: pd.DataFrame
    """Ids are categorical. The index counts the file's rows."""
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


def _parquet_text(path: Path, name: str) -> pa.Array:
    column = pyarrow.parquet.read_table(path, columns=[name]).column(0)
    if pa.types.is_floating(column.type) and pc.all(pc.equal(column, pc.floor(column))).as_py():
        column = column.cast(pa.int64())
    return column.cast(pa.large_string()).fill_null("")


def _factorize(cells: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """A code for each cell, and the distinct cells. Short ones are told apart by a 64-bit hash.

    That is twice as fast as comparing text. The chance of a clash among a million ids is 3 in 10⁸.
    """
    words = -(-(pc.max(pc.binary_length(cells)).as_py() or 1) // 8)

    def hashes(chunk: pa.Array) -> Array:
        padded = np.frombuffer(
            pc.ascii_rpad(chunk, 8 * words, "\0").buffers()[2], np.uint64, words * len(chunk)
        )
        mixed = np.zeros(len(chunk), np.uint64)
        for word in padded.reshape(-1, words).T:
            mixed = pd.util.hash_array(mixed ^ word)
        return mixed

    keys = pa.chunked_array(map(hashes, cells.chunks), pa.uint64()) if words <= 5 else cells
    codes = keys.dictionary_encode().combine_chunks().indices.to_numpy()
    # Codes count up in order of first appearance.
    return codes, cells.filter(np.diff(np.maximum.accumulate(codes), prepend=np.int32(-1)) > 0)


def _cleaned(role: str, cells: pa.Array) -> pd.Series:
    """The cells as they were meant. Each distinct one is cleaned once, and ids stay categorical."""
    codes, distinct = _factorize(cells)
    texts = pc.utf8_trim(distinct.combine_chunks(), PADDING)
    # Exports write ="007" and '=x to keep a spreadsheet from taking text for a number or a formula.
    texts = pd.Series(pc.replace_substring_regex(texts, """^="([^"]*)"$|^'([-=+@])""", r"\1\2"), dtype="str")
    if not texts.str.isascii().all():
        texts = texts.str.normalize("NFC")
    if role not in IDS:
        return texts.str.replace("\xa0", " ").take(codes).reset_index(drop=True)
    merged, ids = pd.factorize(texts)
    return pd.Series(pd.Categorical.from_codes(merged.astype(np.int32)[codes], ids))


def _data_rows(frame: pd.DataFrame, cells: list[pa.Array], used: Mapping[str, str]) -> pd.DataFrame:
    """Without blank rows, and without the repeated headers of exports that were joined end to end."""
    blank = (frame == "").all(axis=1).to_numpy(copy=True)
    for column in cells if blank.any() else ():
        blank[blank] = pc.equal(pc.utf8_trim(column.filter(blank), PADDING), "").to_numpy()
    headers = np.all([frame[role] == name for role, name in used.items()], axis=0) & (len(used) > 1)
    if not (blank | headers).any():
        return frame
    frame = frame[~blank].reset_index(drop=True)[~headers[~blank]]
    return frame.assign(**{role: frame[role].cat.remove_unused_categories() for role in used if role in IDS})


def _check_cells(table: Table, required: Sequence[str]) -> None:
    for role in required:
        table.refuse(table.frame[role] == "", role, f"the {role}{' id' * (role in IDS)} is empty")
    for role in (role for role in table.used if role in IDS):
        ids = table.frame[role].cat.categories
        for pattern, cause in DAMAGED_IDS.items():
            if len(damaged := ids[ids.str.contains(pattern)]):
                table.refuse(table.frame[role].isin(damaged), role, f"the {role} id {{}} {cause}")


def open_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> Table:
    """As `read_table`, for a caller that checks the cells further and must name the faulty line."""
    try:
        body = None if path.suffix.lower() == ".parquet" else find_body(path, required, columns or {})
        header = body.header if body else pyarrow.parquet.read_schema(path).names
        where = f"{path}, line {body.header_line}" if body else str(path)
        positions = find_columns(where, header, required, optional, columns or {})
        cells = body.columns() if body else []
        wanted = [cells[at] if body else _parquet_text(path, header[at]) for at in positions.values()]
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    with ThreadPoolExecutor() as pool:
        frame = pd.DataFrame(dict(zip(positions, pool.map(_cleaned, positions, wanted), strict=True)))
    used = {role: header[at] for role, at in positions.items()}
    table = Table(
        path,
        _data_rows(frame, cells, used) if body else frame,
        used,
        [name for at, name in enumerate(header) if name and at not in positions.values()],
        lambda row: f"line {body.line(row)}" if body else f"row {row + 1}",
    )
    _check_cells(table, required)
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
    return open_table(Path(path), required, optional, columns).frame.astype("str").reset_index(drop=True)
