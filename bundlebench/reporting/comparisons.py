"""The paired comparisons that a table makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import numpy as np

from bundlebench.reporting.statistics import Gain, difference, paired_gains, with_verdicts
from bundlebench.reporting.tables import RANKED_BY, Row, Table, identity, methods


@dataclass(frozen=True)
class Comparison:
    row: Row
    against: Row
    condition: str
    base: float
    """The score of `against` on the seeds that the two share."""
    gain: Gain

    @property
    def percent(self) -> float | None:
        return 100 * self.gain.mean / self.base if self.base else None


def compare(
    pairs: Sequence[tuple[Row, Row]], conditions: Sequence[str], metric: str = RANKED_BY, unshown: int = 0
) -> list[Comparison]:
    """Each pair's first row minus its second, on the seeds that they share. The verdicts are one family."""
    subjects, gains = [], []
    for condition in conditions:
        differences = []
        for row, against in pairs:
            ours, theirs = row.results.get(condition, {}), against.results.get(condition, {})
            seeds = [seed for seed in ours if seed in theirs and metric in ours[seed].metrics]
            if seeds:
                sums = np.array([[side[s].bucket_sums[metric] for s in seeds] for side in (ours, theirs)])
                differences.append(difference(sums[0] - sums[1], ours[seeds[0]].bucket_queries))
                subjects.append((row, against, condition, fmean(theirs[s].metrics[metric] for s in seeds)))
        gains += paired_gains(differences)
    judged = with_verdicts(gains, unshown)
    return [Comparison(*subject, gain) for subject, gain in zip(subjects, judged, strict=True)]


def _references(row: Row, table: Table) -> list[Row]:
    """The plain backbone, then the same row with an enhancer's control in its place."""
    ours = row.first
    stack = [part.name for part in ours.enhancers]
    controlled = [part.control or part.name for part in ours.enhancers]
    known = {identity(part) for part in methods(ours)}

    def fits(other: Row, names: list[str]) -> bool:
        return [part.name for part in other.first.enhancers] == names and all(
            identity(part) in known or (part.name not in stack and not part.changed and part not in old)
            for old in [other.superseded]
            for part in other.first.enhancers
        )

    peers = [
        other
        for other in table.rows
        if other.first.backbone.name == ours.backbone.name and identity(other.first.backbone) in known
    ]
    wanted = [[]] if controlled == stack else [[], controlled]
    matches = [[other for other in peers if fits(other, names)] for names in wanted]
    return [max(rows, key=lambda other: len(other.records)) for rows in matches if rows]


@lru_cache(maxsize=32)
def enhancer_gains(table: Table, metric: str = RANKED_BY) -> list[Comparison]:
    """Every enhanced row against its references, under every condition."""
    pairs = [(row, other) for row in table.rows if row.first.enhancers for other in _references(row, table)]
    return compare(pairs, list(table.conditions), metric)


@lru_cache(maxsize=32)
def gaps(table: Table) -> dict[Row, Comparison]:
    """Each ranked row against the first."""
    pairs = [(row, table.ranked[0]) for row in table.ranked[1:]] if table.ranked else []
    # The first was picked by its score, so the correction counts every pair of rows.
    among_the_rest = len(pairs) * (len(pairs) - 1) // 2
    return {each.row: each for each in compare(pairs, [table.first.headline], unshown=among_the_rest)}
