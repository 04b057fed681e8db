"""Jobs on a Dask cluster, whose machines share no files with the client."""

import shutil
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from distributed import Client, KilledWorker, Worker, WorkerPlugin, get_worker

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.running.executors.packing import DataByKey, Ended, Outcomes, Packer, as_they_end, check, work
from bundlebench.running.job import Job
from bundlebench.running.progress import console

CONNECT_SECONDS = 10


class _Delivery(WorkerPlugin):
    """A run's data. The scheduler hands it to each worker once, and to those that join later."""

    def __init__(self, data: dict[str, bytes]) -> None:
        self.name, self.data = f"bundlebench-{uuid.uuid4().hex}", data

    def setup(self, worker: Worker) -> None:
        self.folder = Path(worker.local_directory, self.name)
        self.folder.mkdir(exist_ok=True)
        while self.data:  # on disk, it does not count towards a fit's peak memory
            key, content = self.data.popitem()
            (self.folder / key).write_bytes(content)

    def teardown(self, worker: Worker) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _work(
    delivery: str, keys: frozenset[str], manifest: bytes, job: bytes, environment: FitEnvironment
) -> Outcomes:
    worker = get_worker()
    data = {key: Path(worker.local_directory, delivery, key).read_bytes() for key in keys}
    # Dask gives torch one thread. A worker runs one fit at a time, so that fit may have all of the worker's.
    threads = environment.threads or worker.state.nthreads
    return work(manifest, job, data, replace(environment, threads=threads))


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at '{address}': {error}.") from None


def on_cluster(
    data_by_key: DataByKey, jobs: Sequence[Job], environment: FitEnvironment, address: str
) -> Ended:
    packer = Packer(jobs, data_by_key)
    with _connect(address) as client:
        if not client.run(check, packer.manifest):
            console.print(f"Waiting for a worker to join {address}.")
        needed = {key for job in jobs for key in job.data_keys}
        delivery = _Delivery({key: packer.pack(data_by_key[key]) for key in needed})
        executor = client.get_executor(pure=False)

        def slots() -> int:
            """One job for each worker, or Dask would give a worker as many as it has threads."""
            if client.status != "running":
                raise CancelledError
            return max(1, len(client.nthreads()))

        def submit(job: Job, slot: int) -> Future[Outcomes]:
            keys = job.data_keys
            return executor.submit(_work, delivery.name, keys, packer.manifest, packer.pack(job), environment)  # type: ignore[no-any-return]

        try:
            client.register_plugin(delivery)
            # Dask has already run a lost worker's task again, as often as it allows.
            yield from as_they_end(jobs, slots, submit, KilledWorker, tries=1)
        except CancelledError:
            raise BundleBenchError(f"The scheduler at {address} was lost. Finished trials stay.") from None
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):  # a worker that is leaving cannot answer
                    client.unregister_worker_plugin(delivery.name)
