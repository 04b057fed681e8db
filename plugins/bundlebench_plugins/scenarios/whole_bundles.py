"""Test bundles cut again around one seeded item: the one that is given, or the one to be picked."""

from typing import ClassVar

import numpy as np

from bundlebench.interfaces import (
    Array,
    Condition,
    Holdout,
    Matrix,
    Queries,
    Scenario,
    Split,
    binary_matrix,
    column_counts,
    fixed_shuffle,
    keep_entries,
    shuffled_ranks,
)

DECOYS, DRAWS = 9, 200


def one_and_rest(test: Holdout) -> tuple[Matrix, Matrix]:
    whole = test.queries.known + test.targets
    one = shuffled_ranks(whole, np.random.RandomState(0)) == 0
    return keep_entries(whole, one), keep_entries(whole, ~one)


def decoys(bundles: Matrix, weights: Array) -> Matrix:
    """For each bundle, nine different items from outside it. Where the weights yield too few, any will do."""
    random, spare = np.random.RandomState(0), fixed_shuffle(len(weights))
    draws = random.choice(len(weights), (bundles.shape[0], DRAWS), p=weights / weights.sum())
    pairs = []
    for row, own in enumerate(np.split(bundles.indices, bundles.indptr[1:-1])):
        drawn = np.concatenate([draws[row], spare[: DECOYS + len(own)]])
        pairs += [(row, item) for item in list(dict.fromkeys(drawn[~np.isin(drawn, own)].tolist()))[:DECOYS]]
    rows, items = np.reshape(pairs, (-1, 2)).T
    return binary_matrix(rows, items, bundles.shape)


class WholeBundle(Scenario):
    """Given one item of a bundle, build the rest: told how many they are, or stopping unaided."""

    name, revision = "whole-bundle", 1
    reads = ()
    tasks = ("construction",)
    headline = "told-size"
    metrics: ClassVar[tuple[str, ...]] = "f1", "jaccard"

    def conditions(self, split: Split) -> list[Condition]:
        given, rest = one_and_rest(split.test)
        holdout = Holdout(Queries(split.test.queries.ids, given), rest)
        return [
            Condition("told-size", split.train, holdout, asks="sized set"),
            Condition("own-size", split.train, holdout, asks="set"),
        ]


class PickOne(Scenario):
    """Given all of a bundle but one item, pick that from among nine decoys, drawn evenly or by popularity."""

    name, revision = "pick-one", 1
    reads = ()
    tasks = ("construction",)
    headline = "uniform"
    metrics: ClassVar[tuple[str, ...]] = "hit-rate@1", "mrr@10"

    def conditions(self, split: Split) -> list[Condition]:
        missing, rest = one_and_rest(split.test)
        holdout, whole = Holdout(Queries(split.test.queries.ids, rest), missing), missing + rest
        # Counted in the test bundles, a decoy is about as popular as the right answer.
        weights = {"uniform": np.ones(split.train.items), "popular": column_counts(whole)}
        return [
            Condition(name, split.train, holdout.among(missing + decoys(whole, each)))
            for name, each in weights.items()
        ]
