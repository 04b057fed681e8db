"""Records as tidy frames."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bundlebench.errors import UsageError, unknown
from bundlebench.records.comparisons import enhancer_gains, pooled_gains
from bundlebench.records.paths import origin
from bundlebench.records.schema import Record
from bundlebench.records.store import read_records
from bundlebench.records.tables import Row, Table, tables

type Filter = str | Sequence[str] | None
TRIAL = ["dataset", "task", "scenario", "condition", "backbone", "enhancer"]
SCORES = ["seed", "metric", "value", "queries"]
COSTS = ["epochs", "epoch_seconds", "train_seconds", "evaluate_seconds", "peak_mib"]
GAINS = ["against", "metric", "base", "gain", "low", "high", "p", "verdict", "seeds", "queries"]


def _trial(record: Record, condition: str) -> tuple[str, ...]:
    names = record.dataset.name, record.task, record.scenario.name, condition
    return *names, record.backbone.name, record.enhancer


def _variant(table: Table, row: Row) -> str:
    return "; ".join(table.labels + row.labels)


def _scores(record: Record, variant: str, marks: str) -> Iterator[tuple[Any, ...]]:
    costs = [getattr(record.costs, name) for name in COSTS]
    for result in record.results:
        trial = _trial(record, result.condition)
        for metric, value in (result.metrics or dict.fromkeys(record.layout.metrics)).items():
            queries = result.partial.get(metric, result.queries)
            notes = variant, result.empty or "", record.key, marks
            yield *trial, record.seed, metric, value, queries, *costs, *notes


def results_frame(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each trial, condition and metric. Average only rows whose `variant` is the same."""
    rows = [
        line
        for table in tables(records)
        for row in table.rows
        for record in row.records.values()
        for line in _scores(record, _variant(table, row), "; ".join(table.marks + row.record.marks))
    ]
    frame = pd.DataFrame(rows, columns=[*TRIAL, *SCORES, *COSTS, "variant", "note", "record", "marks"])
    return frame.astype({"value": float, "epoch_seconds": float})


def gains_frame(records: Iterable[Record], pooled: bool = False) -> pd.DataFrame:
    """A row for each enhanced method, reference, condition and metric. Pooled, the backbone is `all`."""
    rows = []
    for table in tables(records):
        for metric in dict.fromkeys(name for row in table.rows for name in row.record.results[0].bucket_sums):
            for each in (pooled_gains if pooled else enhancer_gains)(table, metric):
                gain, margin = each.gain, float("nan") if each.gain.margin is None else each.gain.margin
                *where, backbone, enhancer = _trial(each.row.record, each.condition)
                subject = (
                    *where,
                    "all" if pooled else backbone,
                    enhancer,
                    each.against.record.enhancer,
                    metric,
                )
                interval = each.base, gain.mean, gain.mean - margin, gain.mean + margin
                variant = "; ".join(table.labels) if pooled else _variant(table, each.row)
                if pooled or each.condition in table.conditions:
                    sample = gain.seeds, table.queries(each.condition)
                    rows.append((*subject, *interval, gain.p, gain.verdict, *sample, variant))
    return pd.DataFrame(rows, columns=[*TRIAL, *GAINS, "variant"]).astype({"p": float})


def curves_frame(records: Iterable[Record]) -> pd.DataFrame:
    """A row for each trial, epoch and metric: the mean `loss`, and the scores where it was validated."""
    rows = []
    for table, row in ((t, r) for t in tables(records) for r in t.rows):
        for record in row.records.values():
            curves, trial = record.curves, (*_trial(record, "validation"), record.seed)
            points = [(epoch, "loss", loss) for epoch, loss in enumerate(curves.losses, 1)]
            for metric, scores in curves.scores.items():
                points += [
                    (epoch, metric, score) for epoch, score in zip(curves.validated, scores, strict=True)
                ]
            rows += [(*trial, *point, _variant(table, row)) for point in sorted(points)]
    columns = [*TRIAL, "seed", "epoch", "metric", "value", "variant"]
    return pd.DataFrame(rows, columns=columns).drop(columns="condition")


def dataset_name(given: str, records: Iterable[Record], out: Path) -> str:
    """The name of a board, which may be given as the folder of its data."""
    named = {record.dataset.origin: record.dataset.name for record in records}
    return named.get(origin(Path(given), out), Path(given).name) if "/" in given else given


def results(
    out: Path | str = "leaderboards",
    *,
    gains: bool = False,
    pooled: bool = False,
    curves: bool = False,
    **filters: Filter,
) -> pd.DataFrame:
    """The scores stored in `out`; or the enhancers' `gains`, perhaps `pooled`; or the training `curves`.

    `dataset`, `task`, `scenario`, `condition`, `backbone`, `enhancer` and `metric` each keep the given names.
    """
    if curves and (gains or pooled):
        raise UsageError("Choose either --curves or --gains.")
    records = read_records(Path(out))
    frame = (
        gains_frame(records, pooled)
        if gains or pooled
        else (curves_frame if curves else results_frame)(records)
    )
    keep, known = pd.Series(True, frame.index), [name for name in (*TRIAL, "metric") if name in frame]
    for column, choice in filters.items():
        if column not in known and (choice or column not in TRIAL):
            raise unknown("filter", column, known)
        if not choice:
            continue
        names = [choice] if isinstance(choice, str) else list(choice)
        names = [dataset_name(name, records, Path(out)) for name in names] if column == "dataset" else names
        stored = set(frame[column].unique())
        for name in names:
            if name not in stored:
                raise unknown(f"{column} in the {'curves' if curves else 'records'} of {out}:", name, stored)
        keep &= frame[column].isin(names)
    return frame[keep].reset_index(drop=True)
