"""Records are published, so they hold no absolute path."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from bundlebench.storage import digest


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: map_leaves(change, part) for name, part in value.items()}
    return [map_leaves(change, part) for part in value] if isinstance(value, list | tuple) else change(value)


def _map_paths(change: Callable[[Path], str], value: Any) -> Any:
    def leaf(part: Any) -> Any:
        return change(Path(part)) if isinstance(part, str) and os.path.isabs(part) else part  # noqa: PTH117

    return map_leaves(leaf, value)


def shown(value: Any, start: Path | None) -> Any:
    """Each path as it is typed in the folder `start`. Of one outside it, only the name is left."""

    def typed(path: Path) -> str:
        inside = start is not None and start.name and start in path.parents
        return f"./{path.relative_to(start or '').as_posix() if inside else path.name}"

    return _map_paths(typed, value)


def opaque(value: Any) -> Any:
    """Each path as a word that tells it from every other."""
    return _map_paths(lambda path: f"{path.name}@{digest(str(path))[:8]}", value)


def origin(folder: Path, out: Path) -> str:
    """Tells a user's folders apart. It stays the same when the folder and the boards move together."""
    same_drive = folder.absolute().drive == out.absolute().drive
    return digest(Path(os.path.relpath(folder, out) if same_drive else folder).as_posix())


def split_selector(selector: str) -> tuple[str, dict[str, str]]:
    """Records of format 1, and the configs that `tune` wrote beside them, have `PATH?role=header`."""
    path, mark, query = selector.rpartition("?")
    return (path, dict(parse_qsl(query))) if mark and "=" in query else (selector, {})
