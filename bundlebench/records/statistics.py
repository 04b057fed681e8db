"""Intervals over seeds, and paired gains whose intervals cover both seeds and queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum, sqrt
from statistics import fmean
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
Verdict: TypeAlias = Literal["helps", "hurts", "unclear"]


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of the 95% interval. None with one seed."""

    def __str__(self) -> str:
        return f"{self.mean:.4f}" + ("" if self.margin is None else f" ± {self.margin:.4f}")


@dataclass(frozen=True)
class Difference:
    """One method's scores minus another's, on the same seeds and queries."""

    mean: float
    seeds: int
    buckets: int
    seed_variance: float
    """Between the seeds' means."""
    bucket_variance: float
    """Between the buckets' means."""
    least_seed_variance: float
    """What the seeds' disagreement within buckets would cause by itself."""


@dataclass(frozen=True)
class Gain(Estimate):
    seeds: int
    p: float | None = None
    """Two-sided, before any correction."""
    verdict: Verdict | None = None

    @property
    def is_clear(self) -> bool:
        return self.verdict in ("helps", "hurts")

    def __str__(self) -> str:
        return f"{self.mean:+z.4f}" + ("" if self.margin is None else f" ± {self.margin:.4f}")


def _variance(values: Sequence[float]) -> float:
    # Exact sums give the same digits on every machine.
    mean = fmean(values)
    return fsum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)


def _margin(variance: float, freedom: float) -> float:
    return float(stdtrit(freedom, 1 - ALPHA / 2)) * sqrt(variance)


def estimate(values: Sequence[float]) -> Estimate:
    """The mean over seeds, with Student's interval."""
    count = len(values)
    return Estimate(fmean(values), _margin(_variance(values) / count, count - 1) if count > 1 else None)


def difference(sums: ArrayLike, queries: ArrayLike) -> Difference:
    """`sums` is seeds × buckets of summed differences. `queries` counts each bucket's queries."""
    counts = np.asarray(queries)
    filled, counts = np.asarray(sums, float)[:, counts > 0], counts[counts > 0]
    total = int(counts.sum())
    by_seed = [fsum(row) / total for row in filled.tolist()]
    # Each bucket weighs as much as it has queries. With equal buckets, these are their centred means.
    centred = (filled - np.outer(by_seed, counts)) * len(counts) / total
    by_bucket, (seeds, buckets) = centred.mean(0), centred.shape
    within = fsum(((centred - by_bucket) ** 2).flat) / max((seeds - 1) * (buckets - 1), 1)
    variances = _variance(by_seed), _variance(by_bucket.tolist()), within / buckets
    return Difference(fmean(by_seed), seeds, buckets, *variances)


def paired_gains(differences: Sequence[Difference]) -> list[Gain]:
    """Intervals for comparisons made under one condition.

    A few seeds can agree by luck, so none is credited with less seed variance than they have on average,
    or than its own buckets imply.
    """
    seed_freedom = sum(each.seeds - 1 for each in differences)
    pooled = fsum(each.seed_variance * (each.seeds - 1) for each in differences) / max(seed_freedom, 1)

    def gain(each: Difference) -> Gain:
        if each.seeds < 2 or each.buckets < 2:
            return Gain(each.mean, None, each.seeds)
        v_seeds = max(each.seed_variance, pooled, each.least_seed_variance) / each.seeds
        v_queries = each.bucket_variance / each.buckets
        variance = v_seeds + v_queries
        if variance < 1e-24:
            return Gain(each.mean, 0.0, each.seeds, float(abs(each.mean) < 1e-12))
        freedom = variance**2 / (v_seeds**2 / seed_freedom + v_queries**2 / (each.buckets - 1))
        p = 2 * float(stdtr(freedom, -abs(each.mean) / sqrt(variance)))
        return Gain(each.mean, _margin(variance, freedom), each.seeds, p)

    return [gain(each) for each in differences]


def with_verdicts(gains: Sequence[Gain], unshown: int = 0) -> list[Gain]:
    """Holm's procedure over a table's gains, and over `unshown` more from which they were picked."""
    tested = sorted((gain.p, place) for place, gain in enumerate(gains) if gain.p is not None)
    judged, clear = list(gains), True
    for step, (p, place) in enumerate(tested):
        clear = clear and p <= ALPHA / (len(tested) + unshown - step)
        direction: Verdict = "helps" if gains[place].mean > 0 else "hurts"
        judged[place] = replace(gains[place], verdict=direction if clear else "unclear")
    return judged
