"""Sparse operators. Every sparse product of every neural model goes through here."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from bundlebench.interfaces import Array, Matrix, keep_entries, row_counts
from bundlebench.nn.functional import take
from bundlebench.nn.kernels import STRIP_WIDTHS, ascending, compiled_for, product
from bundlebench.nn.kernels.operation import Operation


def inverse_power(degrees: Array, exponent: float) -> Array:
    """degree^−exponent, and 0 for a node without edges."""
    # NumPy takes a root for the exponent ½, but not for −½.
    return np.asarray((degrees > 0) / np.maximum(degrees, 1e-30, dtype=float) ** exponent, np.float32)


class Sparse:
    """A constant sparse matrix A. `A @ x` is differentiable in x, on whichever device x is."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.shape: tuple[int, int] = matrix.shape
        self._tensors: dict[tuple[torch.device, torch.dtype], tuple[Tensor, Tensor, Tensor]] = {}

    @cached_property
    def T(self) -> Sparse:
        return Sparse(self.matrix.T.tocsr())

    @cached_property
    def row_sums(self) -> Array:
        return np.asarray(self.matrix @ np.ones(self.shape[1], np.float32))

    @cached_property
    def column_sums(self) -> Array:
        return np.asarray(self.matrix.T @ np.ones(self.shape[0], np.float32))

    def scaled(self, rows: Array, columns: Array | None = None) -> Sparse:
        """diag(rows) · A · diag(columns)."""
        matrix = self.matrix
        weights = matrix.data * np.repeat(rows, row_counts(matrix))
        if columns is not None:
            weights *= columns.take(matrix.indices)
        return Sparse(csr_array((weights, matrix.indices, matrix.indptr), shape=self.shape))

    def symmetric(self) -> Sparse:
        """S(A): each entry over the square roots of its row's and its column's sums."""
        return self.scaled(inverse_power(self.row_sums, 0.5), inverse_power(self.column_sums, 0.5))

    def row_mean(self) -> Sparse:
        """P(A): each row sums to 1, or to 0 if it is empty."""
        return self.scaled(inverse_power(self.row_sums, 1))

    def thinned(self, rate: float, generator: np.random.Generator) -> Sparse:
        """A without a random share of its entries."""
        return Sparse(keep_entries(self.matrix, generator.random(self.matrix.nnz, np.float32) >= rate))

    def at(self, rows: Tensor | None, x: Tensor, columns: Tensor | None = None) -> Tensor:
        """(A @ x)[rows], where x may hold only the `columns` that those rows need. None is all."""
        fits = x.shape[:-1] == (self.shape[1] if columns is None else len(columns),)
        if (
            fits
            and (fused := compiled_for(x, widths=STRIP_WIDTHS))
            and all(map(ascending, (rows, columns), self.shape, strict=True))
        ):
            return fused.Product.of(self, rows, columns, x)  # type: ignore[no-any-return]
        if rows is None or not x.is_cpu:  # a GPU computes them all sooner than the CPU can slice
            return take(_Product.of(self, x), rows)
        part = self.matrix[rows.numpy()]
        return _Product.of(Sparse(part if columns is None else part[:, columns.numpy()]), x)

    def reach(
        self, rows: Tensor | None, limit: float = np.inf
    ) -> tuple[Callable[[Tensor], Tensor], Tensor | None]:
        """The columns that these rows need, and a function from x[columns] to (A @ x)[rows].

        Gathering costs time too. So the columns are all, None, on a GPU and where the rows have more than
        `limit` entries for each column of A.
        """
        if rows is None or not rows.is_cpu or row_counts(self.matrix)[rows].sum() > limit * self.shape[1]:
            return partial(self.at, rows), None
        used = np.zeros(self.shape[1], bool)
        used[self.matrix[rows.numpy()].indices] = True
        columns = torch.from_numpy(np.flatnonzero(used))
        return partial(self.at, rows, columns=columns), columns

    def __matmul__(self, x: Tensor) -> Tensor:
        return self.at(None, x)

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if (x.device, x.dtype) not in self._tensors:
            starts, columns, weights = map(
                torch.from_numpy, (self.matrix.indptr, self.matrix.indices, self.matrix.data)
            )
            self._tensors[x.device, x.dtype] = starts.to(x.device), columns.to(x.device), weights.to(x)
        return self._tensors[x.device, x.dtype]


class _Product(Operation):
    @staticmethod
    def forward(ctx: Any, operator: Sparse, x: Tensor) -> Tensor:
        ctx.operator = operator
        return product(*operator._parts(x), x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.operator.T @ gradient
