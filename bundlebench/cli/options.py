"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bundlebench.errors import UsageError

DEFAULT_OUT = Path("leaderboards")

Out = Annotated[Path, Option("--out", help="The folder of records and boards.", file_okay=False)]
DataDir = Annotated[
    Path | None, Option("--data-dir", help="The folder of datasets. Default: $BUNDLEBENCH_DATA.")
]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="ROLE=HEADER", help="Map a header of your own tables.")
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Of your text tables. Default: detected.")
]
TimeFormat = Annotated[
    str | None,
    Option("--time-format", metavar="FORMAT", help="Of your tables' times, as in '%d/%m/%y %H:%M'."),
]
Exclude = Annotated[
    Path | None, Option("--exclude", metavar="FILE", help="A table of items to leave out, such as postage.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def column_map(mappings: list[str] | None) -> dict[str, str]:
    """`--column item=SKU` as `{"item": "SKU"}`."""
    pairs = [mapping.partition("=") for mapping in mappings or ()]
    for role, equals, _ in pairs:
        if not equals:
            raise UsageError(f"--column {role} names no header. Write it like --column {role}=HEADER.")
    return {role.strip().lower(): header.strip() for role, _, header in pairs}


def reading(
    column: list[str] | None, encoding: str | None, time_format: str | None, exclude: Path | None
) -> dict[str, Any]:
    """The flags for a user's own tables, as the Python functions take them."""
    return {
        "columns": column_map(column),
        "encoding": encoding,
        "time_format": time_format,
        "exclude": exclude,
    }
