"""Reads ready-made item features, without ever running a pickle."""

from pathlib import Path

import numpy as np
lazy import torch

from bundlebench.errors import DataError
from bundlebench.interfaces import Array


def _array(path: Path) -> Array:
    if path.suffix.lower() == ".npy":
        return np.asarray(np.load(path, allow_pickle=False))
    return np.asarray(torch.load(path, map_location="cpu", weights_only=True).detach().float().numpy())


def read_features(path: Path, items: int, counted_in: str) -> Array:
    """A finite float32 row for each item, from a `.npy` or `.pt` file."""
    try:
        rows = _array(path)
    except Exception as error:  # Damaged files raise errors of many kinds, whose advice is to allow pickles.
        raise DataError(
            f"{path} is not a plain array of numbers. It is damaged, or holds a pickle, which is never run."
        ) from error
    if rows.ndim != 2 or rows.dtype.kind not in "biuf" or not rows.shape[1]:
        raise DataError(
            f"{path} must hold a row of numbers for each item, not {rows.dtype} of shape {rows.shape}."
        )
    if len(rows) != items:
        raise DataError(f"{path} has {len(rows)} rows, but {counted_in} has {items} items.")
    with np.errstate(over="ignore"):
        rows = rows.astype(np.float32, copy=False)
    if len(faulty := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise DataError(f"{path}, row {faulty[0]} (counting from 0): a value is NaN or infinite.")
    return rows
