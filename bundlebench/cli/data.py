"""`data fetch`, `show`, `audit` and `export`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import READING, Json, takes
lazy from bundlebench.data.audit import audit_in_words, description_in_words

data_app = Typer(
    help="Fetch, describe, audit and export datasets.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(data_app, name="data")

Name = Annotated[str, Argument(metavar="DATASET", help="A dataset's name, or your own folder or file.")]


@data_app.command()
@takes("data_dir")
def fetch(dataset: Name, **flags: Any) -> None:
    """Download a public dataset's absent files, and verify them all."""
    paths = bundlebench.fetch(dataset, **flags)
    for path in paths:
        print(path)
    if not paths:
        print(f"{dataset} has nothing to fetch.", file=sys.stderr)


@data_app.command()
@takes(*READING)
def show(dataset: Name, as_json: Json = False, **flags: Any) -> None:
    """Print a dataset's counts, splits, source, citation, licence and fingerprint."""
    facts = bundlebench.describe_dataset(dataset, **flags)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(description_in_words(facts)))


@data_app.command()
@takes(*READING)
def audit(dataset: Name, as_json: Json = False, **flags: Any) -> None:
    """Look for leaked labels, overlap between splits, copies, cold cases and ties."""
    report = bundlebench.audit(dataset, **flags)
    print(json.dumps(report, indent=2) if as_json else "\n".join(audit_in_words(report)))


@data_app.command()
@takes("task", "scenario", *READING)
def export(
    dataset: Name,
    to: Annotated[Path, Option("--to", "--out", help="A new or empty folder.")] = Path("exported"),
    **flags: Any,
) -> None:
    """Write the training data and the queries as CSV, with no test label."""
    print(*bundlebench.export(dataset, to, **flags), sep="\n")
