"""A plugin's revision, which keys its fits and records so that an edit never reuses a stale result."""

import inspect
import sys
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from bundlebench.storage import digest


def revision(plugin: type[Any]) -> str:
    """The revision that the class itself declares, or else a hash of its code."""
    if vars(plugin).get("revision") is not None:
        return str(plugin.revision)
    bases = [vars(base).get("revision") for base in plugin.__mro__]
    package = sys.modules.get(plugin.__module__.partition(".")[0])
    sources = [path for root in getattr(package, "__path__", ()) for path in sorted(Path(root).rglob("*.py"))]
    if sources and "<locals>" not in plugin.__qualname__:
        return digest(bases, plugin.__qualname__, [path.read_text("utf-8") for path in sources])
    # A script or a notebook has no package to read, and may change what its classes refer to as it runs.
    return digest(bases, _describe(plugin, set()))


def _describe(value: Any, seen: set[int]) -> Any:
    """A value's behaviour as plain data, following the names that the user's own code uses."""
    if isinstance(value, classmethod | staticmethod):
        return _describe(value.__func__, seen)
    if isinstance(value, property):
        return _describe(value.fget, seen)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _describe(value.co_consts, seen)]
    if isinstance(value, type | FunctionType):
        if id(value) in seen or is_library(value.__module__):
            return value.__qualname__
        seen.add(id(value))
        return _describe(_members(value), seen)
    if isinstance(value, dict):
        return [[str(name), _describe(part, seen)] for name, part in value.items()]
    if isinstance(value, list | tuple):
        return [_describe(part, seen) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return digest(value)
    return repr(value) if isinstance(value, str | bytes | int | float | Path | None) else type(value).__name__


def is_library(module: str | None) -> bool:
    top = (module or "builtins").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return (
        top in sys.stdlib_module_names or top in ("bundlebench", "bundlebench_plugins") or "-packages" in file
    )


def _members(value: type | FunctionType) -> list[Any]:
    if isinstance(value, type):
        own = {
            name: part for name, part in vars(value).items() if callable(part) or not name.startswith("__")
        }
        return [value.__bases__, own]
    codes, names = [value.__code__], set()
    for code in codes:
        names |= set(code.co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    used = {name: value.__globals__[name] for name in sorted(names) if name in value.__globals__}
    captured = inspect.getclosurevars(value).nonlocals
    return [value.__code__, value.__defaults__, value.__kwdefaults__, used, dict(captured)]
