"""`study`."""

from typing import Annotated

from typer import Argument, Option

import bundlebench
from bundlebench.cli import run
from bundlebench.cli.app import app
from bundlebench.cli.options import DEFAULT_OUT, Columns, DataDir, Encoding, Exclude, Out, TimeFormat, reading
from bundlebench.errors import UsageError


@app.command()
def study(
    name: Annotated[str, Argument(help="One of the studies in `bundlebench list`.")],
    dataset: run.Datasets = None,
    backbone: run.Backbones = None,
    enhancer: Annotated[list[str] | None, Option(help="Study this enhancer instead of the paper's.")] = None,
    against: Annotated[list[str] | None, Option(help="An enhancer to compare it with, or none.")] = None,
    seeds: run.Seeds = 1,
    epochs: run.Epochs = None,
    settings: run.Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    device: run.Device = "auto",
    threads: run.Threads = None,
    workers: run.Workers = None,
    scheduler: run.Scheduler = None,
    out: Out = DEFAULT_OUT,
    data_dir: DataDir = None,
) -> None:
    """Run what a paper's experiment is missing, and write a page of its tables and figures."""
    if enhancer and len(enhancer) > 1:
        raise UsageError("Name one enhancer with --enhancer, and the others with --against.")
    options = run.parse_settings(settings)
    run.tune_allocator()
    pages = bundlebench.study(
        name,
        dataset,
        backbone or (),
        enhancer[0] if enhancer else None,
        against or (),
        seeds=seeds,
        epochs=epochs,
        options=options,
        **reading(column, encoding, time_format, exclude),
        device=device,
        threads=threads,
        workers=workers,
        scheduler=scheduler,
        out=out,
        data_dir=data_dir,
    )
    print(*pages, sep="\n")
