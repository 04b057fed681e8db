"""`new-plugin`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

import bundlebench
from bundlebench.cli.app import app


@app.command()
def new_plugin(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder. It names the backbone.")],
) -> None:
    """Start a plugin package: a backbone, its tests, and a workflow that builds its board."""
    print(*bundlebench.new_plugin(folder), sep="\n")
    print(f"Next: cd {shlex.quote(str(folder))} && pip install -e . && pytest", file=sys.stderr)
