"""The paired comparisons that a table makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import numpy as np

from bundlebench.records.identity import identity
from bundlebench.records.statistics import Gain, difference, paired_gains, with_verdicts
from bundlebench.records.tables import RANKED_BY, Row, Table


@dataclass(frozen=True)
class Comparison:
    row: Row
    against: Row
    condition: str
    base: float
    """The score of `against` on the seeds that the two share."""
    gain: Gain

    @property
    def title(self) -> str:
        """The enhancer, and the control if it is compared with one."""
        control = f" vs {self.against.record.enhancer}" if self.against.record.enhancers else ""
        return self.row.record.enhancer + control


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
    """The plain backbone, then the same row with each enhancer's control in its place."""
    backbone, enhancers = identity(row.record.backbone), row.record.enhancers
    peers = [other for other in table.rows if identity(other.record.backbone) == backbone]

    def is_control(other: Row) -> bool:
        return len(other.record.enhancers) == len(enhancers) and all(
            theirs.name == ours.control and not theirs.changed and theirs not in other.superseded
            if ours.control
            else identity(theirs) == identity(ours)
            for ours, theirs in zip(enhancers, other.record.enhancers, strict=True)
        )

    plain = [other for other in peers if not other.record.enhancers]
    controls = [other for other in peers if any(part.control for part in enhancers) and is_control(other)]
    return plain[:1] + controls[:1]


@lru_cache(maxsize=32)
def enhancer_gains(table: Table, metric: str = RANKED_BY) -> list[Comparison]:
    """Every enhanced row against its references, under every condition."""
    pairs = [(row, other) for row in table.rows if row.record.enhancers for other in _references(row, table)]
    return compare(pairs, list(table.conditions), metric)


@lru_cache(maxsize=32)
def gaps(table: Table) -> dict[Row, Comparison]:
    """Each ranked row against the first."""
    pairs = [(row, table.ranked[0]) for row in table.ranked[1:]] if table.ranked else []
    # The first was picked by its score, so the correction counts every pair of rows.
    among_the_rest = len(pairs) * (len(pairs) - 1) // 2
    return {each.row: each for each in compare(pairs, [table.headline.condition], unshown=among_the_rest)}
