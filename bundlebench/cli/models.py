"""`train`, and the commands that ask a saved model: `recommend`, `complete` and `promote`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import bundlebench
from bundlebench.cli import run
from bundlebench.cli.app import app
from bundlebench.cli.options import Columns, DataDir, Encoding, Exclude, TimeFormat, column_map, reading
from bundlebench.errors import UsageError

if TYPE_CHECKING:
    from bundlebench.serving.suggestions import TrainedModel

Folder = Annotated[Path, Argument(metavar="DIR", help="A model that train saved.")]
K = Annotated[int, Option("--k", min=1, help="Suggestions for each query.")]
Format = Annotated[str | None, Option("--format", help="csv (the default), json, markdown, latex or plain.")]
Output = Annotated[Path | None, Option("--output", metavar="FILE", dir_okay=False, help="Default: stdout.")]
Unwanted = Annotated[
    Path | None, Option("--exclude", metavar="FILE", help="Never suggest what this table lists.")
]
SUFFIXES = {".json": "json", ".md": "markdown", ".tex": "latex"}


@app.command()
def train(
    save: Annotated[Path, Option(metavar="DIR", help="A new folder, or a model to replace.")],
    dataset: run.Datasets = None,
    backbone: Annotated[
        list[str] | None, Option(help="One, or one for each task. Default: the best on validation data.")
    ] = None,
    enhancer: run.Enhancers = None,
    task: run.TaskName = None,
    epochs: run.Epochs = None,
    settings: run.Settings = None,
    baselines: Annotated[bool | None, Option(help="Compare with the baselines. Default: yes.")] = None,
    config: run.Config = None,
    column: Columns = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    exclude: Exclude = None,
    device: run.ConfigDevice = None,
    threads: run.Threads = None,
    data_dir: DataDir = None,
) -> None:
    """Compare methods on validation data, then fit one on all the data and save it."""
    options = run.parse_settings(settings)
    run.tune_allocator()
    model = bundlebench.train(
        dataset,
        backbone,
        enhancer,
        save=save,
        config=config,
        task=task,
        epochs=epochs,
        options=options,
        baselines=baselines,
        **reading(column, encoding, time_format, exclude),
        device=device,
        threads=threads,
        data_dir=data_dir,
    )
    print(f"Model: {save} ({' and '.join(model.manifest.tasks)})")


def _answer(
    folder: Path,
    task: Literal["recommendation", "construction"],
    ask: "Callable[[TrainedModel], Any]",
    column: list[str] | None,
    encoding: str | None,
    format: str | None,
    output: Path | None,
) -> None:
    from bundlebench.storage import atomic

    model = bundlebench.load_model(folder, task)
    if output and output.resolve() in [
        (folder / name).resolve() for name in ("model.json", model.manifest.arrays)
    ]:
        raise UsageError(f"{output} is part of the model. Write the suggestions to another file.")
    model.columns |= column_map(column)
    model.encoding = encoding
    text = bundlebench.render(ask(model), format or SUFFIXES.get(output.suffix if output else "", "csv"))
    if output is None:
        print(text)
    else:
        with atomic(output) as path:
            path.write_text(text + "\n", "utf-8")


@app.command()
def recommend(
    folder: Folder,
    user: Annotated[list[str] | None, Option(metavar="ID", help="Repeatable. Default: every user.")] = None,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="An item that --user has bought. Repeatable.")
    ] = None,
    history: Annotated[
        Path | None, Option(metavar="FILE", help="Purchases since training: user, and item or bundle.")
    ] = None,
    bundles: Annotated[Path | None, Option(metavar="FILE", help="Today's table of bundle, item.")] = None,
    exclude: Unwanted = None,
    k: K = 10,
    format: Format = None,
    output: Output = None,
    column: Columns = None,
    encoding: Encoding = None,
) -> None:
    """Suggest bundles that a user does not have."""

    def ask(model: "TrainedModel") -> Any:
        return model.recommend(user or None, k, items=item, history=history, bundles=bundles, exclude=exclude)

    _answer(folder, "recommendation", ask, column, encoding, format, output)


@app.command()
def complete(
    folder: Folder,
    item: Annotated[list[str], Option(metavar="ID", help="An item of the partial bundle. Repeatable.")],
    only: Annotated[Path | None, Option(metavar="FILE", help="Suggest only this table's items.")] = None,
    exclude: Unwanted = None,
    k: K = 10,
    format: Format = None,
    output: Output = None,
    column: Columns = None,
    encoding: Encoding = None,
) -> None:
    """Suggest items to add to a partial bundle."""

    def ask(model: "TrainedModel") -> Any:
        return model.complete(item, k, only=only, exclude=exclude)

    _answer(folder, "construction", ask, column, encoding, format, output)


@app.command()
def promote(
    folder: Folder,
    items: Annotated[Path, Option(metavar="FILE", help="A table of the slow items.")],
    ratio: Annotated[float, Option(help="The share of the items that counts as popular.")] = 0.3,
    exclude: Unwanted = None,
    k: K = 10,
    format: Format = None,
    output: Output = None,
    column: Columns = None,
    encoding: Encoding = None,
) -> None:
    """Suggest popular items to bundle with each slow one."""

    def ask(model: "TrainedModel") -> Any:
        return model.promote(items, k, ratio=ratio, exclude=exclude)

    _answer(folder, "construction", ask, column, encoding, format, output)
