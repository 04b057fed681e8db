import numpy as np
import pytest
from scipy import stats

from bundlebench.records.statistics import (
    Gain,
    difference,
    estimate,
    paired_gains,
    pooled_gain,
    with_verdicts,
)

# Youshu has 2,959 test users and a Recall@20 near 0.28. Two runs differ by about 0.003.
QUERIES, RECALL, QUERY_NOISE, RUN_NOISE = 2959, 0.28, 0.08, 0.0015


def simulated_sums(random, counts, *shape):
    """The bucket sums of runs of one method, less their expectation."""
    noise = random.normal(0, QUERY_NOISE, (*shape, len(counts))) * np.sqrt(counts)
    return noise + random.normal(0, RUN_NOISE, (*shape, 1)) * counts


def simulated_table(random, pairs, conditions, seeds, planted=0.0):
    """The verdicts of a table in which only the very first comparison has a true gain."""
    counts = random.multinomial(QUERIES, [1 / 32] * 32)
    ours, theirs = simulated_sums(random, counts, 2, conditions, pairs, seeds)
    if planted:
        # A real gain is uneven over the queries, and as uneven under every seed.
        ours[0, 0] += planted * counts + random.normal(0, QUERY_NOISE, 32) * np.sqrt(counts)
    gains = [g for table in ours - theirs for g in paired_gains([difference(d, counts) for d in table])]
    return [gain.verdict for gain in with_verdicts(gains)]


@pytest.mark.parametrize(("pairs", "conditions", "seeds"), [(7, 5, 3), (1, 1, 3), (1, 10, 2), (7, 1, 5)])
def test_a_method_seldom_differs_from_itself(pairs, conditions, seeds):
    random = np.random.default_rng(0)
    false = [set(simulated_table(random, pairs, conditions, seeds)) != {"unclear"} for _ in range(400)]
    assert np.mean(false) <= 0.05


def test_a_planted_gain_of_five_percent_is_found():
    random = np.random.default_rng(0)
    found = [simulated_table(random, 7, 5, 3, planted=0.05 * RECALL)[0] == "helps" for _ in range(400)]
    assert np.mean(found) >= 0.75


def pooled_table(random, gains, seeds, loudness=1):
    """The verdicts on these true gains, each pooled over backbones with so many seeds."""
    counts, found = random.multinomial(QUERIES, [1 / 32] * 32), []
    for gain in gains:
        # A gain is uneven over the queries, and in part alike for every backbone.
        shared = gain * counts + random.normal(0, loudness * QUERY_NOISE / 4, 32) * np.sqrt(counts)
        noises = (loudness * np.subtract(*simulated_sums(random, counts, 2, count)) for count in seeds)
        found.append(pooled_gain([difference(shared + noise, counts, RECALL) for noise in noises]))
    return [gain.verdict for gain in with_verdicts(found)]


def is_false(verdict, gain):
    return {"helps": gain <= 0, "hurts": gain >= 0, "negligible": abs(gain) >= 0.03 * RECALL}.get(
        verdict, False
    )


@pytest.mark.parametrize(("seeds", "loudness"), [([3] * 7, 1), ([3, 3, 3, 3, 1, 1, 1], 2.5), ([3], 1)])
@pytest.mark.parametrize("shares", [[0] * 6, [0.03] * 6, [0.03], [0, 0.03, 0, -0.03]])
def test_few_pooled_tables_have_a_false_verdict_of_either_kind(shares, seeds, loudness):
    """The hardest truths are no gain at all, and one just too large to be negligible that noise can hide."""
    random, gains = np.random.default_rng(0), np.multiply(shares, RECALL)
    assert (
        np.mean(
            [
                any(map(is_false, pooled_table(random, gains, seeds, loudness), gains, strict=True))
                for _ in range(200)
            ]
        )
        <= 0.05
    )


def test_pooling_decides_what_single_comparisons_cannot():
    random = np.random.default_rng(0)
    tables = [pooled_table(random, [0, 0.02 * RECALL, 0, 0], [3] * 7) for _ in range(200)]
    assert np.mean([table[:2] == ["negligible", "helps"] for table in tables]) > 0.8


def test_a_pooled_gain_follows_the_formula():
    tables = np.random.default_rng(2).normal(0.01, 0.03, (4, 3, 32)) + np.arange(3)[:, None] / 50
    gain = pooled_gain([difference(10 * table, [10] * 32, 2.0) for table in tables])
    own = tables.mean(2).var(1, ddof=1)
    v_s, v_q = np.maximum(own, own.mean()).sum() / 3 / 4**2, tables.mean((0, 1)).var(ddof=1) / 32
    law = stats.t((v_s + v_q) ** 2 / (v_s**2 / 8 + v_q**2 / 31), scale=np.sqrt(v_s + v_q))
    expected = tables.mean(), law.ppf(0.975), law.sf(0.03 * 2.0 - tables.mean())
    assert (gain.mean, gain.margin, gain.p_negligible) == pytest.approx(expected)


def test_the_interval_over_seeds_is_students():
    values = [0.21, 0.25, 0.22, 0.24]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate(values).mean, estimate(values).margin) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )
    assert str(estimate([0.2])) == "0.2000"


def test_paired_gains_follow_the_formula():
    tables = np.random.default_rng(1).normal(0.01, [[[0.01]], [[0.05]]], (2, 3, 32))
    gains = paired_gains([difference(10 * table, [10] * 32) for table in tables])
    seed_variances = tables.mean(2).var(1, ddof=1) / 3
    for table, gain, own in zip(tables, gains, seed_variances, strict=True):
        residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
        least = (residuals**2).sum() / (2 * 31) / 32 / 3
        v_s, v_q = max(own, seed_variances.mean(), least), table.mean(0).var(ddof=1) / 32
        law = stats.t((v_s + v_q) ** 2 / (v_s**2 / 4 + v_q**2 / 31), scale=np.sqrt(v_s + v_q))
        expected = table.mean(), law.ppf(0.975), 2 * law.sf(abs(table.mean()))
        assert (gain.mean, gain.margin, gain.p) == pytest.approx(expected)


def test_the_gain_is_a_mean_over_queries_however_they_fall_into_buckets():
    found = difference([[3.0, 0.0, 0.0], [1.0, 0.0, 0.0]], [9, 1, 0])
    assert (found.mean, len(found.by_bucket)) == (0.2, 2)


@pytest.mark.parametrize(("sums", "queries"), [([[5.0, 5.1]], [9, 9]), ([[1.0, 0.0], [1.0, 0.0]], [1, 0])])
def test_one_seed_or_one_query_gives_no_verdict(sums, queries):
    (gain,) = with_verdicts(paired_gains([difference(sums, queries)]))
    assert (gain.margin, gain.verdict) == (None, None)


def test_identical_runs_are_unclear():
    assert with_verdicts(paired_gains([difference(np.zeros((3, 32)), [4] * 32)]))[0].verdict == "unclear"


def test_holm_stops_at_the_first_failure():
    gains = [Gain(mean, 0.1, 3, p) for mean, p in [(1, 0.04), (-1, 0.012), (1, 0.03), (1, 0.016)]]
    assert [gain.verdict for gain in with_verdicts(gains)] == ["unclear", "hurts", "unclear", "helps"]
    assert {gain.verdict for gain in with_verdicts(gains, unshown=1)} == {"unclear"}


@pytest.mark.parametrize(("queries", "verdict"), [(QUERIES, "negligible"), (64, "unclear")])
def test_a_method_that_changes_no_score_of_many_is_negligible_and_lends_no_certainty(queries, verdict):
    random, counts = np.random.default_rng(0), np.full(32, queries // 32)
    noisy = difference(3 * simulated_sums(random, counts, 3), counts, RECALL)
    same = difference(np.zeros((3, 32)), counts, RECALL)
    beside, unchanged = paired_gains([noisy, same])
    assert beside == paired_gains([noisy])[0]
    assert with_verdicts([unchanged])[0].verdict == verdict


def test_two_methods_that_never_score_are_said_to():
    (gain,) = with_verdicts(paired_gains([difference(np.zeros((3, 32)), np.full(32, 20), base=0)]))
    assert gain.in_words == "unclear, as both score 0"


@pytest.mark.parametrize(("base", "margin", "verdict"), [(0.002, 3 / 640, "unclear"), (0.3, 0, "negligible")])
def test_equal_scores_are_negligible_only_if_the_queries_could_have_shown_a_gain(base, margin, verdict):
    equal = difference(np.zeros((3, 32)), [20] * 32, base)
    for gain in (*paired_gains([equal]), pooled_gain([equal]), pooled_gain([equal, equal])):
        assert (gain.margin, with_verdicts([gain])[0].verdict) == (pytest.approx(margin), verdict)


def test_equal_scores_borrow_no_certainty_from_a_steady_comparison():
    equal = difference(np.zeros((3, 32)), [20] * 32, base=0.1)
    steady = difference(np.random.default_rng(0).normal(0, 1e-3, (3, 32)), [20] * 32, base=0.1)
    unchanged, beside = with_verdicts(paired_gains([equal, steady]))
    assert (unchanged.margin, unchanged.verdict) == (pytest.approx(3 / 640), "unclear")
    assert beside.verdict == "negligible"
