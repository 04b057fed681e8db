"""Finds a table's header, and the column of each role."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bundlebench.data.delimited import PADDING, Body, read_text
from bundlebench.errors import DataError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100
"""Lines."""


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


def _absent(where: str, header: Sequence[str], role: str) -> DataError:
    names = ", ".join(repr(name[:40]) for name in header[:30] if name)
    return DataError(
        f"{where}: no column is named '{role}'. The header seems to be: {names}. "
        f"Rename a column, or name it with --column {role}=HEADER."
    )


@dataclass(frozen=True)
class _Reading:
    """One line, split by one separator, as a header."""

    line: int
    separator: str
    header: list[str]
    absent: list[str]

    def rank(self) -> tuple[int, int, int, int]:
        return len(self.absent), -sum(map(bool, self.header)), self.line, -len(self.header)


def find_body(path: Path, required: Sequence[str], columns: Mapping[str, str]) -> Body:
    """What follows the first line that names the required columns."""

    def read(line: int, text: str, separator: str) -> _Reading:
        cells = next(csv.reader([text[:100_000]], delimiter=separator, skipinitialspace=True))
        header = [cell.strip(PADDING) for cell in cells]
        return _Reading(line, separator, header, [r for r in required if not _candidates(header, r, columns)])

    lines, guesses = read_text(path).split("\n", HEADER_WITHIN), []
    for line, text in enumerate(lines[:HEADER_WITHIN], 1):
        best = min((read(line, text, separator) for separator in SEPARATORS), key=_Reading.rank)
        if not best.absent:
            return Body(path, "\n".join(lines[line:]), best.separator, best.header, line)
        if text.strip(PADDING + SEPARATORS):
            guesses.append(best)
    if not guesses:
        raise DataError(f"{path}, line 1: the file is empty. It needs the columns {', '.join(required)}.")
    best = min(guesses, key=_Reading.rank)
    raise _absent(f"{path}, line {best.line}", best.header, best.absent[0])


def find_columns(
    where: str,
    header: Sequence[str],
    required: Sequence[str],
    optional: Sequence[str],
    columns: Mapping[str, str],
) -> dict[str, int]:
    positions = {}
    for role in (*required, *optional):
        found = _candidates(header, role, columns)
        if len(found) > 1:
            raise DataError(
                f"{where}: both '{header[found[0]]}' and '{header[found[1]]}' could be the {role} column. "
                f"Remove one, or choose with --column {role}=HEADER."
            )
        if found:
            positions[role] = found[0]
        elif role in required:
            raise _absent(where, header, role)
    return positions
