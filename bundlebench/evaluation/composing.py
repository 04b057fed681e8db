"""From a backbone to whole bundles: its own way, or its best candidate again and again."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from bundlebench.errors import BundleBenchError
from bundlebench.evaluation.ranking import rank
from bundlebench.interfaces import Array, Composer, Condition, Queries, Scorer, binary_matrix, row_counts


def _with_added(queries: Queries, added: Array) -> Queries:
    """The queries, each knowing its row of `added` too. −1 is nothing."""
    rows, places = np.nonzero(added >= 0)
    return Queries(queries.ids, queries.known + binary_matrix(rows, added[rows, places], queries.known.shape))


def _grow(best: Callable[[Queries, Array], Array], queries: Queries, sizes: Array) -> Array:
    """So many candidates for each query, each the `best` given those before it. `best` also gets the rows."""
    added = np.full((len(queries), sizes.max(initial=0)), -1)
    for step in range(added.shape[1]):
        rows = np.flatnonzero(sizes > step)
        added[rows, step] = best(_with_added(queries[rows], added[rows]), rows)
    return added


def distinct_sets(best: Callable[[Queries, int], Array], queries: Queries, count: int) -> Array:
    """So many candidates for each query, from its k `best`, such that no two end as the same set.

    One that would repeat an earlier set takes the next best in its last place, or −1 if none is left.
    """
    added = np.full((len(queries), count), -1)
    if not len(queries):
        return added
    added[:, :-1] = _grow(lambda part, _: best(part, 1)[:, 0], queries, np.full(len(queries), count - 1))
    grown, made = _with_added(queries, added), set[frozenset[int]]()
    known = np.split(grown.known.indices, grown.known.indptr[1:-1])
    for row, likeliest in enumerate(best(grown, 10)):
        rest = (last for k in [grown.known.shape[1]] for last in best(grown[row : row + 1], k)[0])
        new = (
            last
            for last in chain(likeliest, rest)
            if last >= 0 and frozenset([*known[row], last]) not in made
        )
        added[row, -1] = next(new, -1)
        made.add(frozenset([*known[row], added[row, -1]]))
    return added


def _padded(sets: Sequence[Sequence[int]], condition: Condition, sizes: Array | None) -> Array:
    """What a composer gave, without repeats or what may not be ranked, and cut to any size it was told."""
    holdout = condition.holdout.answerable
    count, candidates = holdout.targets.shape
    lists = [np.array(list(dict.fromkeys(map(int, chosen))), int) for chosen in sets]
    if len(lists) != count or any(((each < 0) | (each >= candidates)).any() for each in lists):
        raise BundleBenchError(f"A composer must give {count} lists of ids from 0 to {candidates - 1}.")
    added = np.full((count, max(1, *map(len, lists))), -1)
    for row, chosen in enumerate(lists):
        one = holdout[row : row + 1]
        allowed = True if one.candidates is None else np.isin(chosen, one.candidates.indices)
        kept = chosen[allowed & ~np.isin(chosen, one.queries.known.indices)]
        kept = kept if sizes is None else kept[: sizes[row]]
        added[row, : len(kept)] = kept
    return added


def compose(scorer: Scorer, composer: Composer | None, condition: Condition) -> Array:
    """What is added to each query that has a target, padded with −1."""
    holdout = condition.holdout.answerable
    sizes = row_counts(holdout.targets) if condition.asks == "sized set" else None
    if composer:
        told = None if sizes is None else sizes.copy()
        return _padded(composer(holdout.queries[:], told), condition, sizes)
    if sizes is None:
        examples = row_counts(condition.view.examples)
        sizes = np.maximum(int(np.median(examples[examples > 0])) - row_counts(holdout.queries.known), 1)

    def best(queries: Queries, rows: Array) -> Array:
        return rank(scorer, queries, 1, among=holdout[rows].candidates)[0][:, 0]

    return _grow(best, holdout.queries, sizes)
