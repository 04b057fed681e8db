"""The process that a fit runs in: its device, threads, memory and versions."""

import ctypes
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path

import psutil
import torch
from threadpoolctl import ThreadpoolController

from bundlebench.errors import UsageError
from bundlebench.nn import kernels
from bundlebench.records.schema import Environment

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's large tensors to the system, only to fault them in again.

    This lasts for the whole process, so only the command line and its workers call it.
    """
    if _GLIBC:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**30)
        for size in (2**25, 2**28):  # older versions refuse the larger one
            _GLIBC.mallopt(_MMAP_THRESHOLD, size)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise UsageError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"The device '{name}' is not available: torch finds {count} GPUs.")
    return torch.device(name)


@dataclass(frozen=True)
class FitEnvironment:
    """Where and how fits run. None of it is part of a fit's key."""

    device_name: str = "cpu"
    """It is resolved on the machine that runs the fit."""
    threads: int | None = None
    kernels: str = "torch"
    fresh: bool = False
    """Train again even if the fit is cached. Features of the dataset are still reused."""
    on_epoch: Callable[[str, int, int], None] | None = None
    """Called with the backbone's name, the epochs done and the most that there may be."""
    on_validation: Callable[[int, Mapping[str, float]], None] | None = None
    """Called with the epochs done and the scores. It may raise to abandon the fit."""

    @property
    def device(self) -> torch.device:
        only_cpu = (self.kernels, self.device_name) == ("dgl", "auto")
        return choose_device("cpu" if only_cpu else self.device_name)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with _reproducible(self.device, self.threads), kernels.using(self.kernels):
            yield

    def describe(self) -> Environment:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        threads = self.threads or torch.get_num_threads()
        cpu = {"processor": _processor(), "instructions": torch.backends.cpu.get_cpu_capability()}
        return Environment(packages=_packages(), device=name, threads=threads, kernels=self.kernels, **cpu)


@lru_cache(maxsize=1)
def _thread_pools(imported_modules: int) -> ThreadpoolController:
    """Finding them is slow, and only an import adds one."""
    return ThreadpoolController()


@contextmanager
def _reproducible(device: torch.device, threads: int | None) -> Iterator[None]:
    """Fix the thread count and choose the kernels whose sums do not depend on timing."""
    settings = torch.utils.deterministic
    before = torch.get_num_threads(), torch.get_deterministic_debug_mode(), settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.set_num_threads(threads or before[0])
    torch.set_deterministic_debug_mode("warn")
    settings.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        # Seeding acts on the current GPU, so make it the fit's.
        with (
            _thread_pools(len(sys.modules)).limit(limits=threads) if threads else nullcontext(),
            torch.cuda.device(device if device.type == "cuda" else -1),
        ):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_deterministic_debug_mode(before[1])
        settings.fill_uninitialized_memory = before[2]  # type: ignore[attr-defined]


class PeakMemory:
    """The most memory that the process holds during a block, sampled 20 times a second.

    It is the resident memory, plus what torch has reserved on the device if that is a GPU.
    """

    def __init__(self, device: torch.device) -> None:
        self._gpu = device if device.type == "cuda" else None

    def __enter__(self) -> PeakMemory:
        if _GLIBC:
            _GLIBC.malloc_trim(0)  # or what an earlier trial freed would count
        if self._gpu:
            torch.cuda.empty_cache()
        self.mib, self._done, self._process = 0.0, threading.Event(), psutil.Process()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def _sample(self) -> None:
        # torch keeps what it has reserved, so no peak is missed. Its own peak counter would not nest.
        reserved = torch.cuda.memory_reserved(self._gpu) if self._gpu else 0
        self.mib = max(self.mib, (self._process.memory_info().rss + reserved) / 2**20)

    def _watch(self) -> None:
        while not self._done.wait(0.05):
            self._sample()

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._watcher.join()
        self._sample()


@cache
def _processor() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


@cache
def _packages() -> dict[str, str]:
    names = ("bundlebench", "torch", "dgl", "numpy", "scipy")
    # DGL may be absent.
    installed = {name: each.version for name in names for each in islice(distributions(name=name), 1)}
    return {"python": platform.python_version(), **installed}
