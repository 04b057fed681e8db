"""How a user's own tables are to be read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from bundlebench.data.read.tables import Source

type Listing = Source | Iterable[Any]
"""A table, the file that holds it, or just the ids."""
type ByRole = Mapping[str, str] | None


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

    def given(self, excluded: list[str]) -> dict[str, Any]:
        """Those that are set, as a config file holds them. `excluded` is what `exclude` lists."""
        exclude = str(Path(self.exclude).absolute()) if isinstance(self.exclude, str | PathLike) else excluded
        values = vars(self) | {"columns": dict(self.columns), "exclude": exclude}
        return {name: value for name, value in values.items() if value}
