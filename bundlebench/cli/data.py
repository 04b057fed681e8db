"""`data fetch`, `data show` and `data audit`."""

import json
import sys
from typing import Annotated

from typer import Argument, Typer

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import Columns, DataDir, Encoding, Exclude, Json, TimeFormat, reading

data_app = Typer(
    help="Fetch, describe, audit and export datasets.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(data_app, name="data")

Name = Annotated[str, Argument(metavar="DATASET", help="A dataset's name, or a folder of tables.")]


@data_app.command()
def fetch(dataset: Name, data_dir: DataDir = None) -> None:
    """Download a public dataset's absent files, and verify them all."""
    paths = bundlebench.fetch(dataset, data_dir)
    for path in paths:
        print(path)
    if not paths:
        print(f"{dataset} has nothing to fetch.", file=sys.stderr)


@data_app.command()
def show(
    dataset: Name,
    data_dir: DataDir = None,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    as_json: Json = False,
) -> None:
    """Print a dataset's counts, splits, source, citation, licence and fingerprint."""
    from bundlebench.data.wording import description_in_words

    facts = bundlebench.describe_dataset(dataset, data_dir, **reading(column, encoding, time_format, exclude))
    print(json.dumps(facts, indent=2) if as_json else "\n".join(description_in_words(facts)))


@data_app.command()
def audit(
    dataset: Name,
    data_dir: DataDir = None,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    as_json: Json = False,
) -> None:
    """Look for leaked labels, overlap between splits, copies, cold cases and ties."""
    from bundlebench.data.wording import audit_in_words

    report = bundlebench.audit(dataset, data_dir, **reading(column, encoding, time_format, exclude))
    print(json.dumps(report, indent=2) if as_json else "\n".join(audit_in_words(report)))
