"""`train`, and the commands that ask a saved model: `recommend`, `complete`, `promote` and `compose`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import FITTING, takes
from bundlebench.errors import UsageError
from bundlebench.storage import atomic

Folder = Annotated[Path, Argument(metavar="DIR", help="A model that train saved.")]
ANSWERING = "exclude", "format", "output", "columns", "encoding"
ASKING = "k", "explain", *ANSWERING
Only = Annotated[Path | None, Option(metavar="FILE", help="Suggest only this table's items.")]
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
    only: Only = None,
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


@app.command()
@takes(*ANSWERING)
def compose(
    folder: Folder,
    items: Annotated[Path, Option(metavar="FILE", help="A table of the items to build bundles around.")],
    size: Annotated[int, Option(min=2, help="The items in a bundle, with the listed one.")] = 3,
    only: Only = None,
    **flags: Any,
) -> None:
    """Build a whole bundle around each listed item, with no bundle twice."""
    _answer(folder, "compose", items=items, size=size, only=only, **flags)
