"""The stacker's signals for ranking items.

None counts an item's training bundles. Where the catalogue holds only bundled items, an item in no training
bundle must be in a held-out one, and a count would give that away.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from bundlebench.interfaces import (
    Array,
    Holdout,
    Matrix,
    Queries,
    View,
    keep_entries,
    row_counts,
    shuffled_ranks,
)
from bundlebench.nn import Sparse, normalise
from bundlebench_plugins.shared.similarity import (
    Cosine,
    dense_columns,
    has_words,
    inner_products,
    nearest,
    tfidf,
    unit_rows,
)
from bundlebench_plugins.stacker.shortlist import Signals, TrainingLists, entries, make_relative

NEIGHBOURS, MOST_ITEMS_WITH_NEIGHBOURS = 100, 100_000
CUTS, MOST_LISTS = 4, 8000


class Hidden(NamedTuple):
    """For each training query, what it must not see."""

    bundles: Matrix
    users: Matrix


def _vectors(view: View) -> dict[str, Tensor]:
    """Ready-made features, centred so that unrelated items have a cosine near 0."""
    found = {name: torch.tensor(view.features[name]) for name in ("text", "media") if name in view.features}
    return {f"{name}-vectors": normalise(rows.sub_(rows.mean(0))) for name, rows in found.items()}


def learn(view: View) -> dict[str, Tensor]:
    """Each item's nearest items by content. Finding them is quadratic, so a huge catalogue goes without."""
    if view.items > MOST_ITEMS_WITH_NEIGHBOURS:
        return {}
    if has_words(view.texts):
        cosines, ids = nearest(Cosine(tfidf(view.texts or ())).with_rows, view.items, NEIGHBOURS)
    elif (rows := next(iter(_vectors(view).values()), None)) is not None:
        cosines, ids = nearest(lambda items: (rows[items] @ rows.T).numpy(), view.items, NEIGHBOURS)
    else:
        return {}
    return {"neighbours": ids.int(), "cosines": cosines.clamp_min(0)}


class Source:
    def __init__(self, view: View, learnt: Mapping[str, Tensor]) -> None:
        texts = {"words": (view.texts, 0), "letters": (view.texts, 4), "category": (view.categories, 0)}
        self.terms = {
            name: Sparse(tfidf(text or (), letters))
            for name, (text, letters) in texts.items()
            if has_words(text)
        }
        self.vectors = _vectors(view)
        self.bundles = Sparse(unit_rows(view.bundle_item))
        self.by_users = {
            "feedback": (Sparse(unit_rows(view.user_item.T.tocsr(), 0.5)), 1),
            "close-users": (Sparse(unit_rows(view.user_item)).T, 3),
        }
        self.alike = None
        if learnt:
            weights, ids = learnt["cosines"].numpy() ** 3, learnt["neighbours"].numpy()
            starts = np.arange(view.items + 1, dtype=np.int32) * ids.shape[1]
            self.alike = Sparse(
                csr_array((weights.ravel(), ids.ravel(), starts), (view.items,) * 2)
            ).row_mean()

    def __call__(self, queries: Queries, hidden: Hidden | None = None) -> Signals:
        mean = Sparse(queries.known).row_mean()
        query, known = dense_columns(mean.matrix), entries(queries.known)

        def through_bundles(items: Tensor, power: int) -> Tensor:
            affinity = self.bundles @ items
            if hidden:
                affinity[entries(hidden.bundles)] = 0
            return self.bundles.T @ affinity.pow_(power)

        def through_users(items: Sparse, power: int) -> Tensor:
            affinity = mean.matrix @ items.matrix
            if hidden:
                affinity = affinity - affinity.multiply(hidden.users)
            affinity.data **= power
            return inner_products(items, affinity)

        cosines = {name: rows @ dense_columns(mean.matrix @ rows.matrix) for name, rows in self.terms.items()}
        cosines |= {name: rows @ (mean @ rows).T for name, rows in self.vectors.items()}
        votes = {name: through_users(*how) for name, how in self.by_users.items()}
        votes |= {"bundled": through_bundles(query, 1), "close-bundles": through_bundles(query, 3)}
        if self.alike:
            votes["bundled-alike"] = self.alike.T @ through_bundles(self.alike @ (self.alike.T @ query), 1)

        prior = torch.zeros_like(query)
        for signal in (cosines | votes).values():
            prior.addcdiv_(
                signal, (signal.square().mean(0) - signal.mean(0).square()).clamp_min(1e-30).sqrt()
            )
        features = [(name, signal.clone()) for name, signal in cosines.items()]
        features += [(name, make_relative(signal, known)) for name, signal in (cosines | votes).items()]
        return Signals(prior, [*features, ("counts", torch.tensor(row_counts(queries.known)).float()[None])])


def _holders(sets: Matrix, item_holder: Matrix, share: float) -> Matrix:
    """For each set, the users or bundles that have at least this share of its items."""
    shared = sets @ item_holder
    return keep_entries(shared, shared.data >= np.repeat(share * row_counts(sets), row_counts(shared))) > 0


def cut_in_two(bundles: Matrix, ids: Array, random: np.random.Generator) -> Holdout:
    cut = bundles[ids]
    target = shuffled_ranks(cut, random) < np.repeat(row_counts(cut) // 2, row_counts(cut))
    return Holdout(Queries(ids, keep_entries(cut, ~target)), keep_entries(cut, target))


def training_lists(
    view: View, learnt: Mapping[str, Tensor], random: np.random.Generator
) -> Iterator[TrainingLists]:
    """Training bundles cut in two at random.

    Each is kept from what a held-out bundle could not see: its copies, its owner's other bundles, and
    feedback that restates it. Or the combiner would learn to trust signals that are gone at test time.
    """
    source, (buyers, item_user, item_bundle) = (
        Source(view, learnt),
        (m.T.tocsr() for m in view.relations.values()),
    )
    has_owners = row_counts(buyers).max(initial=0) == 1

    def signals(queries: Queries) -> Signals:
        whole, own_buyers = view.bundle_item[queries.ids], buyers[queries.ids]
        bundles, users = _holders(whole, item_bundle, 1), _holders(whole, item_user, 0.8)
        if has_owners:
            bundles = bundles + own_buyers @ view.user_bundle
        # Strangers often have the same two or three items, but seldom the same five.
        users = users.multiply(own_buyers > 0) + users.multiply(row_counts(whole)[:, None] >= 5)
        return source(queries, Hidden(bundles, users.tocsr()))

    ids = random.permutation(np.tile(np.flatnonzero(row_counts(view.bundle_item) > 1), CUTS))[:MOST_LISTS]
    yield signals, cut_in_two(view.bundle_item, ids, random)
