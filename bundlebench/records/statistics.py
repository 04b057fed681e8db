"""Intervals over seeds, and paired gains whose intervals cover both seeds and queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import fsum, sqrt
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
NEGLIGIBLE = 0.03
"""As a share of the base score."""
type Verdict = Literal["helps", "hurts", "negligible", "unclear"]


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
    seed_variance: float
    """Between the seeds' means."""
    least_seed_variance: float
    """What the seeds' disagreement within buckets would cause by itself."""
    by_bucket: tuple[float, ...]
    """Each bucket's mean over the seeds, centred."""
    base: float
    """The other method's score."""
    exact: bool
    """Whether no seed changes it: both methods are deterministic, or they surely score alike."""
    undetected: float = 0
    """If no score differs, the gain that so few queries could still have missed."""

    @property
    def is_zero(self) -> bool:
        return not (self.mean or self.seed_variance or self.least_seed_variance or any(self.by_bucket))


@dataclass(frozen=True)
class Gain(Estimate):
    seeds: int
    p: float | None = None
    """Two-sided, before any correction."""
    verdict: Verdict | None = None
    base: float = 0
    p_negligible: float = 1
    """Of the two one-sided tests. Under .05, the 90% interval lies within ±3% of the base."""

    @property
    def is_clear(self) -> bool:
        return self.verdict in ("helps", "hurts")

    @property
    def in_words(self) -> str:
        """The verdict. An unclear one says how large the gain could still be."""
        if self.verdict == "unclear" and self.base and self.margin is not None:
            most = (self.mean + self.margin) / self.base
            return f"unclear, at most {most:+z.0%}" if most >= 0 else "unclear, perhaps a loss"
        if self.verdict == "unclear" and not (self.base or self.mean):
            return "unclear, as both score 0"
        return self.verdict or "no verdict"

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


def difference(sums: ArrayLike, queries: ArrayLike, base: float = 0, exact: bool = False) -> Difference:
    """`sums` is seeds × buckets of summed differences. `queries` counts each bucket's queries."""
    counts = np.asarray(queries)
    filled, counts = np.asarray(sums, float)[:, counts > 0], counts[counts > 0]
    total = int(counts.sum())
    by_seed = [fsum(row) / total for row in filled.tolist()]
    # Each bucket weighs as much as it has queries. With equal buckets, these are their centred means.
    centred = (filled - np.outer(by_seed, counts)) * len(counts) / total
    by_bucket, (seeds, buckets) = centred.mean(0), centred.shape
    within = fsum(((centred - by_bucket) ** 2).flat) / max((seeds - 1) * (buckets - 1), 1)
    variances = _variance(by_seed), within / buckets
    # If no query of so many differs, fewer than 3 / total of all queries do: the rule of three.
    missed = 0 if filled.any() else 3 / total
    exact = exact or (seeds > 1 and 0 < missed < NEGLIGIBLE * base)
    undetected = 0 if exact else missed
    return Difference(fmean(by_seed), seeds, *variances, tuple(by_bucket.tolist()), base, exact, undetected)


def _seed_variances(differences: Sequence[Difference]) -> tuple[list[float], int]:
    """What the seeds add to the variance of each mean, and its degrees of freedom.

    A few seeds can agree by luck, so none is credited with less seed variance than they have on average,
    or than its own buckets imply. A method that changes nothing says nothing about that average.
    """
    seeded = [each for each in differences if not (each.exact or each.is_zero)]
    freedom = sum(each.seeds - 1 for each in seeded)
    usual = fsum(each.seed_variance * (each.seeds - 1) for each in seeded) / max(freedom, 1)
    own = [max(each.seed_variance, usual, each.least_seed_variance) / each.seeds for each in differences]
    return [0 if each.exact else v for each, v in zip(differences, own, strict=True)], freedom


def _gain(each: Difference, v_seeds: float, seed_freedom: int, judged: bool) -> Gain:
    mean, buckets, room = each.mean, len(each.by_bucket), NEGLIGIBLE * each.base - abs(each.mean)
    if not judged or buckets < 2:
        return Gain(mean, None, each.seeds, base=each.base)
    v_queries = _variance(each.by_bucket) / buckets
    if (variance := v_seeds + v_queries) < 1e-24:
        margin, p, p_negligible = 0.0, float(abs(mean) < 1e-12), float(room <= 0)
    else:
        freedom = variance**2 / (v_seeds**2 / max(seed_freedom, 1) + v_queries**2 / (buckets - 1))
        tail, p_negligible = (
            float(stdtr(freedom, -distance / sqrt(variance))) for distance in (abs(mean), room)
        )
        margin, p = _margin(variance, freedom), 2 * tail
    # A variance that was borrowed from other comparisons says nothing of what these queries could miss.
    if each.undetected:
        p, p_negligible = (
            max(p, float(abs(mean) <= each.undetected)),
            max(p_negligible, float(room <= each.undetected)),
        )
    return Gain(mean, max(margin, each.undetected), each.seeds, p, None, each.base, p_negligible)


def paired_gains(differences: Sequence[Difference]) -> list[Gain]:
    """Intervals for comparisons made under one condition."""
    variances, freedom = _seed_variances(differences)
    pairs = zip(differences, variances, strict=True)
    return [_gain(each, variance, freedom, each.exact or each.seeds > 1) for each, variance in pairs]


def pooled_gain(differences: Sequence[Difference]) -> Gain:
    """The mean of several backbones' gains. They share the queries, and each has seeds of its own.

    One that has a single seed is given the seed variance that the others have on average.
    """
    variances, freedom = _seed_variances(differences)
    together = replace(
        differences[0],
        mean=fmean(each.mean for each in differences),
        base=fmean(each.base for each in differences),
        seeds=min(each.seeds for each in differences),
        undetected=fmean(each.undetected for each in differences),
        by_bucket=tuple(map(fmean, zip(*(each.by_bucket for each in differences), strict=True))),
    )
    seeds = [each.seeds for each in differences if not each.exact]
    judged = not seeds or max(seeds) > 1
    return _gain(together, fsum(variances) / len(differences) ** 2, freedom, judged)


def _holm(ps: Mapping[int, float], unshown: int) -> set[int]:
    ordered = enumerate(sorted(ps, key=ps.__getitem__))
    passed = takewhile(lambda pair: ps[pair[1]] <= ALPHA / (len(ps) + unshown - pair[0]), ordered)
    return {place for _, place in passed}


def with_verdicts(gains: Sequence[Gain], unshown: int = 0) -> list[Gain]:
    """Holm's procedure over a table's gains, and over `unshown` more from which they were picked.

    It is run twice: for a gain that is not zero, and for one that is within 3% of the base.
    """
    ps = {place: gain.p for place, gain in enumerate(gains) if gain.p is not None}
    clear, small = _holm(ps, unshown), _holm({place: gains[place].p_negligible for place in ps}, unshown)

    def verdict(place: int) -> Verdict | None:
        if place in clear:
            return "helps" if gains[place].mean > 0 else "hurts"
        return "negligible" if place in small else "unclear" if place in ps else None

    return [replace(gain, verdict=verdict(place)) for place, gain in enumerate(gains)]
