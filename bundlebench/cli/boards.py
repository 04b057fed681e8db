"""`results` and `leaderboard`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import bundlebench
from bundlebench.cli.app import app

DEFAULT_OUT = Path("leaderboards")
Out = Annotated[Path, Option(help="The folder of records and boards.", file_okay=False)]
Filter = Annotated[list[str] | None, Option(metavar="NAME", help="Keep only these. Repeatable.")]


@app.command()
def results(
    format: Annotated[str, Option(help="csv, json, markdown, latex or plain.")] = "csv",
    dataset: Filter = None,
    task: Filter = None,
    scenario: Filter = None,
    condition: Filter = None,
    backbone: Filter = None,
    enhancer: Filter = None,
    metric: Filter = None,
    gains: Annotated[bool, Option("--gains", help="Give the enhancers' paired gains instead.")] = False,
    out: Out = DEFAULT_OUT,
) -> None:
    """Print the stored scores as tidy rows."""
    trial = {"dataset": dataset, "task": task, "scenario": scenario, "condition": condition}
    frame = bundlebench.results(
        out, gains=gains, **trial, backbone=backbone, enhancer=enhancer, metric=metric
    )
    if format not in ("csv", "json"):  # a tiny gain would get an exponent, and look large
        frame = frame.round(dict.fromkeys(("value", "base", "gain", "low", "high"), 4))
    print(bundlebench.render(frame, format))
    if frame.empty:
        print(f"No record in {out} matches.", file=sys.stderr)


@app.command()
def leaderboard(
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if a board is stale.")] = False,
    out: Out = DEFAULT_OUT,
) -> None:
    """Draw the boards from the records."""
    pages = bundlebench.leaderboard(out, check=check)
    if not pages:
        print(f"There are no records in {out}.", file=sys.stderr)
    elif check:
        print("The boards follow from their records.", file=sys.stderr)
    else:
        print(*pages, sep="\n")
