"""What a dataset holds, and what in it could make a result misleading: as data, and in plain words."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import vstack

from bundlebench.data.fees import fees_in_words
from bundlebench.data.loading import DatasetRef, Loaded, prepare
from bundlebench.data.read.options import ByRole, ReadOptions
from bundlebench.data.read.schemas import SPLITS
from bundlebench.data.split.assign import copies
from bundlebench.interfaces import Array, Split, Task, by_popularity, column_counts, row_counts

TAIL = 0.3
"""The share of the items that is the long tail in the headline condition."""


def describe_dataset(
    dataset: DatasetRef, data_dir: Path | None = None, columns: ByRole = None, **reading: Any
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
        sides = dict(zip(SPLITS, by_side, strict=True))
        tasks[task] = {"split": prepared.rule, **sides, "notes": list(prepared.notes)}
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
    (known_rows, known), width = split.test.queries.known.nonzero(), np.int64(len(copy))
    copied = np.isin(rows * width + copy[bundles], known_rows * width + copy[known])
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
    dataset: DatasetRef, data_dir: Path | None = None, columns: ByRole = None, **reading: Any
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


COUNTS = {
    "recommendation": {
        "duplicate_bundles": "Test pairs whose bundle is a copy of one that the user has in training",
        "cold_users": "Test users with no training bundle",
        "cold_bundles": "Test bundles with no training user",
        "cold_items": "Items of test bundles with no feedback",
    },
    "construction": {
        "duplicate_bundles": "Test bundles that are a copy of a training bundle",
        "cold_bundles": "Test bundles none of whose visible items is in a training bundle",
        "cold_items": "Target items in no training bundle",
    },
}


def audit_in_words(report: Mapping[str, Any]) -> Iterator[str]:
    leaking = " and ".join(task for task, found in report["tasks"].items() if found["leaks"])
    outcome = "Runs see it sealed." if report["sealed"] else "It is not sealed, so scores on it are inflated."
    finding = f"the data leaks for {leaking}. {outcome}" if leaking else "no leak found."
    yield f"{report['dataset']}: {finding}"
    yield f"  Pairs listed in more than one split: {report['split_overlap']:,}"
    repeats = [f"{count:,} in {name}" for name, count in report["repeated_rows"].items() if count]
    yield f"  Repeated rows, counted once: {', '.join(repeats) or 0}"
    if report["possible_fees"]:
        yield f"  {fees_in_words(report['possible_fees'])}"
    if report["only_bundled_items"]:
        yield (
            "  Every item is in some bundle. So an item in no training bundle must be in a held-out one, "
            "which a construction method can exploit by counting an item's training bundles."
        )
    for task, found in report["tasks"].items():
        summed = f", summed over {found['folds']} folds" if found["folds"] > 1 else ""
        yield f"\n{task.capitalize()}{summed}"
        if not found["leaks"]:
            yield "  The feedback does not give held-out labels away."
        yield from (f"  {note}" for note in found["notes"])
        yield from (f"  {label}: {found[name]:,}" for name, label in COUNTS[task].items())
        ties = found["tail_decided_by_ties"]
        yield f"  Share of the long tail ({TAIL:.0%} of items) decided by ties: {ties:.0%}"


def description_in_words(facts: Mapping[str, Any]) -> Iterator[str]:
    features = [f"{name} features ({width} wide)" for name, width in facts["features"].items()]
    relations = "bundle_item", "user_item", "user_bundle"
    lines = {
        "Dataset": f"{facts['name']} (synthetic)" if facts["synthetic"] else facts["name"],
        **{name.capitalize(): facts[name] for name in ("source", "citation", "licence", "fingerprint")},
        "Users": f"{facts['users']:,} ({facts['users_with_a_bundle']:,} with a bundle)",
        **{name.capitalize(): f"{facts[name]:,}" for name in ("bundles", "items")},
        **{name.capitalize().replace("_", "-"): f"{facts[name]:,} pairs" for name in relations},
        "Content": ", ".join(facts["content"] + features) or "none",
    }
    yield from (f"{label:<12} {value}" for label, value in lines.items() if value)
    for task, found in facts["tasks"].items():
        yield f"\n{task.capitalize()} split: {found['split']}"
        for sizes in zip(found["train"], found["valid"], found["test"], strict=True):
            unit = "pairs" if task == "recommendation" else "bundles"
            yield f"  Train / valid / test {unit}: " + " / ".join(f"{size:,}" for size in sizes)
        yield from (f"  {note}" for note in found["notes"])
    yield from (f"\nNo {task}: {reason}." for task, reason in facts["unsupported"].items())
