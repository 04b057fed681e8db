"""`run`: plan a request, run what is missing, and write its records and boards."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.boards.formats import render
from bundlebench.boards.writing import summary, write_boards
from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.records.frames import results_frame
from bundlebench.records.schema import Record
from bundlebench.records.store import write_record
from bundlebench.running.dry_run import preview, total
from bundlebench.running.executors.executor import execute
from bundlebench.running.finished import Finished
from bundlebench.running.plan import Plan, make_plan
from bundlebench.running.progress import Bars, announce, console, report_failure
from bundlebench.running.request import Request
from bundlebench.running.trial import Failure, Trial
from bundlebench.running.verify import compare


def run(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    scenario: Any = (),
    *,
    config: str | Path | None = None,
    dry_run: bool = False,
    verify: bool = False,
    **arguments: Any,
) -> pd.DataFrame:
    """Run the trials that have no record yet, print their table, and return the results of them all.

    Each selector takes a name, a class, or a list of them. The other arguments are the flags: `all`, `task`,
    `seeds`, `epochs`, `baselines`, `metric`, `options` (by plugin, then by option), `columns`, `encoding`,
    `time_format`, `exclude`, `device`, `threads`, `kernels`, `workers`, `scheduler`, `out` and `data_dir`.
    One that is left out comes from the TOML file `config`, or else has the command line's default.
    With `dry_run`, nothing is trained or written, and the plan is returned.
    With `verify`, finished trials are trained again, and the comparison with their records is returned.
    If a trial fails, the others finish and are recorded before `BundleBenchError` is raised.
    """
    request = Request.of(
        config, dataset=dataset, backbone=backbone, enhancer=enhancer, scenario=scenario, **arguments
    )
    plan = make_plan(request.but(baselines=False) if verify else request)
    if dry_run:
        table = preview(Finished(plan), verify)
        print(render(table.assign(seconds=table.seconds.round().astype("Int64")), "plain"))
        console.print(total(table))
        return table
    if verify:
        return _verify(plan)
    if records := list(finish_plan(plan).values()):
        boards = write_boards(request.out, sorted({record.dataset.name for record in records}))
        print(summary(records), *(f"Board: {path}" for path in boards), sep="\n")
    raise_failures(plan)
    return results_frame(records)


def _execute(plan: Plan, trials: Sequence[Trial], fresh: bool = False) -> Iterator[Record]:
    """Run the trials. Failures are reported as they come, and join the plan's."""
    announce(plan, trials)
    for subject, failure in plan.failures:
        report_failure(subject, failure)
    jobs = plan.jobs(trials)
    bars = Bars(len(jobs), sum(map(plan.work, jobs)))
    environment = replace(plan.request.environment, fresh=fresh)
    with bars, closing(execute(plan, jobs, environment, bars.epoch)) as finished:
        for job, outcomes in finished:
            told = set()
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    plan.failures.append((plan.describe(plan.trials[outcome.key]), outcome))
                    if outcome.message not in told:
                        report_failure(*plan.failures[-1])
                    told.add(outcome.message)
                else:
                    yield outcome
            bars.fit_done(plan.describe(job[0]), plan.work(job))


def raise_failures(plan: Plan) -> None:
    if plan.failures:
        subject, failure = plan.failures[0]
        raise BundleBenchError(f"{len(plan.failures)} failed. The first was {subject}: {failure.message}")


def finish_plan(plan: Plan) -> dict[str, Record]:
    """Run and record what is missing, and give the records by trial. Failures are left in `plan.failures`."""
    finished, out = Finished(plan), plan.request.out
    if pending := [trial for key, trial in plan.trials.items() if key not in finished.records]:
        out.mkdir(parents=True, exist_ok=True)  # or a mistake in `out` would show only after the first fit
    for record in _execute(plan, pending):
        write_record(out, record)
        finished.add(record)
    finished.restore()
    return {key: finished.records[key] for key in plan.trials if key in finished.records}


def _verify(plan: Plan) -> pd.DataFrame:
    if not (stored := Finished(plan).records):
        trials = "these trials on this data, with these options and revisions"
        raise UsageError(f"{plan.request.out} has no record of {trials}.")
    again = _execute(plan, [plan.trials[key] for key in stored], fresh=True)
    table = compare((stored[record.key], record) for record in again)
    print(table.to_string(index=False))
    raise_failures(plan)
    if differing := (~table.agrees).sum():
        raise BundleBenchError(f"{differing} scores differ from their records beyond the tolerance.")
    return table
