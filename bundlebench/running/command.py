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
from bundlebench.records.identity import overrides
from bundlebench.records.schema import Record
from bundlebench.records.store import write_record
from bundlebench.running.dry_run import preview, total
from bundlebench.running.executors.executor import execute
from bundlebench.running.finished import Finished
from bundlebench.running.job import Failure, PerQuery, SharedFit
from bundlebench.running.plan import Plan, make_plan
from bundlebench.running.progress import Bars, announce, console, report_failure
from bundlebench.running.request import Request
from bundlebench.running.trial import Trial
from bundlebench.running.verify import compare
from bundlebench.storage import atomic, is_writable


def run(
    dataset: Any = (),
    backbone: Any = (),
    enhancer: Any = (),
    scenario: Any = (),
    *,
    config: str | Path | None = None,
    dry_run: bool = False,
    verify: bool = False,
    per_query: str | Path | None = None,
    **arguments: Any,
) -> pd.DataFrame:
    """Run the trials that have no record yet, print their table, and return the results of them all.

    Each selector takes a name, a class, or a list of them. The other arguments are the flags: `all`, `task`,
    `seeds`, `epochs`, `baselines`, `metric`, `k`, `select_by`, `options` (by plugin, then by option),
    `columns`, `encoding`, `time_format`, `exclude`, `device`, `threads`, `kernels`, `workers`, `scheduler`,
    `debug`, `out` and `data_dir`.
    One that is left out comes from the TOML file `config`, or else has the command line's default.
    With `dry_run`, nothing is trained or written, and the plan is returned.
    With `verify`, finished trials are trained again, and the comparison with their records is returned.
    With `per_query`, every trial is tested again, and each query's values go to that CSV or Parquet file.
    If a trial fails, the others finish and are recorded before `BundleBenchError` is raised.
    """
    request = Request.of(
        config, dataset=dataset, backbone=backbone, enhancer=enhancer, scenario=scenario, **arguments
    )
    if per_query and (Path(per_query).is_dir() or not is_writable(Path(per_query).parent)):
        raise UsageError(f"{per_query} cannot be written. Name another file for --per-query.")
    plan = make_plan(request.but(baselines=False) if verify else request)
    if dry_run:
        table = preview(Finished(plan, verify), verify)
        print(render(table.assign(seconds=table.seconds.round().astype("Int64")), "plain"))
        console.print(total(table))
        return table
    if verify:
        return _verify(plan)
    finished = finish_plan(plan, Path(per_query) if per_query else None)
    if records := list(finished.records.values()):
        boards = write_boards(request.out, sorted({record.dataset.name for record in records}))
        table = summary({record.key: record for record in finished.references + records}.values(), request.k)
        print(table, *(f"Board: {path}" for path in boards), sep="\n")
    raise_failures(plan)
    return results_frame(records)


def _execute(
    plan: Plan, trials: Sequence[Trial], fresh: bool = False, per_query: bool = False
) -> Iterator[Record | PerQuery]:
    """Run the trials. Failures are reported as they come, and join the plan's."""
    announce(plan, trials)
    for subject, failure in plan.failures:
        report_failure(subject, failure, plan.request.debug)
    jobs: dict[Any, list[Trial]] = {SharedFit(shared, per_query): shared for shared in plan.jobs(trials)}
    bars = Bars(len(jobs), sum(map(plan.work, jobs.values())))
    environment = replace(plan.request.environment, fresh=fresh, on_epoch=bars.epoch)
    with bars, closing(execute(plan.request, plan.data, list(jobs), environment)) as finished:
        for job, outcomes in finished:
            told = set()
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    plan.failures.append((plan.describe(plan.trials[outcome.key]), outcome))
                    if outcome.message not in told:
                        report_failure(*plan.failures[-1], plan.request.debug)
                    told.add(outcome.message)
                else:
                    yield outcome
            bars.fit_done(plan.describe(jobs[job][0]), plan.work(jobs[job]))


def raise_failures(plan: Plan) -> None:
    if plan.failures:
        subject, failure = plan.failures[0]
        raise BundleBenchError(f"{len(plan.failures)} failed. The first was {subject}: {failure.message}")


def finish_plan(plan: Plan, per_query: Path | None = None) -> Finished:
    """Run and record what is missing. Failures are left in `plan.failures`."""
    finished, out, values = Finished(plan), plan.request.out, []
    if pending := [trial for key, trial in plan.trials.items() if per_query or key not in finished.records]:
        out.mkdir(parents=True, exist_ok=True)  # or a mistake in `out` would show only after the first fit
    finished.copy_references()
    for outcome in _execute(plan, pending, per_query=bool(per_query)):
        if isinstance(outcome, PerQuery):
            values.append(_named(plan, outcome))
        elif outcome.key not in finished.records:
            write_record(out, outcome)
            finished.add(outcome)
    finished.refresh()
    if per_query and values:
        with atomic(per_query) as path:
            if per_query.suffix == ".parquet":
                pd.concat(values).to_parquet(path, index=False)
            else:
                path.write_text(render(pd.concat(values), "csv") + "\n", "utf-8", newline="\n")
    return finished


def _named(plan: Plan, found: PerQuery) -> pd.DataFrame:
    """The values, with their trial's names and the queries' original ids."""
    trial, values = plan.trials[found.key], found.values.reset_index()
    data, method = plan.data[trial.data_key], trial.method
    columns = {
        "dataset": data.dataset.name,
        "task": data.task,
        "scenario": data.scenario.name,
        "condition": values.pop("condition"),
        "backbone": method.backbone.name,
        "enhancer": "+".join(each.name for each in method.enhancers) or "none",
        "variant": "; ".join(overrides(*(each.part for each in (data.scenario, *method.plugins)))),
        "seed": method.seed,
        "query": plan.query_names[data.dataset.name, data.task][values.pop("query").astype(int)],
    }
    return pd.DataFrame(columns).join(values)


def _verify(plan: Plan) -> pd.DataFrame:
    if not (stored := Finished(plan, verify=True).records):
        trials = "these trials on this data, with these options and revisions"
        raise UsageError(f"{plan.request.out} has no record of {trials}.")
    again = _execute(plan, [plan.trials[key] for key in stored], fresh=True)
    table = compare((stored[record.key], record) for record in again if isinstance(record, Record))
    print(table.to_string(index=False))
    raise_failures(plan)
    if differing := (~table.agrees).sum():
        raise BundleBenchError(f"{differing} scores differ from their records beyond the tolerance.")
    return table
