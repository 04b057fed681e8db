"""The stacker's signals for ranking items, and its folds of training bundles."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import vstack
from torch import Tensor

from bundlebench.interfaces import (
    Array,
    Holdout,
    Matrix,
    Queries,
    View,
    by_popularity,
    column_counts,
    keep_entries,
    row_counts,
    shuffled_ranks,
)
from bundlebench.nn import Sparse, inverse_power, normalise
from bundlebench_plugins.shared.similarity import (
    InnerProducts,
    has_words,
    inner_products,
    reweighted_products,
    tfidf,
    unit_rows,
    with_values,
)
from bundlebench_plugins.stacker.matrices import (
    floats,
    for_entries,
    logs_purchases,
    neighbours,
    packed,
    unpacked,
)
from bundlebench_plugins.stacker.narrow import Narrow, Subset
from bundlebench_plugins.stacker.stack import Fold, Named, Signals

MOST_ITEMS_WITH_NEIGHBOURS = 50_000
"""Finding them is quadratic."""
COMMON_RUN = 500
"""A run of letters that more items have says little, and would take most of the time."""
MOST_HOLDERS, MOST_CLOSE_USERS = 2000, 200
"""How many bundles or users one item reaches, and how many users may vote as close ones."""
FEW_HELD = 0.25
"""Where bundles or users hold less than this share of the catalogue, their votes leave the rest of it out."""
PRIOR_HOLDERS = 5
"""Added to an item's holders, so that a pair that was seen once is no certainty."""
MOST_REGRESSED, FEEDBACK_WEIGHT, RIDGE = 1500, 0.1, 200
MEMORIES = 0.2, 0.03
"""The shares of the orders over which an order's weight falls to 1/e."""
PARTS, CUTS = 10, 8
MOST_LISTS, LEAST_LISTS, WORK = 16_000, 2000, 6e9
"""A list takes time in proportion to the data, so large data gets fewer."""


def _vectors(view: View) -> dict[str, Tensor]:
    """Ready-made features, centred so that unrelated items have a cosine near 0."""
    found = {name: torch.tensor(view.features[name]) for name in ("text", "media") if name in view.features}
    return {f"{name}-vectors": normalise(rows.sub_(rows.mean(0))) for name, rows in found.items()}


def counts_are_safe(view: View) -> bool:
    """Whether an item's number of training bundles is honest evidence.

    Where most items occur once, the catalogue is little more than the bundles' items. An item in no training
    bundle must then be in a held-out one, and a count would give that away.
    """
    counts = column_counts(view.bundle_item)
    return view.orders or bool(np.sum(counts == 1) < counts.sum() / 4)


def learn(view: View) -> dict[str, Array]:
    """The items' terms, and each item's nearest by content."""
    found = {}
    if has_words(view.texts):
        found["words"], runs = (tfidf(view.texts or (), letters) for letters in (0, 4))
        found["letters"] = keep_entries(runs, column_counts(runs)[runs.indices] <= COMMON_RUN)
    if has_words(view.categories):
        found["category"] = tfidf(view.categories or ())
    if view.items <= MOST_ITEMS_WITH_NEIGHBOURS:
        if "words" in found:
            found["nearest"] = neighbours(InnerProducts(found["words"]).with_rows, view.items)
        elif (rows := next(iter(_vectors(view).values()), None)) is not None:
            found["nearest"] = neighbours(lambda items: (rows[items] @ rows.T).numpy(), view.items)
    learnt = {"counts": np.array([counts_are_safe(view)])}
    for name, matrix in found.items():
        learnt |= packed(name, matrix)
    return learnt


class Content:
    """What the items themselves say. No fold changes it."""

    def __init__(self, view: View, learnt: Mapping[str, Array]) -> None:
        names = (name for name in ("words", "letters", "category", "nearest") if f"{name}.data" in learnt)
        self.terms = {name: Sparse(unpacked(name, learnt)) for name in names}
        self.nearest, self.vectors = self.terms.pop("nearest", None), _vectors(view)
        self.spread = self.nearest.row_mean() if self.nearest else None

    def __call__(self, mean: Matrix) -> Signals:
        votes = [(name, inner_products(rows, mean @ rows.matrix).T) for name, rows in self.terms.items()]
        cosines = [(name, (Sparse(mean) @ rows) @ rows.T) for name, rows in self.vectors.items()]
        votes += [(name, values.clamp_min(0).pow_(3)) for name, values in cosines]
        if self.nearest:
            votes.append(("nearest", torch.from_numpy((mean @ self.nearest.matrix).toarray())))
        return Signals(votes, cosines)


class Holders:
    """Bundles, or users, as sets of items. A query reaches those that hold its items, and they vote."""

    def __init__(self, sets: Matrix) -> None:
        self.of_items = every = sets.T.tocsr()
        # A best seller would reach most of them, and its last few thousand say as much.
        from_the_end = for_entries(every, every.indptr[1:]) - np.arange(every.nnz)
        self.reachable = keep_entries(every, from_the_end <= MOST_HOLDERS)
        self.counts, self.sizes = row_counts(every), row_counts(sets)
        self.rarity = inverse_power(self.counts + 1, 0.5)
        self.unit = inverse_power(sets @ self.rarity, 0.5)
        items = np.arange(len(self.counts))
        if np.count_nonzero(self.counts) < FEW_HELD * len(items):
            items = np.union1d(np.flatnonzero(self.counts), [0])  # or there might be none
            sets, every = sets[:, items], every[items]
        self.held, self.of_held = Subset(items, len(self.counts)), Sparse(every)
        self.of_held.T = Sparse(sets)

    def reached(self, known: Matrix, of_items: Array) -> Matrix:
        """The weights are positive, so whichever they are, the same entries are stored."""
        return with_values(known, of_items[known.indices]) @ self.reachable

    def votes(self, voters: Matrix, *weightings: Array) -> list[Tensor]:
        """Queries × the items that are `held`."""
        weights = [each.astype(np.float32, copy=False) for each in weightings]
        return [votes.T for votes in reweighted_products(self.of_held, voters, weights)]

    def cosines(self, known: Matrix) -> Matrix:
        """Of each query with each set. Rare items count for more."""
        shared = self.reached(known, self.rarity)
        shared.data *= self.unit[shared.indices] * for_entries(
            shared, inverse_power(known @ self.rarity, 0.5)
        )
        return shared


class Pairs:
    """The weighted share of an item's holders that have the candidate, summed over the query's items."""

    def __init__(self, holders: Holders, weights: Array) -> None:
        self.holders, self.per_holder = holders, 1 / (holders.reachable @ weights + PRIOR_HOLDERS)
        # A small set says more about each of its pairs than a large one.
        self.per_pair = weights / np.maximum(holders.sizes - 1, 1, dtype=np.float32)

    def __call__(self, known: Matrix) -> Array:
        """The weight of each holder that a query reaches."""
        reached = self.holders.reached(known, self.per_holder)
        return np.asarray(reached.data * self.per_pair[reached.indices])


class Regression:
    """EASE among the most popular items: a ridge regression of each on the others."""

    def __init__(self, bundles: Matrix, feedback: Matrix) -> None:
        counts = column_counts(bundles) + FEEDBACK_WEIGHT * column_counts(feedback)
        self.popular = np.sort(by_popularity(counts)[-MOST_REGRESSED:])
        self.fitted_for = Subset(self.popular, len(counts))
        sets = vstack([bundles[:, self.popular], FEEDBACK_WEIGHT**0.5 * feedback[:, self.popular]], "csr")
        items, ids = InnerProducts(sets.T.tocsr().astype(np.float32)), np.arange(len(self.popular))
        parts = np.array_split(ids, 1 + len(ids) // 128)
        gram = torch.cat([torch.from_numpy(items.with_rows(part)) for part in parts])
        gram.diagonal().add_(RIDGE)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).T
        self.weights = inverse.div_(-inverse.diagonal()).fill_diagonal_(0)

    def __call__(self, mean: Matrix) -> tuple[Tensor | Narrow, Tensor | Narrow]:
        """The fitted values, and the squares of the positive ones."""
        fitted = Sparse(mean[:, self.popular]) @ self.weights
        return self.fitted_for.signal(fitted), self.fitted_for.signal(fitted.relu().square_())


def _regulars(view: View) -> Matrix:
    """The feedback of someone who ordered once is that order again, and most users of a till are such."""
    x, y, z = view.relations.values()
    once = x @ row_counts(z) * (row_counts(x) == 1)
    return keep_entries(y, for_entries(y, row_counts(y) > np.maximum(once, 1))) if view.orders else y


class Source:
    def __init__(self, view: View, learnt: Mapping[str, Array], content: Content | None = None) -> None:
        self.content = content or Content(view, learnt)
        feedback = _regulars(view)
        self.bundles, self.users = bundles, users = Holders(view.bundle_item), Holders(feedback)
        self.rarity = floats(bundles.rarity)[bundles.held.ids]
        age = np.linspace(1, 0, view.bundles, dtype=np.float32)
        self.recency = [np.exp(-age / memory) for memory in MEMORIES if view.by_time]
        weightings = [np.ones_like(age), *self.recency]
        self.pairs = [Pairs(bundles, weights) for weights in weightings]
        self.users_pairs = Pairs(users, np.ones(view.users, np.float32))
        self.sales: Named = []
        self.company: Named = []
        self.unit_bundles = None
        if learnt["counts"][0]:
            # Of curated bundles, an item in none counts as in one, so that nothing gives it away.
            least = 0.1 if view.orders else 1
            sold = [(bundles.of_items @ w, w.sum()) for w in weightings] + [
                (users.counts, users.counts.sum())
            ]
            self.sales = [
                ("sales", floats(np.maximum(sales, least) / max(total, 1))) for sales, total in sold
            ]
            sizes = np.log1p(bundles.sizes)
            typical = (bundles.of_items @ sizes + sizes.sum() / max(len(sizes), 1)) / (bundles.counts + 1)
            self.company = [("sales", floats(np.exp(typical)))]
        else:
            self.unit_bundles = Sparse(unit_rows(view.bundle_item))
        self.regression = Regression(view.bundle_item, feedback) if learnt["counts"][0] else None

    def __call__(self, queries: Queries) -> Signals:
        known, bundles, users = queries.known, self.bundles, self.users
        mean = with_values(known, 1 / for_entries(known, row_counts(known)))
        by_content, features = self.content(mean)

        close = bundles.cosines(known)
        sharp = np.square(close.data**2)
        recent = [sharp * weights[close.indices] for weights in self.recency[:1]]
        pairs = bundles.votes(close, *(each(known) for each in self.pairs), close.data**2, sharp, *recent)
        pairs, (bundled, closest, *lately) = pairs[: len(self.pairs)], pairs[len(self.pairs) :]

        close = users.cosines(known)
        (feedback,) = users.votes(close, self.users_pairs(known))
        close.data *= np.square(close.data)
        close = keep_entries(close, close.data * MOST_CLOSE_USERS > for_entries(close, close.sum(1)))
        of_bundles, of_users = bundles.held.signal, users.held.signal
        votes = [
            ("pairs", of_bundles(pairs[0])),
            *(("recent-pairs", of_bundles(each)) for each in pairs[1:]),
            ("feedback", of_users(feedback)),
            ("bundled", of_bundles(bundled)),
            ("bundled", of_bundles((bundled * self.rarity).square_())),
            ("close-bundles", of_bundles(closest)),
            *(("recent-pairs", of_bundles(each)) for each in lately),
            ("close-users", of_users(users.votes(close, close.data)[0])),
        ]

        # Where few items repeat, a bundle can only speak for items that are like its own.
        if (spread := self.content.spread) and (z := self.unit_bundles):
            alike = inner_products(spread, mean @ spread.matrix).contiguous()
            votes += [("nearest", alike.T), ("bundled-alike", (spread.T @ (z.T @ (z @ alike))).T)]
        if self.regression:
            fitted, squares = self.regression(mean)
            features = [*features, ("regression", fitted)]
            votes.append(("regression", squares))
        size = "size", floats(row_counts(known))[:, None]
        return Signals([*by_content, *votes, *self.sales], [*features, *self.company, size])


def cut_in_two(bundles: Matrix, ids: Array, random: np.random.Generator) -> Holdout:
    cut = bundles[ids]
    target = shuffled_ranks(cut, random) < for_entries(cut, row_counts(cut) // 2)
    return Holdout(Queries(ids, keep_entries(cut, ~target)), keep_entries(cut, target))


def _parts(view: View, random: np.random.Generator) -> list[tuple[Array, Array]]:
    """Bundles to ask about, each with those to learn from, divided as the test set is."""
    bundles = np.arange(view.bundles)
    if view.by_time:
        newest = np.array_split(bundles, PARTS)[::-1][: 7 if view.bundles < 6000 else 4]
        return [(part, bundles[: part[0]]) for part in newest if len(part)]
    copies = groups = bundles
    if not view.orders:  # a curated bundle is tested without its copies, and its owner's other bundles
        tokens = random.integers(2**40, size=view.items).astype(float)
        copies = groups = np.unique(view.bundle_item @ tokens, return_inverse=True)[1]
        if column_counts(view.user_bundle).max(initial=0) == 1:
            owners, owned = view.user_bundle.nonzero()
            groups = copies.copy()
            groups[owned] = view.bundles + owners
    dealt = random.permutation(view.bundles + view.users)[groups] % PARTS
    return [(bundles[dealt == at], bundles[~np.isin(copies, copies[dealt == at])]) for at in range(PARTS)]


def _only(view: View, kept: Array, asked: Array) -> View:
    """The view with only the kept bundles, and without the feedback that restates the others."""
    x, y, z = view.relations.values()
    buyers, bundles = x[:, kept], z[kept]
    if not view.orders:
        # Strangers often have the same two or three items, but seldom the same five.
        long = z[asked[row_counts(z)[asked] >= 5]]
        shared = long @ y.T
        y = y > keep_entries(shared, shared.data >= for_entries(shared, 0.8 * row_counts(long))).T @ long
    if logs_purchases(view):
        y = (y > x @ z) + (buyers @ bundles > 0)
    return replace(view, user_bundle=buyers, user_item=y.astype(np.float32), bundle_item=bundles)


def folds(view: View, learnt: Mapping[str, Array], random: np.random.Generator) -> Iterator[Fold]:
    """Each part's bundles, cut in two at random, with signals that were computed without them."""
    content, parts = Content(view, learnt), _parts(view, random)
    lists = int(np.clip(WORK / (2 * view.bundle_item.nnz + 10 * view.items), LEAST_LISTS, MOST_LISTS))
    for part, kept in parts:
        part = random.permutation(part[row_counts(view.bundle_item)[part] > 1])
        if len(part) and len(kept):
            asked = np.tile(part, CUTS)[: lists // PARTS]
            rest = _only(view, kept, np.unique(asked))
            yield Source(rest, learnt, content), cut_in_two(view.bundle_item, asked, random)
