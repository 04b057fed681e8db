"""From the ids that users type, or list in a file, to internal ones."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd

from bundlebench.data import read_table
from bundlebench.errors import DataError, UsageError
from bundlebench.interfaces import Array, Data

Listing: TypeAlias = str | PathLike[str] | pd.DataFrame | Iterable[Any]
"""A table, the file that holds it, or just the ids."""


def mapped_columns(data: Data) -> dict[str, str]:
    """The headers that were mapped when the dataset was read. The user's other files may have them too."""
    return dict(parse_qsl(data.selector.partition("?")[2]))


def table_of(given: Listing, roles: list[str], columns: Mapping[str, str]) -> tuple[pd.DataFrame, str]:
    """The table, and the words that place an id in it."""
    where = f" in {given}" if isinstance(given, str | PathLike) else ""
    if isinstance(given, str | PathLike):
        try:
            table = read_table(Path(given), roles, columns=columns)
        except DataError as error:  # a planner would go on without the one plugin that read it
            raise UsageError(str(error)) from None
    elif isinstance(given, pd.DataFrame):
        table = given.rename(columns={columns.get(role): role for role in roles if role not in given})
        if absent := [role for role in roles if role not in table]:
            raise UsageError(f"The table has no column '{absent[0]}'.")
    else:
        table = pd.DataFrame(list(given), columns=roles, dtype=object)
    if table.empty:
        raise UsageError(f"No {roles[0]} is listed{where}.")
    return table, where


class Ids:
    """The original ids of users, bundles or items."""

    def __init__(self, role: str, names: Iterable[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}
        self.role, self.names = role, pd.array(list(self._numbers), "str")

    def __len__(self) -> int:
        return len(self.names)

    def find(self, given: Any, where: str = "") -> Array:
        """The internal id of one, or of each."""
        one = isinstance(given, str) or not isinstance(given, Iterable)
        names = [str(name).strip() for name in ([given] if one else given)]
        if absent := list(dict.fromkeys(name for name in names if name not in self._numbers)):
            others = f", and {len(absent) - 1:,} more" * (len(absent) > 1)
            raise UsageError(f"Unknown {self.role} '{absent[0]}'{where}{others}. {self._hint(absent[0])}")
        return np.array([self._numbers[name] for name in names], np.int64)

    def listed(self, given: Listing, columns: Mapping[str, str]) -> Array:
        """The distinct ids of a list, in its order."""
        table, where = table_of(given, [self.role], columns)
        return np.asarray(pd.unique(self.find(table[self.role], where)))

    def _hint(self, name: str) -> str:
        # An id that is merely near is someone else's, so only another spelling is offered.
        spelling = name.casefold().lstrip("0")
        if alike := next(
            (known for known in self._numbers if known.casefold().lstrip("0") == spelling), None
        ):
            return f"Did you mean '{alike}'?"
        examples = ", ".join(f"'{known}'" for known in self.names[:2])
        return f"The dataset has {len(self):,} {self.role}s, such as {examples}."
