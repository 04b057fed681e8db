"""The stacker's signals for ranking bundles. No whole kernel of users or of bundles is ever formed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bundlebench.interfaces import (
    Array,
    Holdout,
    Matrix,
    Queries,
    View,
    column_counts,
    keep_entries,
    row_counts,
    shuffled_ranks,
)
from bundlebench.nn import Sparse, inverse_power
from bundlebench_plugins.similarity import unit_rows
from bundlebench_plugins.stacker.shortlist import Lesson, Signals, dense_columns, entries, make_relative

RANK, BROAD_RANK, RIDGE = 256, 32, 20
MOST_LISTS = 20_000
KEPT_ITEMS = 1, 0.2, 1, 0.4, 1, 0.6, 1, 0.8, 0.2, 0.4
"""The share of the bundles' items that each fold keeps, so that the combiner bears changed bundles."""


class Profiles:
    """Unit rows: of users by their bundles, items and bundles' items, and of bundles by their items."""

    def __init__(self, view: View) -> None:
        self.bought = Sparse(view.user_bundle)
        self.x, self.y, self.z = (Sparse(unit_rows(matrix, 0.25)) for matrix in view.relations.values())
        blocks = np.array_split(np.arange(view.users), 1 + view.users // 2048)
        squares = np.concatenate(
            [(view.user_bundle[users] @ self.z.matrix).power(2).sum(1) for users in blocks]
        )
        self.xz = self.bought.scaled(inverse_power(squares, 0.5))
        """Times `z`, it gives the unit rows of XZ."""


def _column(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)[:, None]


def learn(view: View) -> dict[str, Tensor]:
    """Kernel ridge regression of X on the users' kernel ½K_x + ½K_y + K_z, through its top eigenpairs."""
    p, buyers = Profiles(view), _column(row_counts(view.user_bundle) > 0)
    ids = buyers[:, 0].nonzero()[:, 0]

    def kernel(of_buyers: Tensor) -> Tensor:
        v = of_buyers.new_zeros(view.users, of_buyers.shape[1]).index_copy_(0, ids, of_buyers)
        return (p.x @ (p.x.T @ v) + p.y @ (p.y.T @ v)) / 2 + p.xz @ (p.z @ (p.z.T @ (p.xz.T @ v)))

    basis = torch.randn(len(ids), min(RANK, len(ids)))
    for _ in range(4):
        basis = torch.linalg.qr(kernel(basis)[ids]).Q
    image = kernel(basis)
    values, rotation = torch.linalg.eigh(basis.T @ image[ids])
    bundles = Sparse(view.user_bundle[ids.numpy()]).T @ (basis @ rotation)
    return {"users": image @ rotation, "bundles": bundles / (values + RIDGE)}


class Source:
    def __init__(self, view: View, learnt: Mapping[str, Tensor]) -> None:
        self.view, self.learnt, self.profiles = view, learnt, Profiles(view)
        x, y, z = view.relations.values()
        mean_of_items = Sparse(z).row_mean().matrix
        self.popularity = _column(column_counts(x))
        self.of_bundles = [
            self.popularity,
            10 * _column(Sparse(x).row_mean().column_sums),  # light users count for more
            _column(row_counts(z)),
            *(_column(mean_of_items @ np.log1p(column_counts(relation))).expm1() for relation in (y, z)),
        ]

    def __call__(self, queries: Queries) -> Signals:
        p, users, known = self.profiles, queries.ids, entries(queries.known)
        items = dense_columns(p.y.matrix[users])
        like_bought, like_history = p.z @ dense_columns(p.xz.matrix[users] @ p.z.matrix), p.z @ items
        # Cosines with every user. A user's own adds only to the known bundles, which are cleared below.
        by_items, close = p.y @ items, (p.xz @ like_bought).pow_(3)
        spectrum, own = self.learnt["bundles"], self.learnt["users"][users]
        regression = spectrum @ own.T
        signals = [
            ("same-items", p.bought.T @ by_items),
            ("same-items", p.bought.T @ by_items**3),
            ("similar-bundles", p.bought.T @ close),
            ("like-bought", like_bought),
            ("like-history", like_history),
            ("like-history", p.z @ (p.z.T @ like_history)),
            ("neighbours-items", p.z @ (p.y.T @ close)),
            ("spectrum", regression),
            ("spectrum", spectrum[:, -BROAD_RANK:] @ own[:, -BROAD_RANK:].T),
        ]
        for _, signal in signals:
            make_relative(signal, known)
        prior = (
            regression
            + (self.popularity + 1).sqrt() / 4 * (like_bought + like_history)
            + self.popularity / 1000
        )
        of_users = [_column(row_counts(rows)).T for rows in (queries.known, self.view.user_item[users])]
        return Signals(prior, signals + [("counts", counts) for counts in self.of_bundles + of_users])


def _unbought(view: View, rest: Matrix) -> Matrix:
    """The feedback as it would be had only `rest` been bought.

    Where buying a bundle logs its items, the feedback gives training pairs away, but not held-out ones.
    """
    y, z = view.user_item, view.bundle_item
    sample = np.flatnonzero(row_counts(view.user_bundle))[:2000]
    implied = view.user_bundle[sample] @ z
    if implied.multiply(y[sample]).nnz < 0.95 * implied.nnz:
        return y
    logged = (view.user_bundle @ z > 0) > (rest @ z > 0)
    return (y > logged).astype(np.float32)


def lessons(view: View, learnt: Mapping[str, Tensor], random: np.random.Generator) -> Iterator[Lesson]:
    """Each tenth of the training pairs as labels, with signals that were computed without it."""
    x, folds = view.user_bundle, len(KEPT_ITEMS)
    users = np.repeat(np.arange(view.users), row_counts(x))
    dealt = (x.indptr[users] + shuffled_ranks(x, random)) % folds
    for fold, share in enumerate(KEPT_ITEMS):
        held = (dealt == fold) & (row_counts(x)[users] > 1)
        asked = random.permutation(np.unique(users[held]))[: MOST_LISTS // folds]
        if len(asked):
            bought = keep_entries(x, ~held)
            rest = replace(view, user_bundle=bought, user_item=_unbought(view, bought))
            thinned = replace(rest, bundle_item=Sparse(view.bundle_item).thinned(1 - share, random).matrix)
            holdout = Holdout(Queries(asked, bought[asked]), keep_entries(x, held)[asked])
            yield Source(thinned, learn(rest)), holdout
