"""`data export` and `score`, for methods in other frameworks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.data import Name, data_app
from bundlebench.cli.options import DEFAULT_OUT, Columns, DataDir, Encoding, Exclude, Out, TimeFormat, reading
from bundlebench.cli.run import TaskName

ScenarioName = Annotated[str, Option("--scenario", help="The scenario whose queries are asked.")]


@data_app.command()
def export(
    dataset: Name,
    to: Annotated[Path, Option("--to", "--out", help="A new or empty folder.")] = Path("exported"),
    task: TaskName = None,
    scenario: ScenarioName = "standard",
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    data_dir: DataDir = None,
) -> None:
    """Write the training data and the queries as CSV, with no test label."""
    folders = bundlebench.export(
        dataset,
        to,
        task=task,
        scenario=scenario,
        **reading(column, encoding, time_format, exclude),
        data_dir=data_dir,
    )
    print(*folders, sep="\n")


@app.command()
def score(
    rankings: Annotated[Path, Argument(help="A table of query, candidate, score.")],
    dataset: Annotated[str, Option(help="A dataset's name, or a folder of tables.")],
    name: Annotated[str, Option(help="The method's name on the board.")],
    task: TaskName = None,
    scenario: ScenarioName = "standard",
    seed: Annotated[int, Option(min=0, help="Which of the method's runs this is.")] = 0,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    out: Out = DEFAULT_OUT,
    data_dir: DataDir = None,
) -> None:
    """Evaluate rankings that were made elsewhere, and put them on the board as submitted."""
    bundlebench.score(
        rankings,
        dataset,
        name,
        task=task,
        scenario=scenario,
        seed=seed,
        **reading(column, encoding, time_format, exclude),
        out=out,
        data_dir=data_dir,
    )
