"""`--dry-run`: what a run would do, and how long that may take."""

from datetime import timedelta
from statistics import median

import pandas as pd

from bundlebench.fitting.cache import CachedFit
from bundlebench.records.schema import Record
from bundlebench.records.tables import grouped
from bundlebench.running.finished import Finished
from bundlebench.running.plan import Plan
from bundlebench.running.trial import Trial

COLUMNS = ["status", "dataset", "task", "scenario", "method", "seed", "seconds", "why"]


def _why(trial: Trial, finished: Finished) -> str:
    if trial.key in finished.records:
        return "to verify its record"
    if not (differences := [finished.differences(trial, record) for record in finished.namesakes(trial)]):
        return "no record"
    fewest = min(differences, key=len)
    return f"the nearest record has {', '.join(fewest) or 'other metrics'}"


def _train_seconds(trial: Trial, record: Record) -> float:
    """The record's training time, scaled to this trial's most epochs."""

    def most(options: dict[str, object], cap: int | None) -> float | None:
        return min((n for n in (options.get("epochs"), cap) if isinstance(n, int)), default=None)

    then = most(record.backbone.options, record.epoch_cap)
    now = most(trial.method.backbone.options.model_dump(), trial.method.epoch_cap)
    return record.costs.train_seconds * (now / then if now and then and record.costs.epochs else 1)


def _seconds(trial: Trial, related: list[Record], fitted: bool) -> float:
    """For one fold, by the records of the same backbone: with the same enhancers, if there are any."""
    names = [enhancer.name for enhancer in trial.method.enhancers]
    alike = [record for record in related if [part.name for part in record.enhancers] == names] or related
    costs = [each.costs.evaluate_seconds + (0 if fitted else _train_seconds(trial, each)) for each in alike]
    return median(costs) if costs else float("nan")


def _cached(trial: Trial, plan: Plan) -> bool:
    keys = (trial.method.training.fit_key(fold.view, fold.valid) for fold in plan.data[trial.data_key].folds)
    return all(CachedFit(key, plan.request.environment.kernels).path.exists() for key in keys)


def preview(finished: Finished, verify: bool) -> pd.DataFrame:
    """A row for each trial and each skip. A fit counts once, and not at all if it is cached."""
    plan, rows = finished.plan, list[list[object]]()
    by_backbone = grouped(finished.stored, lambda each: (each.dataset.name, each.task, each.backbone.name))
    status, why = ("skipped", "no record to verify") if verify else ("finished", "")
    for job in plan.jobs(plan.trials.values()):
        fitted = False
        for trial in job:
            data, method = plan.data[trial.data_key], trial.method
            subject = data.dataset.name, data.task, data.scenario.label, method.label, method.seed
            if (trial.key in finished.records) != verify:
                rows.append([status, *subject, None, why])
                continue
            fitted = fitted or (not verify and _cached(trial, plan))
            seconds = _seconds(trial, by_backbone.get((*subject[:2], method.backbone.name), []), fitted)
            rows.append(["to run", *subject, len(data.folds) * seconds, _why(trial, finished)])
            fitted = True
    rows += [["skipped", s.dataset, s.task, "", s.subject, None, None, s.reason] for s in plan.skips]
    rows += [["failed", "", "", "", what, None, None, failure.message] for what, failure in plan.failures]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seed": "Int64", "seconds": float})


def total(table: pd.DataFrame) -> str:
    counts = ", ".join(f"{(table.status == each).sum()} {each}" for each in ("to run", "finished", "skipped"))
    seconds = table.seconds[table.status == "to run"]
    if seconds.isna().all():
        return f"{counts}. No record gives an estimate of the time." if len(seconds) else f"{counts}."
    unknown = f", and {seconds.isna().sum()} trials with no estimate" if seconds.isna().any() else ""
    return f"{counts}. About {timedelta(seconds=round(seconds.sum()))} (h:mm:ss) on one worker{unknown}."
