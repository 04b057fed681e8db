"""Finds the installed plugins. One that fails to load is kept with its error; the others still work."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import pluggy

from bundlebench.errors import UsageError, unknown
from bundlebench.interfaces import Plugin, hooks

HOME = "bundlebench"
HOOKS = {
    "dataset": "bundlebench_datasets",
    "backbone": "bundlebench_backbones",
    "enhancer": "bundlebench_enhancers",
    "scenario": "bundlebench_scenarios",
    "metric": "bundlebench_metrics",
    "study": "bundlebench_studies",
}


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    package: str
    plugin: type[Plugin] | None = None
    error: str | None = None


def _hooks(point: EntryPoint) -> pluggy.HookRelay:
    manager = pluggy.PluginManager(HOME)
    manager.add_hookspecs(hooks)
    manager.register(point.load())
    manager.check_pending()
    return manager.hook


def _load(point: EntryPoint, package: str, kind: str) -> Iterator[Entry]:
    for plugins in getattr(_hooks(point), HOOKS[kind])():
        for plugin in plugins:
            if plugin.kind != kind:
                raise TypeError(f"{HOOKS[kind]} returned {plugin.name}, which is a {plugin.kind}")
            yield Entry(kind, plugin.name, package, plugin)


@cache
def entries(kind: str) -> tuple[Entry, ...]:
    """Every plugin of a kind. Where two claim a name, the built-in or else the first package keeps it."""
    points = [(point.dist.name if point.dist else point.module, point) for point in entry_points(group=HOME)]
    found: list[Entry] = []
    owners: dict[str, str] = {}
    for package, point in sorted(points, key=lambda pair: (pair[0] != HOME, pair[0], pair[1].name)):
        try:
            loaded = list(_load(point, package, kind))
        except (Exception, SystemExit) as error:
            found.append(Entry("package", point.name, package, error=f"{type(error).__name__}: {error}"))
            continue
        for entry in loaded:
            if entry.name in owners:
                entry = replace(entry, plugin=None, error=f"the name is taken by {owners[entry.name]}")
            owners.setdefault(entry.name, package)
            found.append(entry)
    return tuple(found)


def record_folders() -> Iterator[Path]:
    for point in entry_points(group=HOME):
        with suppress(Exception, SystemExit):  # `list` gives the error
            yield from (folder for folders in _hooks(point).bundlebench_records() for folder in folders)


def plugins(kind: str) -> dict[str, type[Any]]:
    """The usable plugins of a kind, by name."""
    return {entry.name: entry.plugin for entry in entries(kind) if entry.plugin}


def default(kind: str) -> type[Any]:
    """What commands take when none of this kind is named."""
    return next(plugin for plugin in plugins(kind).values() if vars(plugin).get("default"))


def find(kind: str, choice: str | type[Any]) -> type[Any]:
    """The plugin of that name. A class stands for itself, so it needs no package."""
    if not isinstance(choice, str):
        if getattr(choice, "kind", None) != kind or not hasattr(choice, "name"):
            raise UsageError(f"{choice!r} is not a subclass of {kind.capitalize()} with a name.")
        return choice
    if choice not in plugins(kind):
        broken = [f" {e.package} failed to load: {e.error}" for e in entries(kind) if e.kind == "package"]
        raise UsageError(f"{unknown(kind, choice, plugins(kind))}{''.join(broken)}")
    return plugins(kind)[choice]
