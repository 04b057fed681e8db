"""The paired comparisons that a table makes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from statistics import fmean

import numpy as np

from bundlebench.records.identity import identity
from bundlebench.records.schema import Result
from bundlebench.records.statistics import (
    Difference,
    Gain,
    difference,
    paired_gains,
    pooled_gain,
    with_verdicts,
)
from bundlebench.records.tables import Row, Table, grouped


@dataclass(frozen=True)
class Comparison:
    row: Row
    against: Row
    condition: str
    difference: Difference
    gain: Gain
    backbones: int = 1
    """Where it is pooled, how many it is the mean of. Its rows are then those of the first."""

    @property
    def base(self) -> float:
        """The score of `against` on the seeds that the two share."""
        return self.gain.base

    @property
    def title(self) -> str:
        """The enhancer, and the control if it is compared with one."""
        control = f" vs {self.against.record.enhancer}" if self.against.record.enhancers else ""
        return self.row.record.enhancer + control


def _paired(row: Row, against: Row, condition: str) -> list[tuple[Result, Result]]:
    """By seed. A method that no seed changes has every seed of the other."""
    ours, theirs = row.at(condition), against.at(condition)
    fixed = row.record.deterministic, against.record.deterministic
    if not any(fixed):
        return [(ours[seed], theirs[seed]) for seed in ours if seed in theirs]
    sides = (
        list(side.values())[: 1 if one else None] for side, one in zip((ours, theirs), fixed, strict=True)
    )
    return list(product(next(sides), next(sides)))


def _difference(row: Row, against: Row, condition: str, metric: str) -> Difference | None:
    pairs = _paired(row, against, condition)
    pairs = [pair for pair in pairs if all(metric in r.metrics and metric in r.bucket_sums for r in pair)]
    if not pairs:
        return None
    # A metric that leaves queries out is a mean over the others.
    sums = np.array(
        [
            [np.multiply(r.bucket_sums[metric], r.queries / r.partial.get(metric, r.queries)) for r in pair]
            for pair in pairs
        ]
    )
    base, exact = (
        fmean(r.metrics[metric] for _, r in pairs),
        row.record.deterministic and against.record.deterministic,
    )
    return difference(sums[:, 0] - sums[:, 1], pairs[0][0].bucket_queries, base, exact)


def judged(comparisons: Sequence[Comparison], unshown: int = 0) -> list[Comparison]:
    """With the verdicts of one family."""
    gains = with_verdicts([each.gain for each in comparisons], unshown)
    return [replace(each, gain=gain) for each, gain in zip(comparisons, gains, strict=True)]


def compare(
    pairs: Sequence[tuple[Row, Row]], conditions: Sequence[str], metric: str, unshown: int = 0
) -> list[Comparison]:
    """Each pair's first row minus its second, on the seeds that they share. The verdicts are one family."""
    comparisons = []
    for condition in conditions:
        found = {pair: each for pair in pairs if (each := _difference(*pair, condition, metric))}
        for (pair, each), gain in zip(found.items(), paired_gains(list(found.values())), strict=True):
            comparisons.append(Comparison(*pair, condition, each, gain))
    return judged(comparisons, unshown)


def _references(row: Row, table: Table) -> Iterator[Row]:
    """The plain backbone, then the same row with a control in the place of each enhancer that has any."""
    backbone, enhancers = identity(row.record.backbone), row.record.enhancers
    peers = [other for other in table.rows if identity(other.record.backbone) == backbone]
    yield from [other for other in peers if not other.record.enhancers][:1]

    def stands_in(other: Row, controls: Sequence[str | None]) -> bool:
        # A tuned enhancer meets its control as that was tuned.
        tuned_alike = bool(row.record.tuning_trials) and other.budgets == row.budgets
        return len(other.record.enhancers) == len(enhancers) and all(
            theirs.name == control and (tuned_alike or not theirs.changed) and theirs not in other.superseded
            if control
            else identity(theirs) == identity(ours)
            for ours, theirs, control in zip(enhancers, other.record.enhancers, controls, strict=True)
        )

    for controls in filter(any, product(*(part.control or [None] for part in enhancers))):
        found = [other for other in peers if stands_in(other, controls)]
        yield from sorted(found, key=lambda other: -other.record.tuning_trials)[:1]


@lru_cache(maxsize=64)
def enhancer_gains(table: Table, metric: str | None = None) -> list[Comparison]:
    """Every enhanced row against its references, under every condition."""
    pairs = [(row, other) for row in table.rows if row.record.enhancers for other in _references(row, table)]
    conditions = dict.fromkeys([*table.conditions, table.headline.condition])
    return compare(pairs, list(conditions), metric or table.metrics[0])


@lru_cache(maxsize=64)
def pooled_gains(table: Table, metric: str | None = None) -> list[Comparison]:
    """Each enhancer's mean gain over the backbones, with the preset options, under every condition.

    The key conditions' verdicts are one family. The others allow for all the conditions.
    """
    usual = (each for each in enhancer_gains(table, metric) if not each.row.caveats)
    pooled = [
        replace(its[0], gain=pooled_gain([each.difference for each in its]), backbones=len(its))
        for its in grouped(usual, lambda each: (each.title, each.condition)).values()
    ]
    key = judged([each for each in pooled if each.condition in table.key_conditions])
    return key + [each for each in judged(pooled) if each.condition not in table.key_conditions]


@lru_cache(maxsize=64)
def gaps(*rows: Row) -> dict[Row, Comparison]:
    """Each row of a ranking against its first."""
    pairs = [(row, rows[0]) for row in rows[1:]]
    # The first was picked by its score, so the correction counts every pair of rows.
    among_the_rest = len(pairs) * (len(pairs) - 1) // 2
    metric, condition = rows[0].ranked_by if rows else ("", "")
    return {each.row: each for each in compare(pairs, [condition], metric, among_the_rest)}
