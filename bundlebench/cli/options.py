"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_OUT = Path("leaderboards")

Out = Annotated[Path, Option("--out", help="The folder of records and boards.", file_okay=False)]
DataDir = Annotated[
    Path | None, Option("--data-dir", help="The folder of datasets. Default: $BUNDLEBENCH_DATA.")
]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="ROLE=HEADER", help="Map a header of your own tables.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def column_map(mappings: list[str] | None) -> dict[str, str]:
    """`--column item=SKU` as `{"item": "SKU"}`."""
    pairs = [mapping.partition("=") for mapping in mappings or ()]
    return {role.strip().lower(): header.strip() for role, _, header in pairs}
