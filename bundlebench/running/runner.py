"""`run`: plan an experiment, run what is missing, and write its records and boards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.reporting.boards import summary, write_boards
from bundlebench.reporting.records import Record, read_record, write_record
from bundlebench.reporting.results import results_frame
from bundlebench.running.experiment import Experiment
from bundlebench.running.fitting import Bench
from bundlebench.running.machine import choose_device
from bundlebench.running.plan import Plan, make_plan
from bundlebench.running.progress import Bars, announce, report_failure
from bundlebench.running.trial import Failure, Trial, run_job
from bundlebench.running.verify import compare


def run(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    scenario: Any = (),
    *,
    all: bool = False,
    task: str | None = None,
    seeds: int = 1,
    epochs: int | None = None,
    baselines: bool = True,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    verify: bool = False,
    out: str | Path = "leaderboards",
    data_dir: str | Path | None = None,
) -> pd.DataFrame:
    """Run the trials that have no record yet, print their table, and return the results of them all.

    Each selector takes a name, a class, or a list of them. `options` is keyed by plugin, then by option.
    With `verify`, finished trials are trained again, and the comparison with their records is returned.
    If a trial fails, the others finish and are recorded before `BundleBenchError` is raised.
    """
    experiment = Experiment.checked(
        all=all,
        dataset=dataset,
        backbone=backbone,
        enhancer=enhancer,
        scenario=scenario,
        task=task,
        seeds=seeds,
        epochs=epochs,
        baselines=baselines and not verify,
        options=options or {},
        columns=columns or {},
    )
    bench = Bench(choose_device(device), threads, fresh=verify)
    plan = make_plan(experiment, Path(data_dir) if data_dir else None)
    return verify_plan(plan, bench, Path(out)) if verify else run_plan(plan, bench, Path(out))


def _stored(plan: Plan, out: Path) -> dict[str, Record]:
    paths = {key: plan.path(trial, out) for key, trial in plan.trials.items()}
    return {key: read_record(path) for key, path in paths.items() if path.exists()}


def _execute(plan: Plan, trials: Sequence[Trial], bench: Bench) -> Iterator[Record]:
    """Run the trials. Failures are reported as they come, and join the plan's."""
    announce(plan, trials)
    for subject, failure in plan.failures:
        report_failure(subject, failure)
    jobs = plan.jobs(trials)
    with Bars(len(jobs)) as bars:
        for job in jobs:
            told = set()
            for outcome in run_job(job, plan.settings, replace(bench, on_epoch=bars.epoch)):
                if isinstance(outcome, Failure):
                    plan.failures.append((plan.describe(plan.trials[outcome.key]), outcome))
                    if outcome.message not in told:
                        report_failure(*plan.failures[-1])
                    told.add(outcome.message)
                else:
                    yield outcome
            bars.fit_done(plan.describe(job[0]))


def _raise_failures(plan: Plan) -> None:
    if plan.failures:
        subject, failure = plan.failures[0]
        raise BundleBenchError(f"{len(plan.failures)} failed. The first was {subject}: {failure.message}")


def run_plan(plan: Plan, bench: Bench, out: Path) -> pd.DataFrame:
    records = _stored(plan, out)
    for record in _execute(plan, [trial for key, trial in plan.trials.items() if key not in records], bench):
        write_record(out, record)
        records[record.key] = record
    finished = [records[key] for key in plan.trials if key in records]
    if finished:
        boards = write_boards(out, sorted({record.dataset.name for record in finished}))
        print(summary(finished), *(f"Board: {path}" for path in boards), sep="\n")
    _raise_failures(plan)
    return results_frame(finished)


def verify_plan(plan: Plan, bench: Bench, out: Path) -> pd.DataFrame:
    stored = _stored(plan, out)
    if not stored:
        raise UsageError(
            f"{out} has no record of these trials on this data, with these options and revisions."
        )
    again = _execute(plan, [plan.trials[key] for key in stored], bench)
    table = compare((stored[record.key], record) for record in again)
    print(table.to_string(index=False))
    _raise_failures(plan)
    if not table.agrees.all():
        raise BundleBenchError(
            f"{(~table.agrees).sum()} scores differ from their records beyond the tolerance."
        )
    return table
