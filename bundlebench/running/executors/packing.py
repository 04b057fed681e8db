"""Both ends of a job's journey to another process: how it is packed, and how it is run there."""

import pickle
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from io import BytesIO
from types import LazyImportType
from typing import Any

import cloudpickle

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.fitting.machine import FitEnvironment, keep_freed_memory
from bundlebench.fitting.method import PROTOCOL
from bundlebench.fitting.revisions import installed_revision, is_library
from bundlebench.running.job import Job
from bundlebench.running.scenario_data import ScenarioData

type DataByKey = Mapping[str, ScenarioData]
type Outcomes = list[Any]
type Ended = Generator[tuple[Job, Outcomes]]
"""Each job with its outcomes, as it ends. Closing it stops the work."""

_ONE_AT_A_TIME = threading.Lock()
"""Fits in one process would draw from the same random generator."""


def _itself[T](value: T) -> T:
    return value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):  # a `lazy import` that the user's code has not used yet
            return _itself, (value.resolve(),)
        return super().reducer_override(value)


class Packer:
    """Installed plugins travel as names, to be checked on arrival. The user's own classes travel as code."""

    def __init__(self, jobs: Sequence[Job], data: DataByKey) -> None:
        used = {each.scenario.plugin for each in data.values()} | {p for job in jobs for p in job.plugins()}
        installed = {plugin for kind in registry.HOOKS for plugin in registry.plugins(kind).values()}
        own = {
            part.__module__
            for plugin in used - installed
            for part in plugin.__mro__
            if part not in installed and (part.__module__ == "__main__" or not is_library(part.__module__))
        }
        self._own = [sys.modules[name] for name in own if name in sys.modules]
        named = {plugin: installed_revision(plugin) for plugin in used if plugin.__module__ not in own}
        self.manifest: bytes = cloudpickle.dumps((PROTOCOL, named))

    def pack(self, value: object) -> bytes:
        for module in self._own:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(packed := BytesIO()).dump(value)
            return packed.getvalue()
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"A plugin refers to what cannot be sent to workers: {error}.") from None
        finally:
            for module in self._own:
                cloudpickle.unregister_pickle_by_value(module)


def check(manifest: bytes) -> None:
    """Refuse to work unless this process would compute what the client's records will claim."""
    try:
        protocol, plugins = pickle.loads(manifest)
        versions = [("the protocol", str(PROTOCOL), str(protocol))]
        versions += [(plugin.name, installed_revision(plugin), wanted) for plugin, wanted in plugins.items()]
        faults = [f"it has revision {has} of {name}, not {own}" for name, has, own in versions if has != own]
    except (ImportError, AttributeError) as error:
        faults = [f"it lacks a plugin ({error})"]
    if faults:
        raise UsageError(
            f"A worker on {socket.gethostname()} is refused: {'; '.join(faults)}. "
            "Install the same packages everywhere, and start the workers again."
        )


def work(manifest: bytes, job: bytes, data: Mapping[str, bytes], environment: FitEnvironment) -> Outcomes:
    with _ONE_AT_A_TIME:
        check(manifest)
        keep_freed_memory()
        try:
            own, unpacked = pickle.loads(job), {key: pickle.loads(part) for key, part in data.items()}
        except ImportError as error:
            where = socket.gethostname()
            raise UsageError(f"A worker on {where} lacks what your class uses: {error}.") from None
        return own.run(unpacked, environment)  # type: ignore[no-any-return]


def as_they_end(
    jobs: Sequence[Job],
    slots: Callable[[], int],
    submit: Callable[[Job, int], Future[Outcomes]],
    died: type[Exception],
    tries: int,
) -> Ended:
    """Keep a job in each slot. One whose worker `died` is submitted again, up to so many tries."""
    waiting = deque((job, 1) for job in jobs)
    running: dict[Future[Outcomes], tuple[Job, int, int]] = {}
    while waiting or running:
        for slot in sorted(set(range(slots())) - {slot for *_, slot in running.values()})[: len(waiting)]:
            job, tried = waiting.popleft()
            running[submit(job, slot)] = job, tried, slot
        for future in wait(running, 1, FIRST_COMPLETED).done:
            job, tried, _ = running.pop(future)
            if not isinstance(future.exception(), died):
                yield job, future.result()
            elif tried < tries:
                waiting.appendleft((job, tried + 1))
            else:
                message = "Its worker died each time that it ran. It may need more memory than there is."
                yield job, job.lost(message)
