"""Finds a table's header, and the column of each role."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bundlebench.data.read.delimited import PADDING, Body
from bundlebench.errors import DataError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100
"""Lines."""


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold()).removesuffix("id") or header.casefold()


@dataclass(frozen=True, eq=False)
class Schema:
    """The roles of a table's columns."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    usual: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Headers that stand for a role where no column has its name, the likeliest first."""
    may_be_empty: Sequence[str] = ()
    """Required roles whose empty cells are left to the caller."""
    exports: Mapping[str, Schema] = field(default_factory=dict)
    """Schemas that take this one's place, by a header that only their files have."""
    advice: str = ""
    """What to say when a required column is absent."""

    @property
    def roles(self) -> list[str]:
        return [*self.required, *self.optional]

    def of(self, header: Sequence[str]) -> Schema:
        names = set(map(plain, header))
        return next((schema for mark, schema in self.exports.items() if plain(mark) in names), self)


class Columns:
    """The columns of each role in one header. A role has several where they are to be joined."""

    def __init__(self, header: Sequence[str], schema: Schema, mapping: Mapping[str, str]) -> None:
        self.header, self.schema = header, schema.of(header)
        self._names = [plain(name) for name in header]
        self.positions: dict[str, list[int]] = {}
        self._rivals: dict[str, list[int]] = {}
        # A role that is mapped to nothing is not to be read.
        roles = [role for role in self.schema.roles if mapping.get(role) != ""]
        for role in roles:
            self._take(role, self._spelt(mapping[role]) if role in mapping else [])
        self.mapped = set(self.positions)
        """The roles whose mapped headers were found."""
        for role in roles:
            self._take(role, self._free(role))
        for role in roles:
            if "+" not in mapping.get(role, "") or role not in self.schema.required:
                self._take_usual(role)
        for role in roles:
            parts = [self._part(part.strip()) for part in mapping.get(role, "").split("+")]
            if role not in self.mapped and len(parts) > 1 and all(parts):
                self.positions[role] = [at for part in parts for at in part]
                self.mapped.add(role)
        self.absent = [role for role in self.schema.required if role not in self.positions]

    @property
    def wanted(self) -> list[int]:
        return sorted({at for positions in self.positions.values() for at in positions})

    def check(self, where: str) -> None:
        """Refuse a header that lacks a required role, or has two columns for one."""
        for role, (first, second, *_) in self._rivals.items():
            raise DataError(
                f"{where}: both '{self.header[first]}' and '{self.header[second]}' could be the {role} "
                f"column. Remove one, or choose with --column {role}=HEADER."
            )
        for role in self.absent:
            names = ", ".join(repr(name[:40]) for name in self.header[:30] if name)
            raise DataError(
                f"{where}: no column is named '{role}'. The header seems to be: {names}. "
                f"Rename a column, or name it with --column {role}=HEADER. {self.schema.advice}".strip()
            )

    def _take(self, role: str, found: list[int]) -> None:
        if found and role not in self.positions:
            self.positions[role] = found[:1]
            if len(found) > 1:
                self._rivals[role] = found

    def _take_usual(self, role: str) -> None:
        for name in self.schema.usual.get(role, ()):
            if all(parts := [self._free(part) for part in name.split("+")]):
                # Of `Customer` and `Customer ID`, the second is meant.
                longest = [max(found, key=lambda at: len(self.header[at])) for found in parts]
                self.positions.setdefault(role, longest)

    def _spelt(self, name: str) -> list[int]:
        for form in (str, str.casefold, plain) if "+" not in name else (str, str.casefold):
            if name and (found := [at for at, each in enumerate(self.header) if form(each) == form(name)]):
                return found
        return []

    def _free(self, name: str) -> list[int]:
        name = plain(name)
        return [at for at, each in enumerate(self._names) if each == name and at not in self.wanted]

    def _part(self, name: str) -> list[int]:
        """A part of `a+b` is a header, or else a role."""
        return self._spelt(name)[:1] or self.positions.get(name.lower(), [])


def find_body(path: Path, text: str, schema: Schema, mapping: Mapping[str, str]) -> tuple[Body, Columns]:
    """What follows the first line that names the required columns, or else the line that comes nearest."""

    def split(line: str, separator: str) -> tuple[Columns, str]:
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
        return Columns([cell.strip(PADDING) for cell in cells], schema, mapping), separator

    def distance(columns: Columns) -> tuple[int, int, int]:
        return len(columns.absent), -sum(map(bool, columns.header)), -len(columns.header)

    lines, guesses = text.split("\n", HEADER_WITHIN), []
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        if line.strip(PADDING + SEPARATORS):
            readings = (split(line.lstrip("\ufeff"), separator) for separator in SEPARATORS)
            guesses.append((*min(readings, key=lambda reading: distance(reading[0])), number))
            if not guesses[-1][0].absent:
                break
    if not guesses:
        raise DataError(
            f"{path}, line 1: the file is empty. It needs the columns {', '.join(schema.required)}."
        )
    columns, separator, number = min(guesses, key=lambda guess: distance(guess[0])[:2])
    return Body(path, "\n".join([*lines[number:], ""]), separator, list(columns.header), number), columns
