"""`--dry-run`: what a run would do, and how long that may take."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta
from statistics import median

import pandas as pd

from bundlebench.reporting.records import Record
from bundlebench.running.plan import Plan
from bundlebench.running.setting import Setting
from bundlebench.running.trial import Trial

COLUMNS = ["status", "dataset", "task", "scenario", "method", "seed", "seconds", "why"]


def _differences(trial: Trial, setting: Setting, record: Record) -> list[str]:
    """What keeps a record of the same method and scenario from being this trial's."""
    recipe = trial.recipe
    found = ["other data"] if record.dataset.fingerprint != setting.dataset.fingerprint else []
    parts = record.scenario, record.backbone, *record.enhancers
    for choice, part in zip((setting.scenario, recipe.backbone, *recipe.enhancers), parts, strict=True):
        if choice.revision != part.revision:
            found.append(f"another revision of {choice.name}")
        elif choice.options.model_dump(mode="json") != part.options:
            found.append(f"other options of {choice.name}")
    found += ["another epoch cap"] if record.epoch_cap != recipe.epoch_cap else []
    return found + (["another seed"] if record.seed != recipe.seed else [])


def _why(trial: Trial, setting: Setting, alike: Sequence[Record]) -> str:
    differences = [_differences(trial, setting, r) for r in alike if r.scenario.name == setting.scenario.name]
    if not differences:
        return "no record"
    fewest = min(differences, key=len)
    return f"the nearest record has {', '.join(fewest) or 'other metrics or another protocol'}"


def _train_seconds(trial: Trial, record: Record) -> float:
    """The record's training time, scaled to this trial's most epochs."""

    def most(options: dict[str, object], cap: int | None) -> float | None:
        return min((n for n in (options.get("epochs"), cap) if isinstance(n, int)), default=None)

    then = most(record.backbone.options, record.epoch_cap)
    now = most(trial.recipe.backbone.options.model_dump(), trial.recipe.epoch_cap)
    return record.costs.train_seconds * (now / then if now and then and record.costs.epochs else 1)


def preview(plan: Plan, pending: Collection[str], records: Sequence[Record]) -> pd.DataFrame:
    """A row for each trial and each skip. Trials that share a fit count its time once."""
    by_backbone = defaultdict(list)
    for record in records:
        by_backbone[record.dataset.name, record.task, record.backbone.name].append(record)
    recorded = {record.key for record in records}
    rows: list[list[object]] = []
    for job in plan.jobs(plan.trials.values()):
        fitted = any(trial.key in recorded and trial.key not in pending for trial in job)
        for trial in job:
            setting, recipe = plan.settings[trial.setting], trial.recipe
            where = setting.dataset.name, setting.task
            subject = *where, setting.scenario.label, recipe.label, recipe.seed
            if trial.key not in pending:
                state = ("finished", "") if trial.key in recorded else ("skipped", "no record to verify")
                rows.append([state[0], *subject, None, state[1]])
                continue
            related = by_backbone[*where, recipe.backbone.name]
            alike = [
                r for r in related if [e.name for e in r.enhancers] == [e.name for e in recipe.enhancers]
            ]
            costs = [
                len(setting.folds) * (r.costs.evaluate_seconds + (0 if fitted else _train_seconds(trial, r)))
                for r in alike or related
            ]
            why = "to verify its record" if trial.key in recorded else _why(trial, setting, alike)
            rows.append(["to run", *subject, median(costs) if costs else None, why])
            fitted = True
    rows += [["skipped", s.dataset, s.task, "", s.subject, None, None, s.reason] for s in plan.skips]
    rows += [
        ["failed", "", "", "", subject, None, None, failure.message] for subject, failure in plan.failures
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seed": "Int64", "seconds": float})


def total(table: pd.DataFrame) -> str:
    counts = ", ".join(
        f"{(table.status == status).sum()} {status}" for status in ("to run", "finished", "skipped")
    )
    seconds = table.seconds[table.status == "to run"]
    if seconds.isna().all():
        return f"{counts}." + " No record gives an estimate of the time." * bool(len(seconds))
    unknown = f", and {seconds.isna().sum()} trials with no estimate" if seconds.isna().any() else ""
    return f"{counts}. About {timedelta(seconds=round(seconds.sum()))} (h:mm:ss) on one worker{unknown}."
