"""Scores rankings that were made elsewhere, with the evaluator of every other method."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array

from bundlebench import data as datasets
from bundlebench import registry
from bundlebench.data.read.headers import Schema
from bundlebench.data.read.tables import Source, Table, open_table
from bundlebench.errors import DataError, UsageError
from bundlebench.evaluation import measure
from bundlebench.interfaces import Backbone, Data, Matrix, Options, Scorer, Task, row_counts
from bundlebench.reporting.boards import summary, write_boards
from bundlebench.reporting.records import Record, write_record
from bundlebench.reporting.results import results_frame
from bundlebench.running.choice import Choice
from bundlebench.running.exporting import ROLES, ids_of, settings_of
from bundlebench.running.fitting import Facts
from bundlebench.running.identity import revision
from bundlebench.running.machine import environment
from bundlebench.running.model import Recipe
from bundlebench.running.setting import Setting
from bundlebench.running.trial import Tally, Trial, make_record
from bundlebench.storage import digest

REQUIRED, OPTIONAL = ("query", "candidate", "score"), ("condition",)


def _scores(table: Table) -> pd.Series:
    texts = table.frame["score"].astype("str")
    # A comma is a decimal mark if no score has a point and it cannot be a mark of thousands.
    commas = texts[texts.str.contains(",")]
    if not commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all() and not texts.str.contains(r"\.").any():
        texts = texts.str.replace(",", ".")
    scores = pd.to_numeric(texts, errors="coerce").astype(float)
    table.refuse(~np.isfinite(scores), "score", "the score {} is not a finite number")
    return scores


def _recognise(table: Table, data: Data, tasks: list[Task]) -> tuple[Task, pd.DataFrame]:
    """The one task whose ids the table holds, and its queries and candidates as internal ids."""

    def numbered(column: str, role: str) -> pd.Series:
        places, distinct = table.frame[column].factorize()
        return pd.Series(
            pd.Index(ids_of(data, role)).get_indexer(distinct)[places], table.frame.index, name=column
        )

    readings = {task: pd.concat(map(numbered, REQUIRED, ROLES[task]), axis=1) for task in tasks}
    misfits = {task: int((rows < 0).sum(axis=None)) for task, rows in readings.items()}
    if list(misfits.values()).count(0) > 1:
        raise UsageError(f"The ids in {table.source} suit both tasks. Choose one with --task.")
    task = min(misfits, key=misfits.__getitem__)
    for (column, ids), role in zip(readings[task].items(), ROLES[task], strict=True):
        table.refuse(ids < 0, column, f"the {column} {{}} is no {role} of this dataset, as {task} needs")
    return task, readings[task]


def _conditions(table: Table, names: list[str]) -> pd.Series | str:
    if "condition" in table.frame:
        given = table.frame["condition"].astype("str")
        table.refuse(~given.isin(names), "condition", f"the condition {{}} is not one of {', '.join(names)}")
        return given
    if len(names) > 1:
        raise DataError(f"{table.source} needs a column 'condition' that holds one of {', '.join(names)}.")
    return names[0]


def _ranks(rows: pd.DataFrame, shape: tuple[int, int]) -> Matrix:
    """The scores' ranks from 1, so that a candidate that is not listed is below them all, at 0."""
    return csr_array((rows["score"].rank(method="dense"), (rows["query"], rows["candidate"])), shape=shape)


def _scorer(ranks: Matrix) -> Scorer:
    return lambda queries: ranks[queries.ids].toarray()


def _record(name: str, seed: int, setting: Setting, ranks: Mapping[str, Matrix]) -> Record:
    kinds = {m: revision(m) for m in registry.plugins("metric").values() if setting.task in m.tasks}
    metrics, tally, started = [metric() for metric in kinds], Tally(), time.perf_counter()
    for fold in setting.folds:
        for test in fold.conditions:
            tally.add(test, measure(_scorer(ranks[test.name]), test.holdout, test.view, metrics, floor=0))
    tally.seconds = time.perf_counter() - started
    plugin = type("Submission", (Backbone,), {"name": name, "__doc__": "Rankings from a file."})
    trial = Trial(setting.key, Recipe(Choice(plugin, Options(), "submitted"), seed=seed), kinds)
    untrained = Facts({}, {}, 0, None, 0, 0, environment(torch.device("cpu")))
    record = make_record(trial, setting, tally, [untrained] * len(setting.folds), 0)
    content = [[matrix.indptr, matrix.indices, matrix.data] for matrix in ranks.values()]
    return record.model_copy(update={"submitted": True, "key": digest(trial.key, content)})


def score(
    rankings: Source,
    dataset: Any,
    name: str,
    *,
    task: str | None = None,
    scenario: Any = "standard",
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    out: Path | str = "leaderboards",
    data_dir: Path | str | None = None,
    **reading: Unpack[datasets.ReadArguments],
) -> pd.DataFrame:
    """Evaluate a table of `query, candidate, score`, put it on the board, and return its results.

    Only the candidates that it lists are ranked, so a query that it lacks scores 0.
    """
    if not name.strip() or name in registry.plugins("backbone"):
        raise UsageError(f"A submission needs a name of its own, and '{name}' is blank or a backbone's.")
    own = {role: header for role, header in (columns or {}).items() if role in REQUIRED + OPTIONAL}
    others = {role: header for role, header in (columns or {}).items() if role not in own}
    table = open_table(rankings, Schema(REQUIRED, OPTIONAL), own, reading.get("encoding"))
    if table.frame.empty:
        raise DataError(f"{table.source} has a header and no rows.")
    scores = _scores(table)
    data = datasets.load(dataset, Path(data_dir) if data_dir else None, others, **reading)
    settings = settings_of(data, task, scenario)
    task, rows = _recognise(table, data, list(settings))
    tests = [test for fold in settings[task].folds for test in fold.conditions]
    names = list(dict.fromkeys(test.name for test in tests))
    rows = rows.assign(condition=_conditions(table, names), score=scores).drop_duplicates()
    repeated = rows.duplicated(["condition", "query", "candidate"])
    table.refuse(repeated, "candidate", "the query has another score for the candidate {} on an earlier line")

    queries, candidates = (len(ids_of(data, role)) for role in ROLES[task])
    ranks = {each: _ranks(rows[rows["condition"] == each], (queries, candidates)) for each in names}
    listed = np.concatenate([row_counts(ranks[t.name])[t.holdout.answerable.queries.ids] for t in tests])
    if not listed.any():
        raise DataError(f"{table.source} ranks none of the test queries, which `data export` lists.")
    if not listed.all():
        print(
            f"{np.sum(listed == 0):,} of {len(listed):,} queries are missing, and score 0.", file=sys.stderr
        )
    record = _record(name, seed, settings[task], ranks)
    write_record(Path(out), record)
    print(summary([record]), *(f"Board: {path}" for path in write_boards(Path(out), [data.name])), sep="\n")
    return results_frame([record])
