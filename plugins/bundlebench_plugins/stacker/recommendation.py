"""The stacker's signals for ranking bundles. No whole kernel of users or of bundles is ever formed."""

from collections.abc import Callable, Iterator, Mapping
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
    binary_matrix,
    column_counts,
    keep_entries,
    row_counts,
    shuffled_ranks,
)
from bundlebench.nn import Sparse, inverse_power
from bundlebench_plugins.shared.similarity import dense_columns, unit_rows
from bundlebench_plugins.stacker.shortlist import Signals, TrainingLists, entries, make_relative

RANK, HISTORY_RANK, BROAD_RANK = 384, 128, 32
RIDGE, SHARP_RIDGE = 20, 2
DAMPING = 0.25
MOST_LISTS = 20_000
KEPT_ITEMS = (1, 1), (1, 0.2), (1, 1), (1, 0.4), (0.6, 1), (1, 0.6), (1, 1), (0.8, 0.8), (1, 0.2), (1, 0.4)
"""For each fold, the share of the bundles' items that is kept when learning, and when asked.

So the combiner meets bundles that have lost items, gained them, and swapped them.
"""


class Profiles:
    """Unit rows: of users by their bundles, items and bundles' items, and of bundles by their items."""

    def __init__(self, view: View) -> None:
        self.bought = Sparse(view.user_bundle)
        self.x, self.y, self.z = (Sparse(unit_rows(matrix, DAMPING)) for matrix in view.relations.values())
        blocks = np.array_split(np.arange(view.users), 1 + view.users // 2048)
        squares = np.concatenate(
            [(view.user_bundle[users] @ self.z.matrix).power(2).sum(1) for users in blocks]
        )
        self.xz = self.bought.scaled(inverse_power(squares, 0.5))
        """Times `z`, it gives the unit rows of XZ."""


def _column(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)[:, None]


def _eigenpairs(x: Sparse, kernel: Callable[[Tensor], Tensor], rank: int) -> dict[str, Tensor]:
    """K·Q, XᵀQ and w, for the top eigenpairs (Q, w) of a kernel K among the users who bought a bundle."""
    buyers = torch.tensor(np.flatnonzero(x.row_sums))

    def for_all_users(basis: Tensor) -> Tensor:
        return basis.new_zeros(x.shape[0], basis.shape[1]).index_copy_(0, buyers, basis)

    basis = torch.randn(len(buyers), min(rank, len(buyers)))
    for _ in range(3):
        basis = torch.linalg.qr(kernel(for_all_users(basis))[buyers]).Q
    image = kernel(for_all_users(basis))
    values, rotation = torch.linalg.eigh(basis.T @ image[buyers])
    bundles = x.T @ for_all_users(basis @ rotation)
    return {"users": image @ rotation, "bundles": bundles, "values": values}


def learn(view: View) -> dict[str, Tensor]:
    """The spectra of two kernels of users, and what the bundles hold now."""
    p = Profiles(view)

    def mixed(v: Tensor) -> Tensor:
        return (p.x @ (p.x.T @ v) + p.y @ (p.y.T @ v)) / 2 + p.xz @ (p.z @ (p.z.T @ (p.xz.T @ v)))

    def history(v: Tensor) -> Tensor:
        return p.y @ (p.z.T @ (p.z @ (p.y.T @ v)))

    spectra = {
        "mixed": _eigenpairs(p.bought, mixed, RANK),
        "history": _eigenpairs(p.bought, history, HISTORY_RANK),
    }
    learnt = {f"{name}.{part}": values for name, parts in spectra.items() for part, values in parts.items()}
    return learnt | {"contents": torch.tensor(np.stack(view.bundle_item.nonzero()))}


class Source:
    def __init__(self, view: View, learnt: Mapping[str, Tensor]) -> None:
        if len(learnt["mixed.users"]) != view.users:  # new users have no place in the spectra yet
            learnt = learn(view) | {"contents": learnt["contents"]}
        self.learnt, self.profiles = learnt, Profiles(view)
        x, y, z = view.relations.values()
        mean_of_items = Sparse(z).row_mean().matrix
        bundles, items = learnt["contents"].numpy()
        former = binary_matrix(bundles, items, z.shape)
        self.contents = Sparse(z)
        self.former = Sparse(unit_rows(former, DAMPING)) if (former != z).nnz else self.profiles.z
        self.popularity = _column(column_counts(x))
        self.of_bundles = [
            self.popularity,
            10 * _column(Sparse(x).row_mean().column_sums),  # light users count for more
            *(_column(row_counts(relation)) for relation in (z, self.former.matrix)),
            *(_column(mean_of_items @ np.log1p(column_counts(relation))).expm1() for relation in (y, z)),
        ]

    def regression(self, kernel: str, users: Array, ridge: float, rank: int = RANK) -> Tensor:
        """Kernel ridge regression of X, through the kernel's top eigenpairs."""
        own, bundles, values = (
            self.learnt[f"{kernel}.{part}"][..., -rank:] for part in ("users", "bundles", "values")
        )
        return bundles @ (own[users] / (values + ridge)).T

    def __call__(self, queries: Queries) -> Signals:
        p, former, users, known = self.profiles, self.former, queries.ids, entries(queries.known)
        history, bought = p.y.matrix[users], p.xz.matrix[users]
        items = dense_columns(history)

        def likeness(z: Sparse) -> tuple[Tensor, Tensor]:
            return z @ dense_columns(bought @ z.matrix), z @ items

        like_bought, like_history = likeness(p.z)
        former_bought, former_history = (
            (like_bought.clone(), like_history.clone()) if former is p.z else likeness(former)
        )
        # Cosines with every user. A user's own adds only to the known bundles, which are cleared below.
        by_items, by_bundles = p.y @ items, p.xz @ like_bought
        same_items, similar_bundles = p.bought.T @ by_items**3, p.bought.T @ by_bundles**3
        regression = self.regression("mixed", users, RIDGE)
        absolute = [
            ("spectrum", 20 * regression),
            ("like-history", 20 * like_history),
            ("like-history", self.contents @ items.sign()),
            ("former-contents", 20 * former_history),
        ]
        relative = [
            ("same-items", p.bought.T @ by_items),
            ("same-items", same_items),
            ("similar-bundles", similar_bundles),
            ("like-bought", like_bought),
            ("like-history", like_history),
            ("like-history", p.z @ (p.z.T @ like_history)),
            ("former-contents", former_history),
            ("former-contents", former_bought),
            ("former-contents", former @ (former.T @ regression)),
            ("spectrum", regression),
            ("spectrum", self.regression("mixed", users, SHARP_RIDGE)),
            ("spectrum", self.regression("mixed", users, RIDGE, BROAD_RANK)),
            ("spectrum", self.regression("history", users, RIDGE)),
        ]
        for _, signal in relative:
            make_relative(signal, known)
        by_contents = (self.popularity + 1).sqrt() / 4 * (like_bought + like_history)
        prior = regression + same_items + similar_bundles + by_contents + self.popularity / 1000
        of_users = [_column(row_counts(rows)).T for rows in (queries.known, history)]
        return Signals(prior, relative + absolute + [("counts", each) for each in self.of_bundles + of_users])


def _unbought(view: View, rest: Matrix) -> Matrix:
    """The feedback as it would be had only `rest` been bought.

    Where buying a bundle logs its items, the feedback gives training pairs away, but not held-out ones.
    A logged item cannot be told from one that was also bought alone, so only what `rest` implies is kept.
    """
    y, z = view.user_item, view.bundle_item
    sample = np.flatnonzero(row_counts(view.user_bundle))[:2000]
    implied = view.user_bundle[sample] @ z
    if implied.multiply(y[sample]).nnz < 0.95 * implied.nnz:
        return y
    unbundled = keep_entries(y, column_counts(z)[y.indices] == 0)
    return (unbundled + rest @ z > 0).astype(np.float32).sorted_indices()


def training_lists(
    view: View, learnt: Mapping[str, Tensor], random: np.random.Generator
) -> Iterator[TrainingLists]:
    """Each tenth of the training pairs as labels, with signals that were computed without it."""
    x, folds = view.user_bundle, len(KEPT_ITEMS)
    users = np.repeat(np.arange(view.users), row_counts(x))
    dealt = (x.indptr[users] + shuffled_ranks(x, random)) % folds
    for fold, shares in enumerate(KEPT_ITEMS):
        held = (dealt == fold) & (row_counts(x)[users] > 1)
        asked = random.permutation(np.unique(users[held]))[: MOST_LISTS // folds]
        if len(asked):
            bought = keep_entries(x, ~held)
            rest = replace(view, user_bundle=bought, user_item=_unbought(view, bought))
            before, now = (
                replace(rest, bundle_item=Sparse(view.bundle_item).thinned(1 - share, random).matrix)
                for share in shares
            )
            holdout = Holdout(Queries(asked, bought[asked]), keep_entries(x, held)[asked])
            yield Source(now, learn(before)), holdout
