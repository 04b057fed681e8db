"""Records as tidy frames."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from bundlebench.errors import unknown
from bundlebench.records.comparisons import enhancer_gains
from bundlebench.records.paths import origin
from bundlebench.records.schema import PAIRED_METRICS, Record, at
from bundlebench.records.store import read_records
from bundlebench.records.tables import RANKED_BY, Row, Table, tables

Filter: TypeAlias = str | Sequence[str] | None
TRIAL = ["dataset", "task", "scenario", "condition", "backbone", "enhancer"]
SCORES = ["seed", "metric", "value", "queries"]
COSTS = ["epochs", "epoch_seconds", "train_seconds", "evaluate_seconds", "peak_mib"]
GAINS = ["against", "metric", "base", "gain", "low", "high", "p", "verdict", "seeds", "queries"]


def _trial(record: Record, condition: str) -> tuple[str, ...]:
    names = record.dataset.name, record.task, record.scenario.name, condition
    return *names, record.backbone.name, record.enhancer


def _variant(table: Table, row: Row) -> str:
    return "; ".join(table.labels + row.labels)


def _scores(record: Record, variant: str) -> Iterator[tuple[Any, ...]]:
    costs = [getattr(record.costs, name) for name in COSTS]
    for result in record.results:
        trial = _trial(record, result.condition)
        for metric, value in (result.metrics or dict.fromkeys(PAIRED_METRICS)).items():
            queries = result.partial.get(metric, result.queries)
            yield *trial, record.seed, metric, value, queries, *costs, variant, result.empty or "", record.key


def results_frame(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each trial, condition and metric. Average only rows whose `variant` is the same."""
    rows = [
        line
        for table in tables(records)
        for row in table.rows
        for record in row.records.values()
        for line in _scores(record, _variant(table, row))
    ]
    frame = pd.DataFrame(rows, columns=[*TRIAL, *SCORES, *COSTS, "variant", "note", "record"])
    return frame.astype({"value": float, "epoch_seconds": float})


def gains_frame(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each enhanced method, reference, condition and paired metric."""
    rows = []
    for table in tables(records):
        for metric in PAIRED_METRICS:
            for each in enhancer_gains(table, metric):
                gain, margin = each.gain, float("nan") if each.gain.margin is None else each.gain.margin
                subject = *_trial(each.row.record, each.condition), each.against.record.enhancer, metric
                interval = each.base, gain.mean, gain.mean - margin, gain.mean + margin
                sample = gain.seeds, table.conditions[each.condition].queries
                rows.append((*subject, *interval, gain.p, gain.verdict, *sample, _variant(table, each.row)))
    return pd.DataFrame(rows, columns=[*TRIAL, *GAINS, "variant"]).astype({"p": float})


def results(out: Path | str = "leaderboards", *, gains: bool = False, **filters: Filter) -> pd.DataFrame:
    """The scores stored in `out`, or with `gains` the enhancers' paired gains.

    `dataset`, `task`, `scenario`, `condition`, `backbone`, `enhancer` and `metric` each keep the given names.
    """
    records = read_records(Path(out))
    frame = gains_frame(records) if gains else results_frame(records)
    keep = pd.Series(True, frame.index)
    for column, choice in filters.items():
        if column not in (*TRIAL, "metric"):
            raise unknown("filter", column, (*TRIAL, "metric"))
        if not choice:
            continue
        names = [choice] if isinstance(choice, str) else list(choice)
        if column == "dataset":
            named = {record.dataset.origin: record.dataset.name for record in records}
            names = [named.get(origin(Path(n), Path(out)), Path(n).name) if "/" in n else n for n in names]
        stored = set(frame[column].unique())
        for name in names:
            if name not in stored:
                raise unknown(f"{column} in the records of {out}:", name, stored)
        keep &= frame[column].isin(names)
    return frame[keep].reset_index(drop=True)


def summary_frame(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each method at its scenario's headline condition."""
    rows = []
    for table in tables(records):
        record, condition = table.record, table.headline.condition
        gains = {
            each.row: f"{each.gain} {each.gain.verdict or ''}".strip()
            for each in enhancer_gains(table)
            if each.condition == condition and not each.against.record.enhancers
        }
        scenario = record.scenario.name + at(condition)
        for row in table.rows:
            scores = [str(row.score(metric) or "") for metric in PAIRED_METRICS]
            note = "; ".join(filter(None, [_variant(table, row), table.headline.empty]))
            where = record.dataset.name, record.task, scenario
            rows.append((*where, row.name, *scores, len(row.records), gains.get(row, ""), note))
    columns = [*TRIAL[:3], "method", *PAIRED_METRICS, "seeds", f"gain in {RANKED_BY}", "note"]
    return pd.DataFrame(rows, columns=columns)
