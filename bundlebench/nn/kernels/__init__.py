"""The kernels that every graph operator is built on. All that depends on a device or a library is here.

A sparse matrix comes as CSR arrays: `starts`, `columns` and a value for each entry. No kernel has gradients.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from bundlebench.nn.kernels import with_torch

_backend: ContextVar[ModuleType] = ContextVar("kernels", default=with_torch)


LEAST_FUSED = 2**16
"""A smaller table is not worth compiling for."""
ROW_WIDTHS = 8, 16, 32, 64, 128, 256
"""For kernels that hold a row in the vector registers. At other widths the formulas are quicker."""
STRIP_WIDTHS = {*ROW_WIDTHS, *range(64, 4097, 64)}
"""For those that take a wide row in strips."""
TILE_WIDTHS = range(4097)
"""For those that cut rows into tiles."""


def compiled_for(*tables: Tensor, widths: Container[int] = ROW_WIDTHS) -> Any:
    """The compiled kernels, if these tables are large, on a CPU, and being trained. Otherwise None."""
    if (
        torch.is_grad_enabled()
        and _backend.get() is with_torch
        and sum(each.numel() for each in tables) >= LEAST_FUSED
        and any(each.requires_grad for each in tables)
        and all(each.is_cpu and each.dtype == torch.float32 and each.dim() > 1 for each in tables)
        and all(each.numel() and each.shape[-1] in widths for each in tables)
    ):
        return import_module(f"{__name__}.fused")  # numba is slow to import
    return None


def ascending(rows: Tensor | None, nodes: int) -> bool:
    """Whether the rows are distinct, in order and in range. The compiled kernels rely on it."""
    if rows is None:
        return True
    ids = rows.numpy()
    return bool(ids.ndim == 1 and len(ids) and ids[0] >= 0 and ids[-1] < nodes and (ids[1:] > ids[:-1]).all())


@contextmanager
def using(name: str) -> Iterator[None]:
    """Run the block on the kernels of `torch` or `dgl`."""
    before = _backend.set(import_module(f"{__name__}.with_{name}"))
    try:
        yield
    finally:
        _backend.reset(before)


def product(starts: Tensor, columns: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """The matrix times x."""
    return _backend.get().product(starts, columns, weights.contiguous(), x.contiguous())  # type: ignore[no-any-return]


def edge_dots(starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """left[row] · right[column] at each entry."""
    return _backend.get().edge_dots(starts, columns, left.contiguous(), right.contiguous())  # type: ignore[no-any-return]


def edge_softmax(starts: Tensor, columns: Tensor, scores: Tensor, width: int) -> Tensor:
    """The softmax of the scores over each row's entries."""
    return _backend.get().edge_softmax(starts, columns, scores.contiguous(), width)  # type: ignore[no-any-return]
