"""Chooses where a plan's jobs run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec

from bundlebench.errors import UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.running.executors.jobs import Ended, Job
from bundlebench.running.executors.local import in_workers
from bundlebench.running.plan import Plan
from bundlebench.running.trial import run_job


def execute(
    plan: Plan, jobs: Sequence[Job], environment: FitEnvironment, on_epoch: Callable[[str, int, int], None]
) -> Ended:
    if jobs and plan.request.scheduler:
        if not find_spec("distributed"):
            raise UsageError("--scheduler needs Dask: pip install 'bundlebench[cluster]'.")
        from bundlebench.running.executors.dask import on_cluster

        yield from on_cluster(plan, jobs, environment, plan.request.scheduler)
    elif jobs and plan.request.workers:
        yield from in_workers(plan, jobs, environment, plan.request.workers)
    else:
        yield from ((job, run_job(job, plan.data, replace(environment, on_epoch=on_epoch))) for job in jobs)
