"""The stacker's signals for ranking bundles, and its folds of training pairs."""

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
    column_counts,
    keep_entries,
    row_counts,
    shuffled_ranks,
)
from bundlebench.nn import Sparse, inverse_power
from bundlebench_plugins.shared.similarity import InnerProducts, dense_columns, unit_rows
from bundlebench_plugins.stacker.matrices import (
    Operator,
    floats,
    for_entries,
    logs_purchases,
    neighbours,
    packed,
    unpacked,
)
from bundlebench_plugins.stacker.narrow import Narrow
from bundlebench_plugins.stacker.stack import Fold, Signals, SignalSource

RANK, HISTORY_RANK, BROAD_RANK = 384, 128, 32
RIDGE, SHARP_RIDGE = 20, 2
DAMPING = 0.25
LISTS_PER_FOLD, COLD_FOLDS, LISTS_PER_COLD_FOLD = 2000, 6, 1200
KEPT_ITEMS = (1, 1), (1, 0.2), (1, 1), (1, 0.4), (0.6, 1), (1, 0.6), (1, 1), (0.8, 0.8), (1, 0.2), (1, 0.4)
"""For each fold, the share of the bundles' items that is kept when learning, and when asked.

So the network meets bundles that have lost items, gained them, and swapped them.
"""


class Profiles:
    """Unit rows: of users by their bundles, items and bundles' items, and of bundles by their items."""

    def __init__(self, view: View) -> None:
        self.bought = Operator(view.user_bundle)
        self.x, self.y, self.z = (Operator(unit_rows(matrix, DAMPING)) for matrix in view.relations.values())
        blocks = np.array_split(np.arange(view.users), 1 + view.users // 2048)
        squares = np.concatenate([_squares(view.user_bundle[users] @ self.z.matrix) for users in blocks])
        self.xz = Operator(self.bought.scaled(inverse_power(squares, 0.5)).matrix)
        """Times `z`, it gives the unit rows of XZ."""


def _squares(rows: Matrix) -> Array:
    rows.data **= 2
    return Sparse(rows).row_sums


def _eigenpairs(x: Sparse, kernel: Callable[[Tensor], Tensor], rank: int) -> dict[str, Tensor]:
    """K·Q, XᵀQ and w, for the top eigenpairs (Q, w) of a kernel K among the users who bought a bundle."""
    buyers = torch.tensor(np.flatnonzero(x.row_sums))

    def for_all_users(basis: Tensor) -> Tensor:
        return basis.new_zeros(x.shape[0], basis.shape[1]).index_copy_(0, buyers, basis)

    def times(basis: Tensor) -> Tensor:
        return torch.cat([kernel(for_all_users(part)) for part in basis.split(64, 1)], 1)

    basis = torch.randn(len(buyers), min(rank, len(buyers)))
    for _ in range(3):
        basis = torch.linalg.qr(times(basis)[buyers]).Q
    image = times(basis)
    values, rotation = torch.linalg.eigh(basis.T @ image[buyers])
    bundles = x.T @ for_all_users(basis @ rotation)
    return {"users": image @ rotation, "bundles": bundles, "values": values}


def _spectra(view: View) -> dict[str, Array]:
    """Of two kernels of users, neither of which is ever formed."""
    p = Profiles(view)

    def mixed(v: Tensor) -> Tensor:
        return (p.x @ (p.x.T @ v) + p.y @ (p.y.T @ v)) / 2 + p.xz @ (p.z @ (p.z.T @ (p.xz.T @ v)))

    def history(v: Tensor) -> Tensor:
        return p.y @ (p.z.T @ (p.z @ (p.y.T @ v)))

    spectra = {
        "mixed": _eigenpairs(p.bought, mixed, RANK),
        "history": _eigenpairs(p.bought, history, HISTORY_RANK),
    }
    learnt = {
        f"{name}.{part}": values.numpy() for name, parts in spectra.items() for part, values in parts.items()
    }
    return learnt | packed("contents", view.bundle_item)


def learn(view: View) -> dict[str, Array]:
    """The spectra, what the bundles hold now, and each bundle's nearest others by that."""
    nearest = neighbours(InnerProducts(unit_rows(view.bundle_item, DAMPING)).with_rows, view.bundles)
    others = keep_entries(nearest, nearest.indices != for_entries(nearest, np.arange(view.bundles)))
    return _spectra(view) | packed("nearest", others)


def _relative(signal: Tensor) -> Tensor:
    return signal / signal.abs().mean(0).clamp_min(1e-12)


class Source:
    def __init__(self, view: View, learnt: Mapping[str, Array]) -> None:
        former, self.nearest = unpacked("contents", learnt), Operator(unpacked("nearest", learnt))
        if len(learnt["mixed.users"]) != view.users:  # new users have no place in the spectra yet
            learnt = _spectra(view)
        self.spectra = {
            kernel: [learnt[f"{kernel}.{part}"] for part in ("users", "bundles", "values")]
            for kernel in ("mixed", "history")
        }
        self.profiles = p = Profiles(view)
        x, y, z = view.relations.values()
        self.former = Operator(unit_rows(former, DAMPING)) if (former != z).nnz else p.z
        self.mean_of_items = Operator(Sparse(z).row_mean().matrix)
        self.sales = floats(buyers := column_counts(x))

        warm, items_sales = np.sign(buyers), z.T @ buyers
        of_items = (column_counts(y), column_counts(z), items_sales)
        # A bundle's cosines with all the others, and the cubes of those with its nearest, weigh their sales.
        summed = [
            p.z.matrix @ (p.z.matrix.T @ each) - each * (row_counts(z) > 0)
            for each in (np.log1p(buyers), warm)
        ]
        near = self.nearest.matrix
        of_bundles = [
            p.bought.row_mean().column_sums,  # light users count for more
            *(row_counts(contents) for contents in (z, former)),
            *(np.expm1(self.mean_of_items.matrix @ np.log1p(counts)) for counts in of_items),
            *(np.maximum(each, 1e-3) for each in summed),
            np.expm1(near @ np.log1p(buyers) / (near @ warm + 1e-9)),
            np.cbrt(near.multiply(warm).max(1).toarray().ravel()),
        ]
        self.of_bundles = [("counts", floats(values)) for values in of_bundles]

    def regression(self, kernel: str, users: Array, ridge: float, rank: int = RANK) -> Tensor:
        """Kernel ridge regression of X, through the kernel's top eigenpairs."""
        own, bundles, values = (part[..., -rank:] for part in self.spectra[kernel])
        return torch.from_numpy(bundles @ (own[users] / (values + ridge)).T)

    def __call__(self, queries: Queries) -> Signals:
        """Sparse products give bundles × queries, so the signals are turned at the end."""
        p, former, users = self.profiles, self.former, queries.ids
        history, bought = p.y.matrix[users], p.xz.matrix[users]
        items = dense_columns(history)

        def likeness(z: Sparse) -> tuple[Tensor, Tensor]:
            return z @ dense_columns(bought @ z.matrix), z @ items

        like_bought, like_history = now = likeness(p.z)
        former_bought, former_history = now if former is p.z else likeness(former)
        by_items, by_bundles = p.y @ items, p.xz @ like_bought
        for cosines in (by_items, by_bundles):
            cosines[users, np.arange(len(users))] = 0
        regression, boost = self.regression("mixed", users, RIDGE), self.sales.sqrt()[:, None] + 1
        share = self.mean_of_items @ items.sign()
        close = by_items**3
        votes = [
            ("same-items", p.bought.T @ close),
            ("same-items", p.z @ (p.y.T @ close)),
            ("similar-bundles", p.bought.T @ by_bundles**3),
            ("spectrum", regression.clamp_min(0).square_()),
            ("like-bought", like_bought),
            ("like-history", like_history),
            ("like-history", share.square().square_().square_()),
            ("former-contents", former_bought * boost),
            ("former-contents", former_history * boost),
            ("nearest", self.nearest @ dense_columns(p.bought.matrix[users])),
            ("nearest", (self.nearest @ regression).clamp_min_(0)),
        ]
        relative = [
            ("same-items", p.bought.T @ by_items),
            ("like-history", p.z @ (p.z.T @ like_history)),
            ("former-contents", former @ (former.T @ regression)),
            ("spectrum", regression),
            ("spectrum", self.regression("mixed", users, SHARP_RIDGE)),
            ("spectrum", self.regression("mixed", users, RIDGE, BROAD_RANK)),
            ("spectrum", self.regression("history", users, RIDGE)),
        ]
        features = [("like-history", share), *((name, _relative(values)) for name, values in relative)]
        of_users = [("counts", floats(row_counts(rows))[:, None]) for rows in (bought, history)]
        return Signals(
            [*((name, values.T) for name, values in votes), ("sales", self.sales)],
            [*((name, values.T) for name, values in features), *self.of_bundles, *of_users],
        )


def cold_bundles(view: View) -> Array:
    return np.flatnonzero(column_counts(view.user_bundle) == 0)


def among(signals: Signals, bundles: Array) -> Signals:
    """A copy with only these candidates."""
    ids = torch.from_numpy(bundles)

    def limited(signal: Tensor | Narrow) -> Tensor:
        assert isinstance(signal, Tensor)
        return signal[..., ids] if signal.shape[-1] > 1 else signal.clone()

    return signals.map(lambda named: [(name, limited(signal)) for name, signal in named])


def _without(view: View, held: Array) -> View:
    """The view as it would be had the flagged pairs not been bought.

    A logged item cannot be told from one that was also bought alone, so only what the rest implies is kept.
    """
    x, y, z = view.relations.values()
    rest = keep_entries(x, ~held)
    if logs_purchases(view):
        unbundled = keep_entries(y, column_counts(z)[y.indices] == 0)
        y = (unbundled + rest @ z > 0).astype(np.float32).sorted_indices()
    return replace(view, user_bundle=rest, user_item=y)


def _holdout(x: Matrix, held: Array, most: int, random: np.random.Generator) -> Holdout:
    targets = keep_entries(x, held)
    asked = random.permutation(np.flatnonzero(row_counts(targets)))[:most]
    return Holdout(Queries(asked, keep_entries(x, ~held)[asked]), targets[asked])


def folds(view: View, learnt: Mapping[str, Array], random: np.random.Generator) -> Iterator[Fold]:
    """Each tenth of the training pairs as labels, with signals that were computed without it."""
    x = view.user_bundle
    dealt = (for_entries(x, x.indptr[:-1]) + shuffled_ranks(x, random)) % len(KEPT_ITEMS)
    for fold, shares in enumerate(KEPT_ITEMS):
        if (held := (dealt == fold) & for_entries(x, row_counts(x) > 1)).any():
            rest = _without(view, held)
            before, now = (
                replace(rest, bundle_item=Sparse(view.bundle_item).thinned(1 - share, random).matrix)
                for share in shares
            )
            yield Source(now, {**learnt, **_spectra(before)}), _holdout(x, held, LISTS_PER_FOLD, random)


def _limited(source: SignalSource, bundles: Array) -> SignalSource:
    return lambda queries: among(source(queries), bundles)


def cold_folds(view: View, learnt: Mapping[str, Array], random: np.random.Generator) -> Iterator[Fold]:
    """Whole bundles lose their buyers, a part at a time, and only they are candidates."""
    x = view.user_bundle
    warm = random.permutation(np.flatnonzero(column_counts(x)))
    size = len(warm) // COLD_FOLDS
    for part in warm[: size * COLD_FOLDS].reshape(COLD_FOLDS, size) if size > 1 else ():
        rest = _without(view, held := np.isin(x.indices, part))
        asked = _holdout(x, held, LISTS_PER_COLD_FOLD, random)
        holdout = Holdout(Queries(asked.queries.ids, asked.queries.known[:, part]), asked.targets[:, part])
        yield _limited(Source(rest, {**learnt, **_spectra(rest)}), part), holdout
