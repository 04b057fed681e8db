"""From the ids that users type, or list in a file, to internal ones."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bundlebench.data.read.headers import Schema
from bundlebench.data.read.links import POINT_ZERO, loose
from bundlebench.data.read.options import Listing
from bundlebench.data.read.schemas import USUAL
from bundlebench.data.read.tables import as_text, counted, examples, open_table
from bundlebench.errors import DataError, UsageError
from bundlebench.interfaces import Array


def names_of(given: Any) -> list[str]:
    """One id, or several, as text."""
    one = isinstance(given, str) or not isinstance(given, Iterable)
    return [as_text(name).strip() for name in ([given] if one else given)]


def table_of(
    given: Listing,
    roles: Sequence[str],
    columns: Mapping[str, str],
    encoding: str | None = None,
    optional: Sequence[str] = (),
    may_be_empty: bool = False,
) -> tuple[pd.DataFrame, str]:
    """The table as text, and the words that place an id in it."""
    where = f" in {given}" if isinstance(given, str | PathLike) else ""
    if isinstance(given, str | PathLike | pd.DataFrame):
        # A stock list may be a product export, whose rows of images have no SKU.
        products = Schema(roles, optional, USUAL, may_be_empty=roles)
        schema = Schema(roles, optional, USUAL, exports={"Variant SKU": products})
        try:
            table = open_table(given, schema, columns, encoding).frame.astype("str")
        except DataError as error:  # a planner would go on without the one plugin that read it
            raise UsageError(str(error)) from None
        table = table[(table[list(roles)] != "").all(axis=1)]
    else:
        table = pd.DataFrame([names_of(row) for row in given], columns=roles, dtype=object)
    if table.empty and not may_be_empty:
        raise UsageError(f"No {roles[0]} is listed{where}.")
    return table, where


class Ids:
    """The original ids of users, bundles or items."""

    def __init__(self, role: str, names: Iterable[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.role, self.names = role, pd.array(list(self._numbers), "str")

    def __len__(self) -> int:
        return len(self.names)

    def numbers(self, names: Iterable[str]) -> Array:
        """The internal id of each, or −1."""
        return np.array(
            [self._numbers[n] if n in self._numbers else self._as_float(n) for n in names], np.int64
        )

    def plus(self, names: Sequence[str]) -> Ids:
        """These ids, and after them those of the names that are new."""
        new = [name for name, number in zip(names, self.numbers(names), strict=True) if number < 0]
        return Ids(self.role, [*self._numbers, *new]) if new else self

    def skipped(self, names: Sequence[str], where: str) -> list[str]:
        """A note that names the unknown ones, if there are any."""
        absent = [name for name, number in zip(names, self.numbers(names), strict=True) if number < 0]
        if not (absent := list(dict.fromkeys(absent))):
            return []
        count = counted(len(absent), f"unknown {self.role}")
        return [f"Skipped {count}{where}{examples(absent)}.{self.hint(absent)}"]

    def known(self, names: Sequence[str], where: str, notes: list[str]) -> Array:
        """As `numbers`. The unknown ones are named in `notes`, or refused if there are no others."""
        numbers = self.numbers(names)
        if (numbers < 0).all():
            others = f", and {len(set(names)) - 1:,} more" if len(set(names)) > 1 else ""
            such = ", ".join(map(repr, self.names[:2]))
            usual = f" The dataset has {len(self):,} {self.role}s, such as {such}."
            raise UsageError(f"Unknown {self.role} '{names[0]}'{where}{others}.{self.hint(names) or usual}")
        if (numbers < 0).any():
            notes += self.skipped(names, where)
        return numbers

    def listed(
        self, given: Listing, columns: Mapping[str, str], encoding: str | None, notes: list[str]
    ) -> Array:
        """The distinct known ids of a list, in its order."""
        table, where = table_of(given, [self.role], columns, encoding)
        numbers = self.known(table[self.role].tolist(), where, notes)
        return np.asarray(pd.unique(numbers[numbers >= 0]))

    def hint(self, absent: Sequence[str]) -> str:
        """An id that is merely near is someone else's, so only another spelling is offered."""
        for name, spelling in zip(absent, loose(pd.Index(absent, dtype="str")).str.lower(), strict=True):
            if alike := self._spellings.get(spelling):
                return (
                    f" Did you mean '{alike}'?" if len(absent) == 1 else f" Is '{name}' the known '{alike}'?"
                )
        return ""

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return dict(zip(loose(pd.Index(self.names)).str.lower(), self._numbers, strict=True))

    def _as_float(self, name: str) -> int:
        """`1.0` and `1` are one id, of which one went through a float."""
        whole = re.sub(POINT_ZERO, r"\1", name)
        return self._numbers.get(f"{name}.0" if name.isdecimal() else whole, -1)
