"""What the signals of both tasks are made with."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from bundlebench.interfaces import Array, Matrix, View, row_counts
from bundlebench.nn import Sparse
from bundlebench_plugins.shared.similarity import nearest

NEIGHBOURS = 50


class Operator(Sparse):
    """For one query, SciPy multiplies in half the time."""

    @cached_property
    def T(self) -> Operator:
        return Operator(self.matrix.T.tocsr())

    def __matmul__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix @ x.numpy()).float() if x.shape[1] == 1 else super().__matmul__(x)


def floats(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def for_entries(matrix: Matrix, of_rows: Array) -> Array:
    """For each stored entry, the value of its row."""
    return np.repeat(of_rows, row_counts(matrix))


def neighbours(cosines: Callable[[Array], Array], rows: int) -> Matrix:
    """The cubes of each row's highest cosines."""
    best, ids = nearest(cosines, rows, NEIGHBOURS)
    starts = np.arange(rows + 1, dtype=np.int32) * ids.shape[1]
    cubes = csr_array(
        (best.clamp_min(0).pow(3).numpy().ravel(), ids.int().numpy().ravel(), starts), (rows, rows)
    )
    cubes.eliminate_zeros()
    return cubes


def packed(name: str, matrix: Matrix) -> dict[str, Array]:
    """A sparse matrix as plain arrays, which can be saved."""
    return {
        f"{name}.{part}": np.asarray(getattr(matrix, part)) for part in ("data", "indices", "indptr", "shape")
    }


def unpacked(name: str, arrays: Mapping[str, Array]) -> Matrix:
    *parts, shape = (arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr", "shape"))
    return csr_array(tuple(parts), tuple(shape))


def logs_purchases(view: View) -> bool:
    """Whether buying a bundle puts its items into the feedback, which then gives training labels away."""
    sample = np.flatnonzero(row_counts(view.user_bundle))[:2000]
    implied = view.user_bundle[sample] @ view.bundle_item
    return bool(implied.multiply(view.user_item[sample]).nnz > 0.95 * implied.nnz)
