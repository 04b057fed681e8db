"""Why a candidate was suggested, as a count that can be checked against the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from bundlebench.interfaces import Array, Matrix, Queries, View, binary_matrix, row_counts
from bundlebench_plugins.shared.similarity import words

type Reason = tuple[str, str | None, int]
"""A sentence, and the role and id of the item or bundle whose name goes at its `{}`."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a candidate has in common with an anchor, which is one of the query's items or bundles."""

    signals: tuple[str, ...]
    """Those that it speaks for."""
    sentence: str
    """With `{n}` for the count, `{s}` for its plural, and `{{}}` for the anchor's name."""
    of_candidates: Matrix
    of_anchors: Matrix
    role: str | None = None
    anchors: Matrix | None = None
    """For each user, the anchors. None is what the query knows."""

    @cached_property
    def _lengths(self) -> Array:
        return np.sqrt(np.maximum(row_counts(self.of_anchors), 1))

    def reasons(self, query: int, known: Matrix, candidates: Array) -> list[Reason | None]:
        """For each candidate, the count with the anchor that is most like it. None if that is 0."""
        anchors = (known if self.anchors is None else self.anchors[[query]]).indices
        if not len(anchors):
            return [None] * len(candidates)
        counts = (self.of_candidates[candidates] @ self.of_anchors[anchors].T).toarray()
        best = (counts / self._lengths[anchors]).argmax(1)
        return [
            _reason(self.sentence, int(row[at]), self.role, int(anchors[at])) if row[at] else None
            for row, at in zip(counts, best, strict=True)
        ]


def _reason(sentence: str, count: int, role: str | None = None, anchor: int = -1) -> Reason:
    return sentence.format(n=f"{count:,}", s="" if count == 1 else "s"), role, anchor if role else -1


def _having(terms: Sequence[Sequence[str]]) -> Matrix:
    """Rows × the distinct terms."""
    numbers: dict[str, int] = {}
    columns = [numbers.setdefault(term, len(numbers)) for row in terms for term in row]
    rows = np.repeat(np.arange(len(terms)), [len(row) for row in terms])
    return binary_matrix(rows, columns, (len(terms), len(numbers)))


def _for_items(view: View, noun: str) -> list[Evidence]:
    def shared(signals: tuple[str, ...], sentence: str, of_items: Matrix) -> Evidence:
        return Evidence(signals, sentence, of_items, of_items, "item")

    return [
        shared(
            ("pairs", "recent-pairs", "bundled", "close-bundles", "regression"),
            f"In {{n}} {noun}{{s}} with {{{{}}}}",
            view.bundle_item.T.tocsr(),
        ),
        shared(
            ("feedback", "close-users"), "Chosen by {n} user{s} who also chose {{}}", view.user_item.T.tocsr()
        ),
        shared(
            ("words", "letters", "nearest", "text-vectors", "bundled-alike"),
            "Shares {n} word{s} with {{}}",
            _having([words(text.lower()) for text in view.texts or [""] * view.items]),
        ),
        shared(
            ("category",),
            "In the same category as {{}}",
            _having([[name] if name else [] for name in view.categories or [""] * view.items]),
        ),
    ]


def _for_bundles(view: View) -> list[Evidence]:
    x, y, z = view.relations.values()
    buyers, itself = x.T.tocsr(), csr_array(eye_array(view.users))
    return [
        Evidence(
            ("spectrum", "similar-bundles"),
            "Bought by {n} user{s} who also bought {{}}",
            buyers,
            buyers,
            "bundle",
        ),
        Evidence(("like-bought", "nearest"), "Shares {n} item{s} with {{}}", z, z, "bundle"),
        Evidence(
            ("like-history", "former-contents"), "Has {n} item{s} of the user's history", z, y, None, itself
        ),
        Evidence(
            ("same-items",), "Bought by {n} user{s} who also chose {{}}", buyers, y.T.tocsr(), "item", y
        ),
    ]


class StrongestEvidence:
    """An explainer. `shares` gives, for one query and some candidates, what each signal did for each."""

    def __init__(self, view: View, shares: Callable[[Queries, Array], Mapping[str, Any]]) -> None:
        noun = "order" if view.orders else "bundle"
        if view.task == "construction":
            self.evidence, self.sold = _for_items(view, noun), f"In {{n}} {noun}{{s}} in all"
        else:
            self.evidence, self.sold = _for_bundles(view), "Bought by {n} user{s} in all"
        self.sales, self.shares = view.examples.sum(0), shares

    @classmethod
    def among(cls, view: View, *signals: str) -> StrongestEvidence:
        """For a method that rests on these signals, the first the most."""
        return cls(view, lambda *_: {name: -place for place, name in enumerate(signals)})

    def __call__(self, queries: Queries, rows: Array, candidates: Array) -> list[Reason]:
        found = dict[int, Reason]()
        for row in np.unique(rows):
            places = np.flatnonzero(rows == row)
            found.update(zip(places, self._reasons(queries[row : row + 1], candidates[places]), strict=True))
        return [found[place] for place in range(len(rows))]

    def _reasons(self, query: Queries, candidates: Array) -> list[Reason]:
        """For each candidate, of the evidence that it has, that whose signals did the most."""
        shares, none = self.shares(query, candidates), np.zeros(len(candidates))
        used = [evidence for evidence in self.evidence if shares.keys() & evidence.signals]
        found = [evidence.reasons(query.ids[0], query.known, candidates) for evidence in used]
        strengths = [sum((shares.get(name, 0) for name in evidence.signals), none) for evidence in used]
        found.append(
            [_reason(self.sold, count) if count else None for count in self.sales[candidates].astype(int)]
        )
        strengths.append(none + shares.get("sales", -np.inf))
        strongest_first = np.argsort(-np.array(strengths).T, 1, kind="stable")
        return [
            next(filter(None, (found[kind][at] for kind in kinds)), ("No direct evidence", None, -1))
            for at, kinds in enumerate(strongest_first)
        ]
