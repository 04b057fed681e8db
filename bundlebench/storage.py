"""Where derived files go, how they are named, and how they are written."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs
lazy import numpy as np
lazy from filelock import FileLock


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def is_writable(folder: Path) -> bool:
    """Whether files can be made in it, once it is made itself."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with suppress(OSError), tempfile.TemporaryFile(dir=nearest):
        return True
    return False


def cache_dir(kind: str) -> Path:
    """The folder for one kind of derived file. If it cannot be written, one for this process stands in."""
    folder = Path(os.environ.get("BUNDLEBENCH_CACHE") or platformdirs.user_cache_dir("bundlebench"), kind)
    return folder if is_writable(folder) else Path(_scratch().name, kind)


def digest(*parts: object) -> str:
    """A short hash of JSON-like values and arrays, the same on every machine."""

    def hash_array(array: object) -> object:
        values = np.ascontiguousarray(array)
        if values.dtype.kind in "OUT":
            return values.tolist()
        return [values.shape, values.dtype.name, hashlib.sha256(values.data).hexdigest()]

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=hash_array).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Yield a path to write to. `path` appears whole or not at all, as private as it was or as `like`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if (like or path).is_file():
            partial.touch(0o600)
        yield partial
        with suppress(FileNotFoundError):
            shutil.copymode(like or path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of the block, unless the lock's file cannot be made."""
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(FileLock(path))
        yield


def if_possible(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file of the cache. On a full disk, each library raises an error of its own."""
    with suppress(Exception), atomic(path) as partial:
        write(partial)


def under[T](prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within[T](prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(f"{prefix}/"): a for name, a in arrays.items() if name.startswith(f"{prefix}/")}
