"""The stacker's signals where the bundles are a shop's orders.

Orders repeat, and a best seller is a good guess. So these count what those for curated bundles must not.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bundlebench.interfaces import Array, Queries, View, keep_entries, row_counts
from bundlebench.nn import Sparse
from bundlebench_plugins.shared.similarity import dense_columns
from bundlebench_plugins.stacker import construction
from bundlebench_plugins.stacker.construction import cut_in_two
from bundlebench_plugins.stacker.shortlist import Signals, TrainingLists, entries, make_relative

MEMORIES = 0.2, 0.03
"""The shares of the orders over which an order's weight falls to 1/e."""
PRIOR_ORDERS = 5
"""Added to an item's orders, so that a pair that was seen once is no certainty."""
PARTS, CUTS, MOST_LISTS = 5, 12, 6000

learn = construction.learn


class Source:
    def __init__(self, view: View, learnt: Mapping[str, Tensor]) -> None:
        # The feedback of someone who ordered once is that order again, and most users of a till are such.
        y, sizes = view.user_item, row_counts(view.bundle_item)
        once = view.user_bundle @ sizes * (row_counts(view.user_bundle) == 1)
        regulars = keep_entries(y, np.repeat(row_counts(y) > np.maximum(once, 1), row_counts(y)))
        self.similarities = construction.Source(replace(view, user_item=regulars), learnt)
        self.z = Sparse(view.bundle_item)
        age = torch.linspace(1, 0, view.bundles)[:, None]
        memories = [torch.ones_like(age), *((-age / memory).exp() for memory in MEMORIES if view.by_time)]
        sold = [(weights, self.z.T @ weights) for weights in memories]
        self.shares = [sales / weights.sum() for weights, sales in sold]
        self.every_order = sold[0]
        # A small order says more about each of its pairs than a large one.
        partners = torch.tensor(sizes - 1).clamp_min(1)[:, None]
        self.per_pair = [(weights / partners, sales) for weights, sales in sold]

    def confidence(self, query: Tensor, weights: Tensor, sales: Tensor) -> Tensor:
        """The mean, over the query's items, of the weighted share of their orders that have the candidate."""
        return self.z.T @ (self.z @ (query / (sales + PRIOR_ORDERS))).mul_(weights)

    def __call__(self, queries: Queries) -> Signals:
        query, known = dense_columns(Sparse(queries.known).row_mean().matrix), entries(queries.known)
        pairs = [self.confidence(query, weights, sales) for weights, sales in self.per_pair]
        shares, alike = self.shares, self.similarities(queries)
        # The combiner takes the asinh, which is a logarithm only above 1.
        features = [
            *alike.features,
            ("pairs", 1000 * self.confidence(query, *self.every_order)),
            ("pairs", 1000 * pairs[0]),
            *(("recent-pairs", 1000 * recent) for recent in pairs[1:]),
            *(("sales", 10_000 * share) for share in shares),
        ]
        by_pairs = torch.stack([make_relative(signal, known) for signal in pairs[:2]]).mean(0)
        by_likeness = make_relative(alike.prior, known).clamp_min(0)
        return Signals(by_pairs + 1.5 * by_likeness + 0.01 * shares[-1] / shares[-1].mean(), features)


def _only(view: View, kept: Array) -> View:
    """The view with only these orders, and without the feedback that the others brought."""
    owners, orders = view.user_bundle[:, kept], view.bundle_item[kept]
    brought = (view.user_bundle @ view.bundle_item > 0) > (owners @ orders > 0)
    feedback = (view.user_item > brought).astype(np.float32)
    return replace(view, user_bundle=owners, user_item=feedback, bundle_item=orders)


def training_lists(
    view: View, learnt: Mapping[str, Tensor], random: np.random.Generator
) -> Iterator[TrainingLists]:
    """As the test is made: new orders from those before them or, without times, some from the others."""
    orders = np.arange(view.bundles)
    if view.by_time:
        # A small shop needs its older orders too.
        parts = np.array_split(orders, 10)[3 if view.bundles < MOST_LISTS else 6 :]
    else:
        parts = np.array_split(random.permutation(orders), PARTS)
    for part in filter(len, parts):
        if len(kept := orders[: part[0]] if view.by_time else np.setdiff1d(orders, part)):
            asked = random.permutation(np.tile(part, CUTS))[: MOST_LISTS // len(parts)]
            yield Source(_only(view, kept), learnt), cut_in_two(view.bundle_item, asked, random)
