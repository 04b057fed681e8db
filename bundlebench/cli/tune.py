"""`tune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import bundlebench
from bundlebench.cli import run
from bundlebench.cli.app import app
from bundlebench.cli.options import Columns, DataDir, Encoding, Exclude, TimeFormat, reading


@app.command()
def tune(
    dataset: run.Datasets = None,
    backbone: run.Backbones = None,
    enhancer: run.Enhancers = None,
    scenario: run.Scenarios = None,
    trials: Annotated[int, Option(min=1, help="The budget, counting trials finished earlier.")] = 20,
    condition: Annotated[str | None, Option(help="What to tune for. Default: the board's headline.")] = None,
    save: Annotated[Path | None, Option(metavar="FILE.toml", help="Default: under --out.")] = None,
    task: run.TaskName = None,
    epochs: run.Epochs = None,
    settings: run.Settings = None,
    config: run.Config = None,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    device: run.ConfigDevice = None,
    threads: run.Threads = None,
    out: run.ConfigOut = None,
    data_dir: DataDir = None,
) -> None:
    """Search a backbone's or an enhancer's options on validation data, and write a config for run."""
    options = run.parse_settings(settings)
    run.tune_allocator()
    table = bundlebench.tune(
        dataset,
        backbone,
        enhancer,
        scenario,
        trials=trials,
        condition=condition,
        save=save,
        config=config,
        task=task,
        epochs=epochs,
        options=options,
        **reading(column, encoding, time_format, exclude),
        device=device,
        threads=threads,
        out=out,
        data_dir=data_dir,
    )
    print(bundlebench.render(table, "plain"), f"Config: {table.attrs['config']}", sep="\n")
