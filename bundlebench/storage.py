"""Where derived files go, how they are named, and how they are written."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_dir(kind: str) -> Path:
    """The folder for one kind of derived file. Deleting it costs only time."""
    root = os.environ.get("BUNDLEBENCH_CACHE") or platformdirs.user_cache_dir("bundlebench")
    return Path(root) / kind


def digest(*parts: object) -> str:
    """A short hash of JSON-like values and arrays, the same on every machine."""

    def hash_array(array: object) -> object:
        import numpy as np

        values = np.ascontiguousarray(array)
        if values.dtype.kind in "OUT":
            return values.tolist()
        return [values.shape, values.dtype.name, hashlib.sha256(values.data).hexdigest()]

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=hash_array).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to. `path` appears whole when the block ends, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
