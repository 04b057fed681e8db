"""The commands that make records, and those that read them."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import FITTING, READING, takes
from bundlebench.errors import UsageError

SELECTORS = "dataset", "backbone", "enhancer", "scenario", "task"


@app.command()
@takes("all", *SELECTORS, "seeds", "baselines", "metric", "config", *FITTING, "workers", "scheduler", "out")
def run(
    dry_run: Annotated[bool, Option("--dry-run", help="List what would run, and run nothing.")] = False,
    verify: Annotated[bool, Option("--verify", help="Train again and compare with the records.")] = False,
    **flags: Any,
) -> None:
    """Train and evaluate what has no record yet, and write the boards."""
    bundlebench.run(dry_run=dry_run, verify=verify, **flags)


@app.command()
@takes(*SELECTORS, "config", *FITTING, "out")
def tune(
    trials: Annotated[int, Option(min=1, help="The budget, counting trials finished earlier.")] = 20,
    condition: Annotated[str | None, Option(help="What to tune for. Default: the board's headline.")] = None,
    save: Annotated[Path | None, Option(metavar="FILE.toml", help="Default: under --out.")] = None,
    **flags: Any,
) -> None:
    """Search a backbone's or an enhancer's options on validation data, and write a config for run."""
    table = bundlebench.tune(trials=trials, condition=condition, save=save, **flags)
    print(bundlebench.render(table, "plain"), f"Config: {table.attrs['config']}", sep="\n")


@app.command()
@takes("dataset", "backbone", "seeds", *FITTING, "workers", "scheduler", "out")
def study(
    name: Annotated[str, Argument(help="One of the studies in `bundlebench list`.")],
    enhancer: Annotated[list[str] | None, Option(help="Study this enhancer instead of the paper's.")] = None,
    against: Annotated[list[str] | None, Option(help="An enhancer to compare it with, or none.")] = None,
    **flags: Any,
) -> None:
    """Run what a paper's experiment is missing, and write a page of its tables and figures."""
    if enhancer and len(enhancer) > 1:
        raise UsageError("Name one enhancer with --enhancer, and the others with --against.")
    print(*bundlebench.study(name, enhancer=enhancer and enhancer[0], against=against, **flags), sep="\n")


@app.command()
@takes("task", "scenario", *READING, "out")
def score(
    rankings: Annotated[Path, Argument(help="A table of query, candidate, score.")],
    dataset: Annotated[str, Option(help="A dataset's name, or your own folder or file.")],
    name: Annotated[str, Option(help="The method's name on the board.")],
    seed: Annotated[int, Option(min=0, help="Which of the method's runs this is.")] = 0,
    **flags: Any,
) -> None:
    """Evaluate rankings that were made elsewhere, and put them on the board as submitted."""
    bundlebench.score(rankings, dataset, name, seed=seed, **flags)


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
