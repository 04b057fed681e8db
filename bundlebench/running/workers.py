"""Both ends of a job's journey to another process: how it is packed, and how it is run there."""

import pickle
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import cloudpickle

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.reporting.records import Record
from bundlebench.running.fitting import Bench
from bundlebench.running.identity import is_library, revision
from bundlebench.running.machine import choose_device, keep_freed_memory
from bundlebench.running.model import PROTOCOL
from bundlebench.running.plan import Plan
from bundlebench.running.trial import Failure, Trial, run_job

Job: TypeAlias = Sequence[Trial]
Outcomes: TypeAlias = list[Record | Failure]

_ONE_AT_A_TIME = threading.Lock()
"""Fits in one process would draw from the same random generator."""


class Packer:
    """Installed plugins travel as names, to be checked on arrival. The user's own classes travel as code."""

    def __init__(self, plan: Plan) -> None:
        choices = [setting.scenario for setting in plan.settings.values()]
        choices += [c for t in plan.trials.values() for c in (t.recipe.backbone, *t.recipe.enhancers)]
        revisions: dict[type[Any], str] = {choice.plugin: choice.revision for choice in choices}
        revisions |= {metric: known for t in plan.trials.values() for metric, known in t.metrics.items()}
        installed = {plugin for kind in registry.HOOKS for plugin in registry.plugins(kind).values()}
        own = {
            part.__module__
            for plugin in revisions.keys() - installed
            for part in plugin.__mro__
            if part not in installed and (part.__module__ == "__main__" or not is_library(part.__module__))
        }
        self._own = [sys.modules[name] for name in own if name in sys.modules]
        named = {plugin: known for plugin, known in revisions.items() if plugin.__module__ not in own}
        self.manifest: bytes = cloudpickle.dumps((PROTOCOL, named))

    def pack(self, value: object) -> bytes:
        for module in self._own:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(value)  # type: ignore[no-any-return]
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"A plugin refers to something that cannot be sent to workers: {error}."
            ) from None
        finally:
            for module in self._own:
                cloudpickle.unregister_pickle_by_value(module)


def check(manifest: bytes) -> None:
    """Refuse to work unless this process would compute what the client's records will claim."""
    try:
        protocol, plugins = pickle.loads(manifest)
        versions = [("the protocol", str(PROTOCOL), str(protocol))]
        versions += [(plugin.name, revision(plugin), wanted) for plugin, wanted in plugins.items()]
        faults = [
            f"it has revision {has} of {name}, not {wanted}"
            for name, has, wanted in versions
            if has != wanted
        ]
    except (ImportError, AttributeError) as error:
        faults = [f"it lacks a plugin ({error})"]
    if faults:
        raise UsageError(
            f"A worker on {socket.gethostname()} is refused: {'; '.join(faults)}. "
            "Install the same packages everywhere, and start the workers again."
        )


def work(
    manifest: bytes, job: bytes, settings: Mapping[str, bytes], device: str, threads: int, fresh: bool
) -> Outcomes:
    with _ONE_AT_A_TIME:
        check(manifest)
        keep_freed_memory()
        try:
            trials, unpacked = pickle.loads(job), {key: pickle.loads(part) for key, part in settings.items()}
        except ImportError as error:
            raise UsageError(
                f"A worker on {socket.gethostname()} lacks what your class uses: {error}."
            ) from None
        return run_job(trials, unpacked, Bench(choose_device(device), threads, fresh))


def lost(job: Job) -> Outcomes:
    message = "Its worker died each time that it ran. It may need more memory than there is."
    return [Failure(trial.key, message) for trial in job]
