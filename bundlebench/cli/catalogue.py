"""`list` and `show`."""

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
