"""A saved model's files: `model.json`, and the safetensors file that it names. Neither holds code."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from bundlebench.errors import DataError, UsageError
from bundlebench.interfaces import Array, Matrix, Task
from bundlebench.storage import atomic

MANIFEST, KIND, FORMAT = "model.json", "bundlebench-model", 1
ARRAYS = r"arrays-[0-9a-f]{16}\.safetensors"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SavedPlugin(_Part):
    name: str
    revision: str
    options: dict[str, Any]


class SavedTask(_Part):
    backbone: SavedPlugin
    enhancers: list[SavedPlugin]
    seed: int
    epoch_cap: int | None
    validation: dict[str, float]


class Manifest(_Part):
    kind: Literal["bundlebench-model"] = "bundlebench-model"
    format: Literal[1] = 1
    release: str
    protocol: int
    created: str
    dataset: str
    arrays: Annotated[str, StringConstraints(pattern=f"^({ARRAYS})?$")] = ""
    """The file's name holds its checksum."""
    tasks: dict[Task, SavedTask]
    columns: dict[str, str]
    users: list[str]
    bundles: list[str]
    items: list[str]
    titles: tuple[str, ...] | None
    texts: tuple[str, ...] | None
    categories: tuple[str, ...] | None


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(f"{prefix}/"): a for name, a in arrays.items() if name.startswith(f"{prefix}/")}


def from_matrix(matrix: Matrix) -> dict[str, Array]:
    return {"indices": matrix.indices, "indptr": matrix.indptr, "shape": np.array(matrix.shape, np.int64)}


def to_matrix(parts: Mapping[str, Array]) -> Matrix:
    ones = np.ones(len(parts["indices"]), np.float32)
    return Matrix((ones, parts["indices"], parts["indptr"]), shape=tuple(parts["shape"].tolist()))


def _name(content: bytes) -> str:
    return f"arrays-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _header(folder: Path) -> dict[str, Any]:
    """The manifest of a saved model of any format, or nothing."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        found = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(found, dict) and found.get("kind") == KIND:
            return found
    return {}


def _check_format(folder: Path, header: Mapping[str, Any]) -> None:
    if header.get("format") != FORMAT:
        raise DataError(
            f"{folder} has format {header.get('format')}, and this release reads format {FORMAT}. "
            "Upgrade BundleBench."
        )


def check_destination(folder: Path) -> None:
    """A model goes into a new or empty folder, or takes the place of another."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise UsageError(f"{folder} is a file, or lies under one. Save the model to a folder.")
    if header := _header(folder):
        _check_format(folder, header)
    # Hidden files are the system's, and arrays without a manifest are left by a save that was killed.
    elif any(not re.fullmatch(rf"\..*|{ARRAYS}", path.name) for path in folder.glob("*")):
        raise UsageError(f"{folder} is not empty, and is not a saved model. Save to another folder.")


def write_model(folder: Path, manifest: Manifest, arrays: Mapping[str, Array]) -> None:
    """Replacing the manifest switches from the old model to the new at once. Other files are left alone."""
    check_destination(folder)
    content = safetensors.numpy.save({name: np.array(a, order="C", copy=None) for name, a in arrays.items()})
    old, new = str(_header(folder).get("arrays")), _name(content)
    try:
        with atomic(folder / new) as path:
            path.write_bytes(content)
        with atomic(folder / MANIFEST) as path:
            path.write_text(manifest.model_copy(update={"arrays": new}).model_dump_json(indent=1), "utf-8")
    finally:
        for name in {old, new} - {_header(folder).get("arrays")}:
            if re.fullmatch(ARRAYS, name):
                (folder / name).unlink(missing_ok=True)


def read_model(folder: Path) -> tuple[Manifest, dict[str, Array]]:
    def damaged(cause: str) -> DataError:
        return DataError(f"The model in {folder} is damaged ({cause}). Restore it, or train it again.")

    if not (folder / MANIFEST).is_file():
        raise DataError(f"{folder} is not a saved model. Make one with `bundlebench train --save DIR`.")
    if not (header := _header(folder)):
        raise damaged(f"{MANIFEST} is not what `train` writes")
    _check_format(folder, header)
    try:
        manifest = Manifest.model_validate(header)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(": ".join([*map(str, problem["loc"]), problem["msg"]])) from None
    if not (path := folder / manifest.arrays).is_file():
        raise damaged(f"{manifest.arrays} is absent")
    if _name(content := path.read_bytes()) != manifest.arrays:
        raise damaged(f"{manifest.arrays} fails its checksum")
    return manifest, safetensors.numpy.load(content)
