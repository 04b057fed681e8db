"""`list`, `show`, `new-plugin` and `install-dgl`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import bundlebench
from bundlebench.cli.app import app
from bundlebench.cli.options import Json, takes


@app.command("list")
@takes("data_dir")
def list_plugins(json: Json = False, **flags: Any) -> None:
    """List the installed plugins."""
    table = bundlebench.list_plugins(**flags)
    if json:
        print(table.to_json(orient="records", indent=2))
    else:
        print(table.to_markdown(index=False, tablefmt="simple"))


@app.command()
def show(name: Annotated[str, Argument(help="A name from `list`.")]) -> None:
    """Show a plugin's options, what it fits, and its paper."""
    print(bundlebench.show(name))


@app.command()
def new_plugin(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder. It names the backbone.")],
) -> None:
    """Start a plugin package: a backbone, its tests, and a workflow that builds its board."""
    print(*bundlebench.new_plugin(folder), sep="\n")
    print(f"Next: cd {shlex.quote(str(folder))} && pip install -e . && pytest", file=sys.stderr)


@app.command()
def install_dgl() -> None:
    """Install DGL, which `lightgcn`, `view.graph` and `--kernels dgl` need."""
    bundlebench.install_dgl()
