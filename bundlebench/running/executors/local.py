"""Jobs in worker processes on this machine."""

import os
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil
import torch
lazy from loky import ProcessPoolExecutor

from bundlebench.fitting.machine import FitEnvironment
from bundlebench.running.executors.packing import DataByKey, Ended, Outcomes, Packer, as_they_end, work
from bundlebench.running.job import Job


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


def in_workers(
    data_by_key: DataByKey, jobs: Sequence[Job], environment: FitEnvironment, workers: int
) -> Ended:
    # Unlike the standard library's pool, loky's does not run the user's script again in each worker.
    packer, threads = (
        Packer(jobs, data_by_key),
        environment.threads or max(1, torch.get_num_threads() // workers),
    )
    gpus = torch.cuda.device_count() if environment.device.type == "cuda" else 0
    devices = share(environment.device_name, workers, gpus)
    # A dead process fails every future of its pool, so each worker has a pool to itself.
    pools: dict[int, Any] = {}

    def submit(job: Job, slot: int) -> Future[Outcomes]:
        data = {key: packer.pack(data_by_key[key]) for key in job.data_keys}
        own = replace(environment, device_name=devices[slot], threads=threads)
        task = work, packer.manifest, packer.pack(job), data, own
        with suppress(KeyError, BrokenExecutor):
            return pools[slot].submit(*task)  # type: ignore[no-any-return]
        pools[slot] = ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),))
        return pools[slot].submit(*task)  # type: ignore[no-any-return]

    try:
        yield from as_they_end(jobs, lambda: workers, submit, BrokenExecutor, tries=2)
    finally:
        for pool in pools.values():
            pool.shutdown(kill_workers=True)
