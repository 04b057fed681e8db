"""`train`, and the commands that ask a saved model: `recommend`, `complete` and `promote`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import FITTING, takes
from bundlebench.errors import UsageError
from bundlebench.storage import atomic

Folder = Annotated[Path, Argument(metavar="DIR", help="A model that train saved.")]
ASKING = "exclude", "k", "format", "output", "columns", "encoding"
SUFFIXES = {".json": "json", ".md": "markdown", ".tex": "latex"}


@app.command()
@takes("dataset", "enhancer", "task", "baselines", "config", *FITTING)
def train(
    save: Annotated[Path, Option(metavar="DIR", help="A new folder, or a model to replace.")],
    backbone: Annotated[list[str] | None, Option(help="One, or one per task. Default: the best.")] = None,
    **flags: Any,
) -> None:
    """Compare methods on validation data, then fit one on all the data and save it."""
    model = bundlebench.train(backbone=backbone, save=save, **flags)
    print(f"Model: {save} ({' and '.join(model.manifest.tasks)})")


def _answer(folder: Path, question: str, output: Path | None = None, **flags: Any) -> None:
    model = bundlebench.load_model(folder, "recommendation" if question == "recommend" else "construction")
    if output and output.resolve() in [(folder / n).resolve() for n in ("model.json", model.manifest.arrays)]:
        raise UsageError(f"{output} is part of the model. Write the suggestions to another file.")
    model.columns |= flags.pop("columns", {})
    model.encoding = flags.pop("encoding", None)
    format = flags.pop("format", None) or SUFFIXES.get(output.suffix if output else "", "csv")
    text = bundlebench.render(getattr(model, question)(**flags), format)
    if output is None:
        print(text)
    else:
        with atomic(output) as path:
            path.write_text(text + "\n", "utf-8")


@app.command()
@takes(*ASKING)
def recommend(
    folder: Folder,
    user: Annotated[list[str] | None, Option(metavar="ID", help="Repeatable. Default: every user.")] = None,
    item: Annotated[list[str] | None, Option(metavar="ID", help="An item that --user has bought.")] = None,
    history: Annotated[Path | None, Option(metavar="FILE", help="New rows of user, item or bundle.")] = None,
    bundles: Annotated[Path | None, Option(metavar="FILE", help="Today's table of bundle, item.")] = None,
    **flags: Any,
) -> None:
    """Suggest bundles that a user does not have."""
    _answer(folder, "recommend", user=user or None, items=item, history=history, bundles=bundles, **flags)


@app.command()
@takes(*ASKING)
def complete(
    folder: Folder,
    item: Annotated[list[str], Option(metavar="ID", help="An item of the partial bundle. Repeatable.")],
    only: Annotated[Path | None, Option(metavar="FILE", help="Suggest only this table's items.")] = None,
    **flags: Any,
) -> None:
    """Suggest items to add to a partial bundle."""
    _answer(folder, "complete", items=item, only=only, **flags)


@app.command()
@takes(*ASKING)
def promote(
    folder: Folder,
    items: Annotated[Path, Option(metavar="FILE", help="A table of the slow items.")],
    ratio: Annotated[float, Option(help="The share of the items that counts as popular.")] = 0.3,
    **flags: Any,
) -> None:
    """Suggest popular items to bundle with each slow one."""
    _answer(folder, "promote", items=items, ratio=ratio, **flags)
