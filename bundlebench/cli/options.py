"""The flags that several commands share. Each gives the Python argument that it is named after here."""

import inspect
import tomllib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bundlebench.errors import UsageError
lazy from bundlebench.fitting.machine import keep_freed_memory


def _flag(kind: Any, flag: str, help: str, **more: Any) -> Any:
    # No flag has a default of its own, or it would always override a config file.
    return Annotated[kind | None, Option(flag, help=help, **more)]


FLAGS = {
    "all": _flag(bool, "--all", "Every plugin of each kind that is not named."),
    "dataset": _flag(list[str], "--dataset", "A dataset's name, or your own folder or file."),
    "backbone": _flag(list[str], "--backbone", "A backbone or a baseline."),
    "enhancer": _flag(list[str], "--enhancer", "An enhancer, or a stack such as a+b."),
    "scenario": _flag(list[str], "--scenario", "A scenario. Default: standard."),
    "metric": _flag(list[str], "--metric", "One that finished trials must have too.", metavar="NAME[@K]"),
    "select_by": _flag(str, "--select-by", "What picks checkpoints and tunes.", metavar="METRIC@K"),
    "task": _flag(str, "--task", "recommendation or construction."),
    "seeds": _flag(int, "--seeds", "How many seeds to train with. Default: 1.", min=1),
    "epochs": _flag(int, "--epochs", "A cap on the epochs.", min=1),
    "options": _flag(list[str], "--set", "Change an option. [a,b] sweeps.", metavar="PLUGIN.OPTION=VALUE"),
    "baselines": _flag(bool, "--baselines/--no-baselines", "Add baselines and controls. Default: yes."),
    "config": _flag(Path, "--config", "Flags override its settings.", metavar="FILE.toml"),
    "columns": _flag(list[str], "--column", "Map a header of your own tables.", metavar="ROLE=HEADER"),
    "encoding": _flag(str, "--encoding", "Of your text tables. Default: detected.", metavar="NAME"),
    "time_format": _flag(str, "--time-format", "Of your times, as in '%d/%m/%y %H:%M'.", metavar="FORMAT"),
    "exclude": _flag(Path, "--exclude", "A table of what to leave out, such as postage.", metavar="FILE"),
    "device": _flag(str, "--device", "auto (the default), cpu, cuda or cuda:N."),
    "threads": _flag(int, "--threads", "Threads for each fit.", min=1),
    "kernels": _flag(str, "--kernels", "What runs the graph operators: torch (the default) or dgl."),
    "workers": _flag(int, "--workers", "Run the fits in so many processes.", min=1),
    "scheduler": _flag(str, "--scheduler", "Run on a Dask cluster.", metavar="ADDRESS"),
    "debug": _flag(bool, "--debug", "Give the traceback of every failure."),
    "out": _flag(Path, "--out", "The folder of records and boards. Default: leaderboards.", file_okay=False),
    "data_dir": _flag(Path, "--data-dir", "The folder of datasets. Default: $BUNDLEBENCH_DATA."),
    "k": _flag(int, "--k", "Suggestions for each query. Default: 10.", min=1),
    "explain": _flag(bool, "--explain", "Give each suggestion's strongest evidence."),
    "format": _flag(str, "--format", "csv (the default), json, markdown, latex or plain."),
    "output": _flag(Path, "--output", "Default: stdout.", metavar="FILE", dir_okay=False),
}
READING = "columns", "encoding", "time_format", "exclude", "data_dir"
FITTING = "epochs", "options", *READING, "device", "threads", "kernels", "debug"
SHARING = "select_by", "workers", "scheduler", "out"
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def takes(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these shared flags. Those that are set reach its `**flags`, parsed."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            if "threads" in names:  # it trains
                keep_freed_memory()
            flags = {name: value for name in names if (value := given.pop(name)) not in (None, [])}
            for name, parse in (("options", _options), ("columns", _columns)):
                flags |= {name: parse(flags[name])} if name in flags else {}
            command(**given, **flags)

        *own, _ = inspect.signature(command).parameters.values()
        keyword = inspect.Parameter.KEYWORD_ONLY
        shared = [inspect.Parameter(name, keyword, default=None, annotation=FLAGS[name]) for name in names]
        with_flags.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return with_flags

    return decorate


def _columns(mappings: list[str]) -> dict[str, str]:
    pairs = [mapping.partition("=") for mapping in mappings]
    for role, equals, _ in pairs:
        if not equals:
            raise UsageError(f"--column {role} names no header. Write it like --column {role}=HEADER.")
    return {role.strip().lower(): header.strip() for role, _, header in pairs}


def _options(overrides: list[str]) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for override in overrides:
        name, equals, text = (part.strip() for part in override.partition("="))
        plugin, _, option = name.rpartition(".")
        if not (plugin and option and equals):
            raise UsageError(f"--set takes PLUGIN.OPTION=VALUE, not '{override}'.")
        options.setdefault(plugin, {})[option] = _value(text)
    return options


def _value(text: str) -> Any:
    """A TOML value. Words need no quotes, since the shell would take them away."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_value(part.strip()) for part in text[1:-1].split(",")]
        return None if text == "null" else text
