"""How a user's own tables are to be read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict
from urllib.parse import parse_qsl, urlencode

from bundlebench.data.read.tables import Source, as_text

Listing: TypeAlias = Source | Iterable[Any]
"""A table, the file that holds it, or just the ids."""


class ReadArguments(TypedDict, total=False):
    """What every function that loads a dataset takes beside `columns`. `ReadOptions` explains them."""

    encoding: str | None
    time_format: str | None
    exclude: Listing | None


@dataclass(frozen=True, eq=False)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """Headers by role, as in `{"item": "SKU"}`. `a+b` joins columns."""
    encoding: str | None = None
    """Of every text table. By default, each one's is detected."""
    time_format: str | None = None
    """As `strptime` takes it."""
    exclude: Listing | None = None
    """Items to leave out of every table, such as postage."""

    def query(self, excluded: Iterable[str]) -> str:
        """The options as they follow a path in a dataset's selector. `excluded` is what `exclude` lists."""
        pairs = [*self.columns.items(), ("encoding", self.encoding), ("time-format", self.time_format)]
        if isinstance(self.exclude, str | PathLike):
            pairs.append(("exclude", str(Path(self.exclude).absolute())))
        else:
            pairs += [("without", as_text(item)) for item in excluded]
        return urlencode([pair for pair in pairs if pair[1] is not None])

    def over(self, query: str) -> Self:
        """These options, and where they are silent those of a selector."""
        pairs = parse_qsl(query, keep_blank_values=True)
        columns = {name: value for name, value in pairs if name != "without"}
        encoding, time_format, exclude = (
            columns.pop(n, None) for n in ("encoding", "time-format", "exclude")
        )
        listed = exclude or [item for name, item in pairs if name == "without"] or None
        return type(self)(
            {**columns, **self.columns},
            self.encoding or encoding,
            self.time_format or time_format,
            listed if self.exclude is None else self.exclude,
        )
