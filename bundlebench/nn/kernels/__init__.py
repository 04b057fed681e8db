"""The kernels that every graph operator is built on. All that depends on a device or a library is here.

A sparse matrix comes as CSR arrays: `starts`, `columns` and a value for each entry. No kernel has gradients.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType

from torch import Tensor

from bundlebench.nn.kernels import with_torch

_backend: ContextVar[ModuleType] = ContextVar("kernels", default=with_torch)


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
