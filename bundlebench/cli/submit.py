"""`data export` and `score`, for methods in other frameworks."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.data import Name, data_app
from bundlebench.cli.options import READING, takes


@data_app.command()
@takes("task", "scenario", *READING)
def export(
    dataset: Name,
    to: Annotated[Path, Option("--to", "--out", help="A new or empty folder.")] = Path("exported"),
    **flags: Any,
) -> None:
    """Write the training data and the queries as CSV, with no test label."""
    print(*bundlebench.export(dataset, to, **flags), sep="\n")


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
