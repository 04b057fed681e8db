"""The command-line program. Each command is a thin call to a public function, imported when it runs."""

import sys
import traceback
from io import TextIOWrapper

import typer

from bundlebench.errors import BundleBenchError

app = typer.Typer(
    help="Benchmark bundle recommendation and bundle construction under one evaluator.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # Windows gives redirected output its own code page, which lacks ± or a title's letters.
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        app()
    except (BundleBenchError, OSError) as error:
        if "--debug" in sys.argv:
            traceback.print_exception(error)
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
