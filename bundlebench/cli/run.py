"""`run`, `tune` and `study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import FITTING, takes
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
