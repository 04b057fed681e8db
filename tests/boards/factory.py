"""Made-up records, for testing what is drawn from them."""

from itertools import product

import numpy as np

from bundlebench.interfaces import USUAL_METRICS
from bundlebench.records.schema import BUCKETS, Record
from bundlebench.storage import digest


def part(name, revision="1", changed=None, options=None, control=None):
    changed = changed or {}
    options = {"width": 64} | (options or {}) | changed
    summary = f"About {name}."
    return {
        "name": name,
        "revision": revision,
        "options": options,
        "changed": changed,
        "summary": summary,
        "control": control,
    }


def result(condition, recall):
    """`recall` is a value for each query, one value for all of 64 queries, or None for no query."""
    values = np.full(64, recall) if np.isscalar(recall) else np.asarray([] if recall is None else recall)
    buckets = np.arange(len(values)) % BUCKETS
    metrics = dict(zip(USUAL_METRICS, (values, values / 2), strict=True))
    return {
        "condition": condition,
        "queries": len(values),
        "metrics": {name: each.mean() for name, each in metrics.items() if len(values)},
        "partial": {},
        "empty": None if len(values) else "no target is rare enough",
        "bucket_queries": np.bincount(buckets, minlength=BUCKETS).tolist(),
        "bucket_sums": {name: np.bincount(buckets, each, BUCKETS).tolist() for name, each in metrics.items()},
    }


def record(
    backbone, recall, *enhancers, dataset="shop", fingerprint="f1", seconds=10.0, device="cpu", **fields
):
    """`recall` is as for `result`, or a dict of those by condition."""

    def plugin(given):
        return part(given) if isinstance(given, str) else given

    conditions = recall if isinstance(recall, dict) else {"all": recall}
    data = {"name": dataset, "selector": dataset, "fingerprint": fingerprint, "folds": 1, "notes": []}
    content = (
        {
            "protocol": 1,
            "created": "2026-01-01T00:00:00+00:00",
            "dataset": data | {"synthetic": dataset == "demo"},
            "task": "recommendation",
            "headline": next(iter(conditions)),
            "backbone": plugin(backbone),
            "enhancers": [plugin(enhancer) for enhancer in enhancers],
            "seed": 0,
            "epoch_cap": None,
            "published": [],
        }
        | fields
        | {"scenario": plugin(fields.get("scenario", "standard"))}
    )
    return Record(
        **content,
        key=digest(content),
        validation={},
        results=[result(*condition) for condition in conditions.items()],
        costs={
            "epochs": 5,
            "epoch_seconds": seconds / 5,
            "train_seconds": seconds,
            "evaluate_seconds": 0.1,
            "peak_mib": 400,
        },
        environment={
            "packages": {"torch": "2.13.0"},
            "processor": "Some CPU",
            "device": device,
            "threads": 2,
        },
    )


def full_board(seeds=3, dataset="shop"):
    """As many rows as the built-in plugins make: 209 records for each seed."""
    random = np.random.default_rng(0)
    ratios = [f"ratio=0.{n}" for n in range(5, 0, -1)]
    tasks = {
        "recommendation": (
            {"standard": ["all"], "variability": [f"rho={n}" for n in (0, *range(-4, 0), *range(1, 6))]}
            | {"replacement": [f"k={n}" for n in range(1, 5)]},
            [(), (part("denoise", control="halve"),), ("halve",)],
        ),
        "construction": (
            {
                "standard": ["all"],
                "pop-to-lt": ratios,
                "lt-to-pop": ratios,
                "lt-to-lt": ratios,
                "pop-to-pop": ratios,
            },
            [(), ("distil",), ("reweigh",), ("project",)],
        ),
    }
    for task, (scenarios, stacks) in tasks.items():
        for number, scenario, seed in product(range(13), scenarios, range(seeds)):
            difficulty = np.random.default_rng(1).random(640) / 5
            for gain, stack in enumerate(stacks if number > 7 else [()]):
                level = 0.012 * number + 0.004 * gain + random.normal(0, 0.001)
                recall = {
                    name: difficulty
                    + level
                    + 0.004 * float(name.partition("=")[2] or 0)
                    + random.normal(0, 0.04, 640)
                    for name in scenarios[scenario]
                }
                fields = {"task": task, "scenario": scenario, "seed": seed, "seconds": 0.05 * 2.1**number}
                yield record(f"method-{number}", recall, *stack, dataset=dataset, **fields)
