"""Writes what a backbone would be handed, for methods in other frameworks. No test label is among it."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bundlebench import registry
from bundlebench.boards.formats import render
from bundlebench.errors import UsageError
from bundlebench.interfaces import Array, Data, Holdout, Matrix, Task, View, row_counts
from bundlebench.records.store import folder_name
from bundlebench.running.request import Request
from bundlebench.running.scenario_data import Fold, ScenarioData

ROLES: dict[Task, tuple[str, str]] = {
    "recommendation": ("user", "bundle"),
    "construction": ("bundle", "item"),
}
"""What a query is, and what a candidate is."""
type Files = dict[str, pd.DataFrame | Array]


def ids_of(data: Data, role: str) -> Array:
    return {"user": data.users, "bundle": data.bundles, "item": data.items}[role]


def load_tests(request: Request) -> tuple[Data, dict[Task, ScenarioData]]:
    """The scenario on the named task, or else on each task that it and the data support."""
    if len(request.scenario) > 1:
        raise UsageError("Name one scenario.")
    plugin = registry.find("scenario", next(iter(request.scenario), registry.default("scenario")))
    data, tests, reasons = request.load(request.dataset[0]), {}, ""
    for task in (task for task in data.splits if request.task in (None, task)):
        scenario = request.configured(plugin, data, view := data.splits[task][0].train)
        if reason := scenario.skip_reason(view):
            reasons += f" For {task}, {reason}."
        else:
            tests[task] = ScenarioData.of(data, task, scenario, request.out)
    if not tests:
        raise UsageError(
            f"{plugin.name} does not fit {request.task or 'either task'} on {data.name}. The scenario is for "
            f"{' and '.join(plugin.tasks)}, and the data for {' and '.join(data.splits)}.{reasons}"
        )
    return data, tests


def _pairs(matrix: Matrix, names: Mapping[str, Array]) -> pd.DataFrame:
    return pd.DataFrame(
        {name: ids[at] for (name, ids), at in zip(names.items(), matrix.nonzero(), strict=True)}
    )


def _view_files(data: Data, view: View) -> Files:
    ids = {role: ids_of(data, role) for role in ("user", "bundle", "item")}
    if view.task == "construction":
        # The view holds the training bundles alone, and not their ids.
        ids["bundle"] = np.array([f"train-{row}" for row in range(view.bundles)], object)
    files: Files = {
        f"{relation}.csv": _pairs(matrix, {role: ids[role] for role in relation.split("_")})
        for relation, matrix in view.relations.items()
    }
    content = {"item": data.items, "text": view.texts, "category": view.categories}
    files["items.csv"] = pd.DataFrame(
        {name: values for name, values in content.items() if values is not None}
    )
    return files | {f"{folder_name(name)}.npy": rows for name, rows in view.features.items()}


def _fold_files(data: Data, fold: Fold) -> Iterator[tuple[Path, Files]]:
    query_ids, candidates = (ids_of(data, role) for role in ROLES[fold.view.task])

    def questions(holdout: Holdout, **matrices: Matrix) -> Files:
        names = {"query": query_ids[holdout.queries.ids], "candidate": candidates}
        pairs = {f"{name}.csv": _pairs(matrix, names) for name, matrix in matrices.items()}
        if (limit := holdout.candidates) is not None:
            shared = pd.DataFrame({"candidate": candidates[limit.indices]})
            pairs["candidates.csv"] = shared if limit.shape[0] == 1 else _pairs(limit, names)
        return {"queries.csv": pd.DataFrame({"query": names["query"]}), **pairs}

    training = _view_files(data, fold.view)
    yield Path(), {"candidates.csv": pd.DataFrame({"candidate": candidates})}
    yield Path("train"), training
    yield Path("valid"), questions(fold.valid, known=fold.valid.queries.known, targets=fold.valid.targets)
    for test in fold.conditions:
        holdout = test.holdout.answerable
        files = questions(holdout, known=holdout.queries.known)
        if test.asks == "sized set":
            files["queries.csv"]["size"] = row_counts(holdout.targets)
        if test.view.fingerprint != fold.view.fingerprint:
            seen = _view_files(data, test.view).items()
            files |= {name: now for name, now in seen if not np.array_equal(now, training.get(name, ()))}
        if len(fold.conditions) == 1:
            yield Path("test"), files
        else:
            files["queries.csv"]["condition"] = test.name
            harmless = re.fullmatch(r"\w+=[\w.-]+", test.name)
            yield Path("test", test.name if harmless else folder_name(test.name)), files


def export(dataset: Any, to: Path | str, **arguments: Any) -> list[Path]:
    """Write the training data and the queries into a new folder. Returns a folder for each task and fold.

    It takes `task`, `scenario`, `data_dir`, and the arguments of `run` that say how tables are read.
    """
    to = Path(to)
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise UsageError(f"{to} is not empty. Name a new folder with --to.")
    request = Request.of_one_method(None, ("workers", "scheduler"), dataset=dataset, **arguments)
    data, scenarios_data = load_tests(request)
    folds = {
        Path(each, f"fold-{number}" if len(scenario_data.folds) > 1 else ""): fold
        for each, scenario_data in scenarios_data.items()
        for number, fold in enumerate(scenario_data.folds, 1)
    }
    to.mkdir(parents=True, exist_ok=True)
    # A task's folder appears whole, or not at all.
    with tempfile.TemporaryDirectory(dir=to, prefix=".") as scratch:
        for home, fold in folds.items():
            for folder, files in _fold_files(data, fold):
                (place := Path(scratch, home, folder)).mkdir(parents=True)
                for name, content in files.items():
                    if isinstance(content, pd.DataFrame):
                        (place / name).write_text(render(content, "csv") + "\n", "utf-8", newline="\n")
                    else:
                        np.save(place / name, content)
        for each in scenarios_data:
            Path(scratch, each).rename(to / each)
    return [to / home for home in folds]
