"""A plugin's revision, which keys its fits and records so that an edit never reuses a stale result."""

import dis
import inspect
import sys
import uuid
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any

import joblib
import torch

from bundlebench.storage import digest


def revision(plugin: type[Any]) -> str:
    """The revision that the class itself declares, or else a hash of its code and of all that it uses."""
    if vars(plugin).get("revision") is not None:
        return str(plugin.revision)
    try:
        return digest(installed_revision(plugin), _describe(plugin, set()))
    except Exception:  # such as a lock or an open connection: no change can be ruled out
        return uuid.uuid4().hex[:16]


def installed_revision(plugin: type[Any]) -> str:
    """The part that does not change as a process runs, and so is the same on every worker."""
    if vars(plugin).get("revision") is not None:
        return str(plugin.revision)
    package = sys.modules.get(plugin.__module__.partition(".")[0])
    sources = [path for root in getattr(package, "__path__", ()) for path in sorted(Path(root).rglob("*.py"))]
    texts = [] if "<locals>" in plugin.__qualname__ else [path.read_text("utf-8") for path in sources]
    return digest([vars(base).get("revision") for base in plugin.__mro__], plugin.__qualname__, texts)


def is_library(module: str | None) -> bool:
    top = (module or "builtins").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return (
        top in sys.stdlib_module_names or top in ("bundlebench", "bundlebench_plugins") or "-packages" in file
    )


def _describe(value: Any, seen: set[int]) -> Any:
    """A value's behaviour as plain data, following the names that the user's own code uses."""
    if isinstance(value, LazyImportType):
        return _describe(value.resolve(), seen)
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, dict):
        return [[str(name), _describe(part, seen)] for name, part in value.items()]
    if isinstance(value, list | tuple):
        return [_describe(part, seen) for part in value]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _describe(value.co_consts, seen)]
    if isinstance(value, Path):
        return [str(value), digest(value.read_bytes().hex()) if value.is_file() else None]
    if isinstance(value, torch.Tensor):
        return joblib.hash(value.detach().cpu().to_dense().numpy())
    if isinstance(value, ModuleType | type | FunctionType):
        if id(value) in seen or is_library(getattr(value, "__module__", value.__name__)):
            return [value.__name__, str(vars(value).get("revision"))]
    elif id(value) in seen:
        return type(value).__name__
    seen.add(id(value))
    parts = _parts(value)
    return joblib.hash(value) if parts is None else _describe(parts, seen)


def _parts(value: Any) -> list[Any] | None:
    """What a value's behaviour follows from, or None for plain data."""
    if isinstance(value, ModuleType | type):
        # pydantic and abc keep what they derive from a class under such names.
        own = {name: part for name, part in vars(value).items() if not name.startswith(("__", "_abc"))}
        functions = [part for part in vars(value).values() if isinstance(part, FunctionType)]
        methods = [each for each in functions if each.__name__ != "__annotate__"]  # that gives only types
        defaults = {name: field.default for name, field in getattr(value, "model_fields", {}).items()}
        return [getattr(value, "__bases__", ()), own, methods, defaults]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, _used_by(value)]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    for inner in ("__wrapped__", "fget", "func"):  # decorators, properties and partials
        if callable(wrapped := getattr(value, inner, None)):
            return [wrapped, getattr(value, "args", ()), getattr(value, "keywords", {})]
    if isinstance(value, torch.nn.Module) or (
        not is_library(type(value).__module__) and hasattr(value, "__dict__")
    ):
        return [type(value), vars(value)]
    return None


def _used_by(function: FunctionType) -> dict[str, Any]:
    codes, used = [function.__code__], dict(inspect.getclosurevars(function).nonlocals)
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                used[step.argval] = function.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME" and step.argval:
                with suppress(ImportError):
                    used[f"import {step.argval}"] = import_module(step.argval)
    return used
