"""What a dataset holds, and what in it could make a result misleading."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from scipy.sparse import vstack

from bundlebench.data.loading import DatasetRef, Loaded, prepare
from bundlebench.data.read.options import ReadArguments, ReadOptions
from bundlebench.data.read.schemas import SPLITS
from bundlebench.data.split.assign import copies
from bundlebench.interfaces import Array, Split, Task, by_popularity, column_counts, row_counts

TAIL = 0.3
"""The share of the items that is the long tail in the headline condition."""


def describe_dataset(
    dataset: DatasetRef,
    data_dir: Path | None = None,
    columns: Mapping[str, str] | None = None,
    **reading: Unpack[ReadArguments],
) -> dict[str, Any]:
    """A dataset's source, citation, licence, fingerprint, counts as given, and splits."""
    loaded = prepare(dataset, data_dir, ReadOptions(columns or {}, **reading))
    data, whole = loaded.data, loaded.numbered.whole

    def sizes(task: Task, split: Split) -> list[int]:
        if task == "recommendation":
            return [split.train.examples.nnz, split.valid.targets.nnz, split.test.targets.nnz]
        return [split.train.bundles, len(split.valid), len(split.test)]

    tasks = {}
    for task, prepared in loaded.prepared.items():
        by_side = np.transpose([sizes(task, split) for split in prepared.splits]).tolist()
        tasks[task] = {
            "split": prepared.rule,
            **dict(zip(SPLITS, by_side, strict=True)),
            "notes": list(prepared.notes),
        }
    return {
        "name": data.name,
        "source": loaded.plugin.source,
        "citation": loaded.plugin.paper,
        "licence": loaded.plugin.licence,
        "fingerprint": data.fingerprint,
        "synthetic": data.synthetic,
        "users": whole.users,
        "users_with_a_bundle": int(np.count_nonzero(row_counts(whole.user_bundle))),
        "bundles": whole.bundles,
        "items": whole.items,
        **{name: relation.nnz for name, relation in whole.relations.items()},
        "content": [name for name in ("texts", "categories") if getattr(whole, name)],
        "features": {name: rows.shape[1] for name, rows in whole.features.items()},
        "tasks": tasks,
        "unsupported": dict(loaded.unsupported),
    }


def _tied_tail(popularity: Array) -> float:
    """The share of the long tail that is exactly as popular as some item outside it."""
    ranked, size = popularity[by_popularity(popularity)], int(TAIL * len(popularity))
    return float(np.mean(ranked[:size] == ranked[size])) if size else 0.0


def _recommendation(split: Split) -> dict[str, int]:
    view, (rows, bundles) = split.train, split.test.targets.nonzero()
    copy = copies(view.bundle_item)
    known_rows, known = split.test.queries.known.nonzero()
    copied = np.isin(
        rows * np.int64(len(copy)) + copy[bundles], known_rows * np.int64(len(copy)) + copy[known]
    )
    tested = np.unique(bundles)
    items = np.unique(view.bundle_item[tested].indices)
    return {
        "duplicate_bundles": int(np.sum(copied & (row_counts(view.bundle_item)[bundles] > 0))),
        "cold_users": int(np.sum(row_counts(split.test.queries.known) == 0)),
        "cold_bundles": int(np.sum(column_counts(view.user_bundle)[tested] == 0)),
        "cold_items": int(np.sum(column_counts(view.user_item)[items] == 0)),
    }


def _construction(split: Split) -> dict[str, int]:
    view, test = split.train, split.test
    copy = copies(vstack([view.bundle_item, test.queries.known + test.targets], format="csr"))
    unseen = column_counts(view.bundle_item) == 0
    return {
        "duplicate_bundles": int(np.isin(copy[view.bundles :], copy[: view.bundles]).sum()),
        "cold_bundles": int(np.sum(test.queries.known @ ~unseen == 0)),
        "cold_items": int(unseen[np.unique(test.targets.indices)].sum()),
    }


def _audit_task(loaded: Loaded, task: Task) -> dict[str, Any]:
    prepared = loaded.prepared[task]
    folds = list(map(_recommendation if task == "recommendation" else _construction, prepared.splits))
    ties = [_tied_tail(column_counts(split.train.user_item)) for split in prepared.splits]
    return {
        "leaks": prepared.leaks,
        "sealed": prepared.leaks and loaded.plugin.sealed,
        "given_away": prepared.given_away,
        **{name: sum(fold[name] for fold in folds) for name in folds[0]},
        "tail_decided_by_ties": float(np.mean(ties)),
        "folds": len(folds),
        "notes": list(prepared.notes),
    }


def audit(
    dataset: DatasetRef,
    data_dir: Path | None = None,
    columns: Mapping[str, str] | None = None,
    **reading: Unpack[ReadArguments],
) -> dict[str, Any]:
    """Leaks, overlap, copies, cold cases and ties.

    `leaks` is about the data as it was given; `sealed` says that runs do not see the leak.
    """
    loaded = prepare(dataset, data_dir, ReadOptions(columns or {}, **reading))
    tasks = {task: _audit_task(loaded, task) for task in loaded.prepared}
    return {
        "dataset": loaded.data.name,
        "leaks": any(found["leaks"] for found in tasks.values()),
        "sealed": any(found["sealed"] for found in tasks.values()),
        "split_overlap": loaded.numbered.overlap,
        "repeated_rows": dict(loaded.numbered.repeated),
        "loading_report": loaded.numbered.report,
        "possible_fees": dict(loaded.data.possible_fees),
        "only_bundled_items": bool(column_counts(loaded.numbered.whole.bundle_item).all()),
        "tasks": tasks,
    }
