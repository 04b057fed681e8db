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

from bundlebench import registry
from bundlebench.data.orders import GUEST
from bundlebench.errors import DataError, UsageError, first_problem
from bundlebench.interfaces import Array, Matrix, Task, column_counts
from bundlebench.storage import atomic, digest, is_writable, within

MANIFEST, KIND, FORMAT = "model.json", "bundlebench-model", 2
RELATIONS = "user_bundle", "user_item", "bundle_item"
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
    compared: dict[str, dict[str, float]] = {}
    """The validation scores of every method that `train` tried."""
    orders: bool = False
    by_time: bool = False


class Manifest(_Part):
    kind: Literal["bundlebench-model"] = "bundlebench-model"
    format: Literal[2] = 2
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
    guests: list[str]
    """Users that only stand in for an order's unnamed customer."""
    withdrawn: list[str] = []
    """Items that are not on sale."""


def from_matrix(matrix: Matrix) -> dict[str, Array]:
    return {"indices": matrix.indices, "indptr": matrix.indptr, "shape": np.array(matrix.shape, np.int64)}


def to_matrix(parts: Mapping[str, Array]) -> Matrix:
    ones = np.ones(len(parts["indices"]), np.float32)
    return Matrix((ones, parts["indices"], parts["indptr"]), shape=tuple(parts["shape"].tolist()))


def _name(content: bytes) -> str:
    return f"arrays-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _ids_checksum(manifest: Manifest) -> Array:
    """It is kept with the arrays, as ids that were edited or reordered would name other things."""
    return np.frombuffer(digest(manifest.users, manifest.bundles, manifest.items).encode(), np.uint8)


def _header(folder: Path) -> dict[str, Any]:
    """The manifest of a saved model of any format, or nothing."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        found = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(found, dict) and found.get("kind") == KIND:
            return found
    return {}


def _check_format(folder: Path, header: Mapping[str, Any]) -> None:
    if header.get("format") not in range(1, FORMAT + 1):
        raise DataError(
            f"{folder} has format {header.get('format')}, and this release reads formats up to {FORMAT}. "
            "Upgrade BundleBench."
        )


def check_destination(folder: Path) -> None:
    """A model goes into a new or empty folder, or takes the place of another."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise UsageError(f"{folder} is a file, or lies under one. Save the model to a folder.")
    if not is_writable(folder):
        raise UsageError(f"{folder} cannot be written. Save the model to another folder.")
    if header := _header(folder):
        _check_format(folder, header)
    elif any(re.fullmatch(ARRAYS, path.name) for path in folder.glob("*")):
        return  # a model that is damaged, or whose first save was killed
    # Hidden files are the system's.
    elif any(not path.name.startswith(".") for path in folder.glob("*")):
        raise UsageError(f"{folder} is not empty, and is not a saved model. Save to another folder.")


def write_model(folder: Path, manifest: Manifest, arrays: Mapping[str, Array]) -> None:
    """Replacing the manifest switches from the old model to the new at once. Other files are left alone."""
    check_destination(folder)
    arrays = {**arrays, "ids": _ids_checksum(manifest)}
    content = safetensors.numpy.save({name: np.array(a, order="C", copy=None) for name, a in arrays.items()})
    new, old = _name(content), {path.name for path in folder.glob("arrays-*")}
    try:
        with atomic(folder / new, like=folder / min(old, default=MANIFEST)) as path:
            path.write_bytes(content)
        with atomic(folder / MANIFEST) as path:
            path.write_text(manifest.model_copy(update={"arrays": new}).model_dump_json(indent=1), "utf-8")
    finally:
        for name in {*old, new} - {_header(folder).get("arrays")}:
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
        # Where they are not listed, only their names tell.
        guests = [user for user in header.get("users") or () if str(user).startswith(GUEST)]
        manifest = Manifest.model_validate({"guests": guests} | header | {"format": FORMAT})
    except ValidationError as error:
        raise damaged(first_problem(error)) from None
    try:
        content = (folder / manifest.arrays).read_bytes()
    except FileNotFoundError, IsADirectoryError:
        if _header(folder).get("arrays") != header.get("arrays"):  # it has just been replaced
            return read_model(folder)
        raise damaged(f"{manifest.arrays} is absent") from None
    if _name(content) != manifest.arrays:
        raise damaged(f"{manifest.arrays} fails its checksum")
    arrays = safetensors.numpy.load(content)
    ours, task = _ids_checksum(manifest), next(iter(manifest.tasks))
    # Format 1 has no checksum of them, but a list that was cut short still shows.
    shapes = {f"{task}/user_item/shape": manifest.items, "recommendation/user_bundle/shape": manifest.bundles}
    users = len(manifest.users)
    cut = any(arrays[name].tolist() != [users, len(ids)] for name, ids in shapes.items() if name in arrays)
    if cut or not np.array_equal(arrays.get("ids", ours), ours):
        raise damaged(f"the ids in {MANIFEST} are not those that it was trained with")
    return _from_format_1(manifest, arrays) if header["format"] == 1 else manifest, arrays


def _from_format_1(manifest: Manifest, arrays: Mapping[str, Array]) -> Manifest:
    """It did not say whether the bundles are orders. Each order has one owner, whose feedback holds it."""
    if "construction" not in manifest.tasks or manifest.dataset in registry.plugins("dataset"):
        return manifest
    owners, feedback, bundles = (to_matrix(within(f"construction/{name}", arrays)) for name in RELATIONS)
    orders = bool((column_counts(owners) == 1).all()) and not ((owners @ bundles > 0) > feedback).nnz
    task = manifest.tasks["construction"].model_copy(update={"orders": orders})
    return manifest.model_copy(update={"tasks": manifest.tasks | {"construction": task}})
