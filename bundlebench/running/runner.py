"""`run`: plan an experiment, run what is missing, and write its records and boards."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.reporting.boards import summary, write_boards
from bundlebench.reporting.formats import render
from bundlebench.reporting.records import Record, folder_name, read_record, read_records, write_record
from bundlebench.reporting.results import results_frame
from bundlebench.running.config import COMPUTE, overridden, read_config
from bundlebench.running.executors import Compute
from bundlebench.running.experiment import Experiment
from bundlebench.running.plan import Plan, make_plan
from bundlebench.running.preview import preview, total
from bundlebench.running.progress import Bars, announce, console, report_failure
from bundlebench.running.trial import Failure, Trial
from bundlebench.running.verify import compare


def run(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    scenario: Any = (),
    *,
    config: str | Path | None = None,
    all: bool | None = None,
    task: str | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    baselines: bool | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    exclude: Any = None,
    device: str | None = None,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
) -> pd.DataFrame:
    """Run the trials that have no record yet, print their table, and return the results of them all.

    Each selector takes a name, a class, or a list of them. `options` is keyed by plugin, then by option.
    An argument that is left out comes from the TOML file `config`, or else has the command line's default.
    With `dry_run`, nothing is trained or written, and the plan is returned.
    With `verify`, finished trials are trained again, and the comparison with their records is returned.
    If a trial fails, the others finish and are recorded before `BundleBenchError` is raised.
    """
    given = {name: value for name, value in locals().items() if name not in ("config", "dry_run", "verify")}
    values = overridden(read_config(Path(config)) if config else {}, given)
    compute = Compute(**{name: values.pop(name) for name in COMPUTE if name in values})
    out, data_dir = Path(values.pop("out", "leaderboards")), values.pop("data_dir", None)
    experiment = Experiment.checked(**values | ({"baselines": False} if verify else {}))
    plan = make_plan(experiment, Path(data_dir) if data_dir else None)
    if dry_run:
        return preview_plan(plan, out, verify)
    return verify_plan(plan, compute, out) if verify else run_plan(plan, compute, out)


def _stored(plan: Plan, out: Path) -> dict[str, Record]:
    paths = {key: plan.path(trial, out) for key, trial in plan.trials.items()}
    return {key: read_record(path) for key, path in paths.items() if path.exists()}


def _execute(plan: Plan, trials: Sequence[Trial], compute: Compute) -> Iterator[Record]:
    """Run the trials. Failures are reported as they come, and join the plan's."""
    announce(plan, trials)
    for subject, failure in plan.failures:
        report_failure(subject, failure)
    jobs = plan.jobs(trials)
    bars = Bars(len(jobs), sum(map(plan.work, jobs)))
    with bars, closing(compute.run(plan, jobs, bars.epoch)) as finished:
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


def finish_plan(plan: Plan, compute: Compute, out: Path) -> list[Record]:
    """Run and record what is missing, and give the plan's records. Failures are left in `plan.failures`."""
    records = _stored(plan, out)
    pending = [trial for key, trial in plan.trials.items() if key not in records]
    if pending:
        out.mkdir(parents=True, exist_ok=True)  # or a mistake in `out` would show only after the first fit
    for record in _execute(plan, pending, compute):
        write_record(out, record)
        records[record.key] = record
    return [records[key] for key in plan.trials if key in records]


def run_plan(plan: Plan, compute: Compute, out: Path) -> pd.DataFrame:
    if records := finish_plan(plan, compute, out):
        boards = write_boards(out, sorted({record.dataset.name for record in records}))
        print(summary(records), *(f"Board: {path}" for path in boards), sep="\n")
    raise_failures(plan)
    return results_frame(records)


def preview_plan(plan: Plan, out: Path, verify: bool) -> pd.DataFrame:
    folders = {folder_name(setting.dataset.name) for setting in plan.settings.values()}
    records = [record for folder in sorted(folders) for record in read_records(out, folder)]
    recorded = plan.trials.keys() & {record.key for record in records}
    table = preview(plan, recorded if verify else plan.trials.keys() - recorded, records)
    print(render(table.assign(seconds=table.seconds.round().astype("Int64")), "plain"))
    console.print(total(table))
    return table


def verify_plan(plan: Plan, compute: Compute, out: Path) -> pd.DataFrame:
    stored = _stored(plan, out)
    if not stored:
        raise UsageError(
            f"{out} has no record of these trials on this data, with these options and revisions."
        )
    again = _execute(plan, [plan.trials[key] for key in stored], replace(compute, fresh=True))
    table = compare((stored[record.key], record) for record in again)
    print(table.to_string(index=False))
    raise_failures(plan)
    if not table.agrees.all():
        raise BundleBenchError(
            f"{(~table.agrees).sum()} scores differ from their records beyond the tolerance."
        )
    return table
