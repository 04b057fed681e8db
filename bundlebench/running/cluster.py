"""Jobs on a Dask cluster, whose machines share no files with the client."""

import shutil
import uuid
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from pathlib import Path

from distributed import Client, KilledWorker, Worker, WorkerPlugin, get_worker

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.running.plan import Plan
from bundlebench.running.progress import console
from bundlebench.running.workers import Job, Outcomes, Packer, check, lost, work

CONNECT_SECONDS = 10


class _Delivery(WorkerPlugin):
    """A run's data. The scheduler hands it to each worker once, and to those that join later."""

    def __init__(self, settings: dict[str, bytes]) -> None:
        self.name, self.settings = f"bundlebench-{uuid.uuid4().hex}", settings

    def setup(self, worker: Worker) -> None:
        self.folder = Path(worker.local_directory, self.name)
        self.folder.mkdir(exist_ok=True)
        while self.settings:  # on disk, it does not count towards a fit's peak memory
            key, content = self.settings.popitem()
            (self.folder / key).write_bytes(content)

    def teardown(self, worker: Worker) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _work(
    delivery: str, keys: set[str], manifest: bytes, job: bytes, device: str, threads: int | None, fresh: bool
) -> Outcomes:
    worker = get_worker()
    settings = {key: Path(worker.local_directory, delivery, key).read_bytes() for key in keys}
    # Dask gives torch one thread. A worker runs one fit at a time, so that fit may have all of the worker's.
    return work(manifest, job, settings, device, threads or worker.state.nthreads, fresh)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at '{address}': {error}.") from None


def on_cluster(
    plan: Plan, jobs: Sequence[Job], address: str, device: str, threads: int | None, fresh: bool
) -> Generator[tuple[Job, Outcomes], None, None]:
    packer, waiting = Packer(plan), deque(jobs)
    running: dict[Future[Outcomes], Job] = {}
    with _connect(address) as client:
        if not client.run(check, packer.manifest):
            console.print(f"Waiting for a worker to join {address}.")
        needed = {trial.setting for job in jobs for trial in job}
        delivery = _Delivery({key: packer.pack(plan.settings[key]) for key in needed})
        executor = client.get_executor(pure=False)
        try:
            client.register_plugin(delivery)
            while waiting or running:
                # One job for each worker, or Dask would give a worker as many as it has threads.
                while waiting and len(running) < max(1, len(client.nthreads())):
                    job = waiting.popleft()
                    parcel = (
                        delivery.name,
                        {trial.setting for trial in job},
                        packer.manifest,
                        packer.pack(job),
                    )
                    running[executor.submit(_work, *parcel, device, threads, fresh)] = job
                for future in wait(running, 1, FIRST_COMPLETED).done:
                    job = running.pop(future)
                    # Dask has already run a lost worker's task again, as often as it allows.
                    yield job, lost(job) if isinstance(future.exception(), KilledWorker) else future.result()
                if client.status != "running":
                    raise CancelledError
        except CancelledError:
            raise BundleBenchError(
                f"The scheduler at {address} was lost. Finished trials are kept."
            ) from None
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):  # a worker that is leaving cannot answer
                    client.unregister_worker_plugin(delivery.name)
