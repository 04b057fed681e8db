"""`run`, and the selectors that it shares with the other commands that train."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import Columns, DataDir, Encoding, Exclude, TimeFormat, reading
from bundlebench.errors import UsageError

Datasets = Annotated[list[str] | None, Option("--dataset", help="A dataset's name, or a folder of tables.")]
Backbones = Annotated[list[str] | None, Option("--backbone", help="A backbone or a baseline.")]
Enhancers = Annotated[list[str] | None, Option("--enhancer", help="An enhancer, or a stack such as a+b.")]
Scenarios = Annotated[list[str] | None, Option("--scenario", help="A scenario. Default: standard.")]
TaskName = Annotated[str | None, Option("--task", help="recommendation or construction.")]
Seeds = Annotated[int, Option("--seeds", min=1, help="How many seeds to train with.")]
Epochs = Annotated[int | None, Option("--epochs", min=1, help="A cap on the epochs.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="PLUGIN.OPTION=VALUE", help="Change an option. [a,b] sweeps.")
]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option("--threads", min=1, help="Threads for each fit.")]
Workers = Annotated[int | None, Option("--workers", min=1, help="Run the fits in so many processes.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster.")]
Config = Annotated[Path | None, Option("--config", metavar="FILE.toml", help="Flags override its settings.")]
# Beside --config, a flag has no default of its own, or it would always override the file.
ConfigDevice = Annotated[str | None, Option("--device", help="auto (the default), cpu, cuda or cuda:N.")]
ConfigOut = Annotated[
    Path | None,
    Option("--out", help="The folder of records and boards. Default: leaderboards.", file_okay=False),
]


def parse_settings(settings: list[str] | None) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        plugin, _, option = name.rpartition(".")
        if not (plugin and option and equals):
            raise UsageError(f"--set takes PLUGIN.OPTION=VALUE, not '{setting}'.")
        options.setdefault(plugin, {})[option] = _parse_value(text)
    return options


def _parse_value(text: str) -> Any:
    """A TOML value. Words need no quotes, since the shell would take them away."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_value(part.strip()) for part in text[1:-1].split(",")]
        return None if text == "null" else text


def tune_allocator() -> None:
    from bundlebench.running.machine import keep_freed_memory

    keep_freed_memory()


@app.command()
def run(
    all: Annotated[bool, Option("--all", help="Every plugin of each kind that is not named.")] = False,
    dataset: Datasets = None,
    backbone: Backbones = None,
    enhancer: Enhancers = None,
    scenario: Scenarios = None,
    task: TaskName = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds to train with. Default: 1.")] = None,
    epochs: Epochs = None,
    settings: Settings = None,
    baselines: Annotated[
        bool | None, Option(help="Also run the baselines, and each enhancer's control. Default: yes.")
    ] = None,
    config: Config = None,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    device: ConfigDevice = None,
    threads: Threads = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would run, and run nothing.")] = False,
    verify: Annotated[bool, Option("--verify", help="Train again and compare with the records.")] = False,
    out: ConfigOut = None,
    data_dir: DataDir = None,
) -> None:
    """Train and evaluate what has no record yet, and write the boards."""
    options = parse_settings(settings)
    tune_allocator()
    bundlebench.run(
        dataset or (),
        backbone or (),
        enhancer or (),
        scenario or (),
        config=config,
        all=all or None,
        task=task,
        seeds=seeds,
        epochs=epochs,
        baselines=baselines,
        options=options,
        **reading(column, encoding, time_format, exclude),
        device=device,
        threads=threads,
        workers=workers,
        scheduler=scheduler,
        dry_run=dry_run,
        verify=verify,
        out=out,
        data_dir=data_dir,
    )
