"""Chooses where jobs run."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

from bundlebench.errors import UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.running.executors.local import in_workers
from bundlebench.running.executors.packing import DataByKey, Ended
from bundlebench.running.job import Job
from bundlebench.running.request import Request
lazy from bundlebench.running.executors.dask import on_cluster


def execute(request: Request, data: DataByKey, jobs: Sequence[Job], environment: FitEnvironment) -> Ended:
    away = replace(environment, on_epoch=None)
    if jobs and request.scheduler:
        if not find_spec("distributed"):
            raise UsageError("--scheduler needs Dask: pip install 'bundlebench[cluster]'.")
        yield from on_cluster(data, jobs, away, request.scheduler)
    elif jobs and request.workers:
        yield from in_workers(data, jobs, away, request.workers)
    else:
        yield from ((job, job.run(data, environment)) for job in jobs)
