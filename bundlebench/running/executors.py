"""Where jobs run: in this process, in local worker processes, or on a Dask cluster."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import psutil
import torch

from bundlebench.errors import UsageError
from bundlebench.running.fitting import Bench
from bundlebench.running.machine import choose_device
from bundlebench.running.plan import Plan
from bundlebench.running.trial import run_job
from bundlebench.running.workers import Job, Outcomes, Packer, lost, work

Finished: TypeAlias = Generator[tuple[Job, Outcomes], None, None]
"""Each job with its outcomes, as it ends. Closing it stops the work."""


@dataclass(frozen=True)
class Compute:
    """Where and how to run a plan. None of it is part of a key."""

    device: str = "auto"
    threads: int | None = None
    """For each fit."""
    workers: int | None = None
    scheduler: str | None = None
    fresh: bool = False
    """Train again even if the fit is cached."""

    def __post_init__(self) -> None:
        for name, count in (("threads", self.threads), ("workers", self.workers)):
            if count is not None and not (isinstance(count, int) and count >= 1):
                raise UsageError(f"{name}={count}: give a whole number of at least 1.")
        if self.workers and self.scheduler:
            raise UsageError("Choose either --workers, for this machine, or --scheduler, for a cluster.")
        if not self.scheduler:
            choose_device(self.device)

    @property
    def bench(self) -> Bench:
        """For fits in this process."""
        return Bench(choose_device(self.device), self.threads, self.fresh)

    def run(self, plan: Plan, jobs: Sequence[Job], on_epoch: Callable[[str, int, int], None]) -> Finished:
        if not jobs:
            return
        if self.scheduler:
            try:
                from bundlebench.running.cluster import on_cluster
            except ModuleNotFoundError:
                raise UsageError("--scheduler needs Dask: pip install 'bundlebench[cluster]'.") from None
            yield from on_cluster(plan, jobs, self.scheduler, self.device, self.threads, self.fresh)
        elif self.workers:
            yield from _in_workers(plan, jobs, self, self.workers)
        else:
            bench = replace(self.bench, on_epoch=on_epoch)
            yield from ((job, run_job(job, plan.settings, bench)) for job in jobs)


def share(device: str, workers: int, gpus: int) -> list[str]:
    """A device for each worker. Unless one GPU is named, they are dealt out in turn."""
    return [f"cuda:{n % gpus}" if gpus and device in ("auto", "cuda") else device for n in range(workers)]


def _follow(client: int) -> None:
    """A worker leaves Ctrl-C to its client, and does not outlive it even after `kill -9`."""

    def watch() -> None:
        while os.getppid() == client and psutil.pid_exists(client):
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _in_workers(plan: Plan, jobs: Sequence[Job], compute: Compute, workers: int) -> Finished:
    # Unlike the standard library's pool, loky's does not run the user's script again in each worker.
    from joblib.externals.loky import ProcessPoolExecutor

    packer, threads = Packer(plan), compute.threads or max(1, torch.get_num_threads() // workers)
    devices = share(compute.device, workers, torch.cuda.device_count())
    # A dead process fails every future of its pool, so each worker has a pool to itself.
    pools: dict[int, Any] = {}
    waiting, idle = deque((job, False) for job in jobs), deque(range(workers))
    running: dict[Future[Outcomes], tuple[int, Job, bool]] = {}

    def submit(slot: int, job: Job) -> Future[Outcomes]:
        settings = {key: packer.pack(plan.settings[key]) for key in {trial.setting for trial in job}}
        task = work, packer.manifest, packer.pack(job), settings, devices[slot], threads, compute.fresh
        with suppress(KeyError, BrokenExecutor):
            return pools[slot].submit(*task)  # type: ignore[no-any-return]
        pools[slot] = ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),))
        return pools[slot].submit(*task)  # type: ignore[no-any-return]

    try:
        while waiting or running:
            while waiting and idle:
                slot, (job, again) = idle.popleft(), waiting.popleft()
                running[submit(slot, job)] = slot, job, again
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job, again = running.pop(future)
                idle.append(slot)
                if not isinstance(future.exception(), BrokenExecutor):
                    yield job, future.result()
                elif again:
                    yield job, lost(job)
                else:
                    waiting.appendleft((job, True))
    finally:
        for pool in pools.values():
            pool.shutdown(kill_workers=True)
