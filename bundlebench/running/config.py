"""A config file: the arguments of `run`, as TOML."""

import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from bundlebench import registry
from bundlebench.boards.formats import one_line
from bundlebench.data.read.delimited import read_text
from bundlebench.errors import UsageError, unknown
from bundlebench.records.paths import map_leaves, split_selector
from bundlebench.storage import atomic

NULL = "null"
"""TOML has no word for an absent value."""


def _names_file(value: Any, folder: Path) -> bool:
    return isinstance(value, str | Path) and "." in str(value) and os.path.isfile(folder / value)  # noqa: PTH113


def write_config(path: Path, values: Mapping[str, Any], comment: str) -> None:
    def written(value: Any) -> Any:
        return NULL if value is None else str(Path(value).absolute()) if _names_file(value, Path()) else value

    given = {name: value for name, value in values.items() if value is not None}
    with atomic(path) as partial:
        text = tomlkit.dumps(given | {"options": map_leaves(written, values["options"])})
        partial.write_text(f"# {one_line(comment)}\n{text}", "utf-8")


def read_config(
    path: Path, check: Callable[[Mapping[str, Any]], Any], known: Collection[str]
) -> dict[str, Any]:
    """The file's arguments. Its relative paths start at the file, so that it works from any folder."""
    try:
        given = tomllib.loads(read_text(path))
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    values = {name.replace("-", "_"): value for name, value in given.items()}
    for name, value in values.items():
        if name not in known and isinstance(value, dict) and not name.startswith(("option", "column")):
            raise UsageError(f"{path}: a plugin's options go under [options.{name}], not [{name}].")
        if name not in known:
            raise UsageError(f"{path}: {unknown('setting', name, known)}")
    try:
        request = check(values)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None

    def located(dataset: Any) -> Any:
        if not isinstance(dataset, str) or dataset in registry.plugins("dataset"):
            return dataset
        folder = path.parent.absolute() / Path(dataset).expanduser()
        return str(folder) if "/" in dataset or folder.exists() else dataset

    def option(value: Any) -> Any:
        if _names_file(value, path.parent):
            return str(path.parent / value)
        return None if value == NULL else value

    paths = [name for name in ("out", "data_dir", "exclude") if isinstance(values.get(name), str)]
    values |= {name: path.parent / Path(values[name]).expanduser() for name in paths}
    selectors = [split_selector(each) if isinstance(each, str) else (each, {}) for each in request.dataset]
    if columns := {role: header for _, mapped in selectors for role, header in mapped.items()}:
        values["columns"] = columns | request.columns
    values["dataset"] = [located(dataset) for dataset, _ in selectors]
    return values | {"options": map_leaves(option, request.options)}


def overridden(config: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The config with whatever was given beside it. Options and columns are replaced one by one."""
    given = {n: v for n, v in given.items() if not (isinstance(v, list | tuple | None) and not v)}
    values = {**config, **given}
    options = dict(config.get("options", {}))
    for plugin, changes in given.get("options", {}).items():
        options[plugin] = {**options.get(plugin, {}), **changes} if isinstance(changes, Mapping) else changes
    if len(chosen := given.keys() & {"workers", "scheduler"}) == 1:
        values.pop("scheduler" if "workers" in chosen else "workers", None)
    return values | {"options": options, "columns": {**config.get("columns", {}), **given.get("columns", {})}}
