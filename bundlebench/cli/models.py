"""`train`, and the commands that ask a saved model: `recommend`, `complete` and `promote`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import bundlebench
from bundlebench.cli import run
from bundlebench.cli.app import app
from bundlebench.cli.options import Columns, DataDir, column_map
from bundlebench.errors import UsageError

if TYPE_CHECKING:
    from bundlebench.running.suggestions import TrainedModel

Folder = Annotated[Path, Argument(metavar="DIR", help="A model that train saved.")]
K = Annotated[int, Option("--k", min=1, help="Suggestions for each query.")]
Format = Annotated[str | None, Option("--format", help="csv (the default), json, markdown, latex or plain.")]
Output = Annotated[Path | None, Option("--output", metavar="FILE", dir_okay=False, help="Default: stdout.")]
SUFFIXES = {".json": "json", ".md": "markdown", ".tex": "latex"}


@app.command()
def train(
    save: Annotated[Path, Option(metavar="DIR", help="A new folder, or a model to replace.")],
    dataset: run.Datasets = None,
    backbone: Annotated[list[str] | None, Option(help="One, or one for each task. Default: stacker.")] = None,
    enhancer: run.Enhancers = None,
    task: run.TaskName = None,
    epochs: run.Epochs = None,
    settings: run.Settings = None,
    config: run.Config = None,
    column: Columns = None,
    device: run.ConfigDevice = None,
    threads: run.Threads = None,
    data_dir: DataDir = None,
) -> None:
    """Train on all the data but a validation share, and save the model."""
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
        columns=column_map(column),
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
    bundles: Annotated[Path | None, Option(metavar="FILE", help="Today's table of bundle, item.")] = None,
    k: K = 10,
    format: Format = None,
    output: Output = None,
    column: Columns = None,
) -> None:
    """Suggest bundles that a user does not have."""
    _answer(
        folder,
        "recommendation",
        lambda m: m.recommend(user or None, k, bundles=bundles),
        column,
        format,
        output,
    )


@app.command()
def complete(
    folder: Folder,
    item: Annotated[list[str], Option(metavar="ID", help="An item of the partial bundle. Repeatable.")],
    only: Annotated[Path | None, Option(metavar="FILE", help="Suggest only this table's items.")] = None,
    k: K = 10,
    format: Format = None,
    output: Output = None,
    column: Columns = None,
) -> None:
    """Suggest items to add to a partial bundle."""
    _answer(folder, "construction", lambda m: m.complete(item, k, only=only), column, format, output)


@app.command()
def promote(
    folder: Folder,
    items: Annotated[Path, Option(metavar="FILE", help="A table of the slow items.")],
    ratio: Annotated[float, Option(help="The share of the items that counts as popular.")] = 0.3,
    k: K = 10,
    format: Format = None,
    output: Output = None,
    column: Columns = None,
) -> None:
    """Suggest popular items to bundle with each slow one."""
    _answer(folder, "construction", lambda m: m.promote(items, k, ratio=ratio), column, format, output)
