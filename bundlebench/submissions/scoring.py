"""Scores rankings that were made elsewhere, with the evaluator of every other method."""

import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bundlebench import registry
from bundlebench.boards.writing import summary, write_boards
from bundlebench.data.read.headers import Schema
from bundlebench.data.read.tables import Source, Table, open_table
from bundlebench.errors import DataError, UsageError
from bundlebench.evaluation import measure
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin
from bundlebench.fitting.metrics import select_metrics
from bundlebench.fitting.training import FitReport
from bundlebench.interfaces import Backbone, Composer, Data, Matrix, Options, Scorer, Task, row_counts
from bundlebench.records.frames import results_frame
from bundlebench.records.schema import Record
from bundlebench.records.store import write_record
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import ScenarioData
from bundlebench.running.trial import QueryScores, Trial, make_record
from bundlebench.storage import digest
from bundlebench.submissions.exporting import ROLES, ids_of, load_tests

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

    readings = {task: pd.concat(map(numbered, REQUIRED, ROLES[task], strict=False), axis=1) for task in tasks}
    strangers = {task: int((rows < 0).sum(axis=None)) for task, rows in readings.items()}
    if list(strangers.values()).count(0) > 1:
        raise UsageError(f"The ids in {table.source} suit both tasks. Choose one with --task.")
    task = min(strangers, key=strangers.__getitem__)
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


def _composer(ranks: Matrix) -> Composer:
    """A query's set is all that is listed for it, best first."""

    def listed(query: int) -> list[int]:
        row = ranks[[query]]
        return list(row.indices[np.argsort(-row.data, kind="stable")])

    return lambda queries, sizes: [listed(query) for query in queries.ids]


def _record(name: str, seed: int, scenario_data: ScenarioData, ranks: Mapping[str, Matrix]) -> Record:
    kinds = select_metrics(scenario_data.task, scenario_data.scenario.plugin.metrics)
    metrics, query_scores, started = [metric() for metric in kinds], QueryScores(), time.perf_counter()
    for fold in scenario_data.folds:
        for test in fold.conditions:
            own = ranks[test.name]
            query_scores.add(test, measure(_scorer(own), test, metrics, _composer(own), floor=0))
    query_scores.seconds = time.perf_counter() - started
    plugin = type("Submission", (Backbone,), {"name": name, "__doc__": "Rankings from a file."})
    method = ConfiguredMethod(ConfiguredPlugin(plugin, Options(), "submitted"), seed=seed)
    trial = Trial(scenario_data.key, method, kinds)
    untrained = FitReport(environment=FitEnvironment().describe())
    record = make_record(trial, scenario_data, query_scores, [untrained] * len(scenario_data.folds), 0)
    content = [[matrix.indptr, matrix.indices, matrix.data] for matrix in ranks.values()]
    return record.model_copy(update={"submitted": True, "key": digest(trial.key, content)})


def score(rankings: Source, dataset: Any, name: str, *, seed: int = 0, **arguments: Any) -> pd.DataFrame:
    """Evaluate a table of `query, candidate, score`, put it on the board, and return its results.

    Only the candidates that it lists are ranked, so a query that it lacks scores 0.
    It takes `out`, and the arguments of `export`.
    """
    if not name.strip() or name in registry.plugins("backbone"):
        raise UsageError(f"A submission needs a name of its own, and '{name}' is blank or a backbone's.")
    request = Request.of_one_method(None, ("workers", "scheduler"), dataset=dataset, **arguments)
    own = {role: header for role, header in request.columns.items() if role in REQUIRED + OPTIONAL}
    others = {role: header for role, header in request.columns.items() if role not in own}
    table = open_table(rankings, Schema(REQUIRED, OPTIONAL), own, request.encoding)
    if table.frame.empty:
        raise DataError(f"{table.source} has a header and no rows.")
    scores = _scores(table)
    data, scenarios_data = load_tests(request.but(columns=others))
    task, rows = _recognise(table, data, list(scenarios_data))
    tests = [test for fold in scenarios_data[task].folds for test in fold.conditions]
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
    record = _record(name, seed, scenarios_data[task], ranks)
    write_record(request.out, record)
    print(summary([record]), *(f"Board: {path}" for path in write_boards(request.out, [data.name])), sep="\n")
    return results_frame([record])
