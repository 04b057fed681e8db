"""The commands that make records, and those that read them."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import FITTING, READING, SHARING, takes
from bundlebench.errors import UsageError

SELECTORS = "dataset", "backbone", "enhancer", "scenario", "task"


@app.command()
@takes("all", *SELECTORS, "seeds", "baselines", "metric", "config", *FITTING, *SHARING)
def run(
    dry_run: Annotated[bool, Option("--dry-run", help="List what would run, and run nothing.")] = False,
    verify: Annotated[bool, Option("--verify", help="Train again and compare with the records.")] = False,
    k: Annotated[list[int] | None, Option("--k", min=1, help="Measure at this cut-off too.")] = None,
    per_query: Annotated[Path | None, Option(metavar="FILE", help="Write each query's values.")] = None,
    **flags: Any,
) -> None:
    """Train and evaluate what has no record yet, and write the boards."""
    bundlebench.run(dry_run=dry_run, verify=verify, k=k, per_query=per_query, **flags)


@app.command()
@takes(*SELECTORS, "baselines", "config", *FITTING, *SHARING)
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
@takes("dataset", "backbone", "seeds", *FITTING, *SHARING)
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
    pooled: Annotated[bool, Option("--pooled", help="Give each gain's mean over the backbones.")] = False,
    curves: Annotated[bool, Option("--curves", help="Give losses and validation scores by epoch.")] = False,
    out: Out = DEFAULT_OUT,
) -> None:
    """Print the stored scores as tidy rows."""
    trial = {"dataset": dataset, "task": task, "scenario": scenario, "condition": condition}
    trial |= {"backbone": backbone, "enhancer": enhancer, "metric": metric}
    frame = bundlebench.results(out, gains=gains, pooled=pooled, curves=curves, **trial)
    if format not in ("csv", "json"):  # a tiny gain would get an exponent, and look large
        frame = frame.round(dict.fromkeys(("value", "base", "gain", "low", "high"), 4))
    print(bundlebench.render(frame, format))
    if frame.empty:
        print(f"No record in {out} matches.", file=sys.stderr)


@app.command()
def compare(
    dataset: Annotated[list[str], Option(metavar="NAME", help="A group of columns. Repeatable.")],
    backbone: Annotated[list[str] | None, Option(metavar="NAME", help="Your method. Repeatable.")] = None,
    enhancer: Annotated[list[str] | None, Option(metavar="NAME", help="Adds rows that have it.")] = None,
    against: Annotated[str | None, Option(metavar="NAME", help="Default: the best other method.")] = None,
    beside: Annotated[list[str] | None, Option(metavar="NAME", help="The other rows. Default: all.")] = None,
    task: Annotated[str | None, Option(help="recommendation or construction.")] = None,
    scenario: Annotated[str | None, Option(metavar="NAME", help="Default: the board's first.")] = None,
    condition: Annotated[str | None, Option(metavar="NAME", help="Default: the board's headline.")] = None,
    metric: Annotated[list[str] | None, Option(metavar="NAME@K", help="Default: the board's.")] = None,
    tuned: Annotated[bool, Option("--tuned", help="Compare the methods of the tuned track.")] = False,
    format: Annotated[str, Option(help="markdown or latex.")] = "markdown",
    out: Out = DEFAULT_OUT,
) -> None:
    """Print a paper's table: means, intervals, the best in bold, significance and the improvement."""
    rows = {"enhancer": enhancer or (), "against": against, "beside": beside or (), "tuned": tuned}
    columns = {"task": task, "scenario": scenario, "condition": condition, "metric": metric or ()}
    print(bundlebench.compare(dataset, backbone or (), **rows, **columns, format=format, out=out))  # type: ignore[arg-type]


@app.command()
def leaderboard(
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if a board is stale.")] = False,
    page: Annotated[
        list[Path] | None, Option(metavar="FILE.md", help="Fill in this page's marked tables too.")
    ] = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Draw the boards from the records."""
    pages = bundlebench.leaderboard(out, check=check, page=page or ())
    if not pages:
        print(f"There are no records in {out}.", file=sys.stderr)
    elif check:
        print("The boards follow from their records.", file=sys.stderr)
    else:
        print(*pages, sep="\n")
