"""Compare trials that were trained again with their stored records."""

from collections.abc import Iterable

import pandas as pd

from bundlebench.records.schema import Record

SAME_MACHINE, OTHER_MACHINE = 0.002, 0.02
"""The most that a score may differ. Other hardware, threads or versions round otherwise, like a new seed."""
FULL_FROM = 0.1
"""Under this score the tolerance shrinks with it, or a small score would agree with zero."""


def compare(pairs: Iterable[tuple[Record, Record]]) -> pd.DataFrame:
    """A row for each condition's headline metrics, from pairs of stored and new records."""
    rows = []
    for stored, new in pairs:
        most = SAME_MACHINE if stored.environment == new.environment else OTHER_MACHINE
        trial = {"dataset": new.dataset.name, "scenario": new.scenario.name, "backbone": new.backbone.name}
        trial |= {"enhancer": new.enhancer, "seed": str(new.seed)}
        before = {result.condition: result.metrics for result in stored.results}
        for result in new.results:
            for metric in (name for name in new.layout.metrics if name in result.metrics):
                old, now = before.get(result.condition, {}).get(metric, float("nan")), result.metrics[metric]
                tolerance = most * min(max(old, now) / FULL_FROM, 1)
                agrees = abs(old - now) <= tolerance
                scores = {"stored": old, "new": now, "tolerance": tolerance, "agrees": agrees}
                rows.append({**trial, "condition": result.condition, "metric": metric, **scores})
    return pd.DataFrame(rows)
