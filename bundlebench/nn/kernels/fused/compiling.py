"""Compiles each kernel once, into the user's cache, and runs it on as many threads as torch has."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from bundlebench.nn.kernels.fused.simd import rows_of
from bundlebench.storage import cache_dir, digest

# numba notices an edit only to a kernel's own file.
_SOURCES = digest([path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])

inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    forceinline=True, error_model="numpy"
)


def _as_argument(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = value.detach().numpy()
        return rows_of(value) if value.ndim == 2 else value
    return np.float32(value) if isinstance(value, float) else value


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """The function's first parameter is the number of threads. Matrices reach it as lists of rows."""
    parallel, folder = "prange" in function.__code__.co_names, cache_dir("kernels") / _SOURCES
    compiler: Any = partial(numba.njit, function, parallel=parallel, _nrt=False, error_model="numpy")
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        compiled = compiler(cache=True)
    except RuntimeError:  # no folder can be written to
        compiled = compiler()
    numba.config.CACHE_DIR = before

    def call(*arguments: Any) -> None:
        nonlocal compiled
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != threads:  # numba's first start resets OpenMP, which the two share
            torch.set_num_threads(threads)
        try:
            compiled(threads, *map(_as_argument, arguments))
        except OSError, EOFError, UnpicklingError:  # a full or damaged cache, met before the kernel ran
            shutil.rmtree(folder, ignore_errors=True)
            compiled = compiler()
            compiled(threads, *map(_as_argument, arguments))

    return call


def summed(tables: Tensor) -> Tensor:
    """The sum of the tables that the threads filled, one each."""
    return tables.sum(0) if len(tables) > 1 else tables[0]


@inlined
def share(count: int, thread: int, threads: int) -> range:
    """A thread's rows."""
    return range(count * np.int64(thread) // threads, count * (np.int64(thread) + 1) // threads)
