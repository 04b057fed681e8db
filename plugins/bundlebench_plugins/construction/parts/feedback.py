"""Feedback features: frozen LightGCN item vectors, learnt from the user-item graph alone."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from bundlebench.interfaces import (
    Array,
    Context,
    Holdout,
    Matrix,
    Pairs,
    Queries,
    Scorer,
    View,
    keep_entries,
    row_counts,
)
from bundlebench.nn import (
    ALL,
    Bipartite,
    NeuralBackbone,
    Rows,
    Sides,
    Sparse,
    TrainingOptions,
    bpr,
    dot_scorer,
    pair_scores,
    table,
)

HELD_OUT, MOST_VALIDATION_USERS, MOST_STEPS = 0.05, 5000, 100


class LightGCN(NeuralBackbone):
    """Its view casts the items as bundles, so that the harness samples and validates as usual."""

    name, revision = "lightgcn", 1
    reads = ()

    def __init__(self, options: TrainingOptions, view: View) -> None:
        super().__init__(options, view)
        self.users, self.items = table(view.users, options.width), table(view.bundles, options.width)
        self.graph = Bipartite.symmetric(Sparse(view.user_bundle))

    def encode(self, graph: Bipartite, rows: Rows = ALL) -> tuple[Sides, Sides]:
        """The mean of layers 0 to 2, and layer 0."""
        users, items = graph.layers((self.users, self.items), 2, rows)
        return (torch.stack(users).mean(0), torch.stack(items).mean(0)), (users[0], items[0])

    def loss(self, batch: Pairs) -> Tensor:
        vectors, (users, items) = self.encode(self.graph, batch.rows)
        squares = (
            users.square().sum(1) @ batch.users.counts.float()
            + items.square().sum(1) @ batch.bundles.counts.float()
        )
        return bpr(pair_scores(*vectors, batch)) + 1e-4 * squares / (2 * len(batch.user))

    def scorer(self, view: View) -> Scorer:
        return dot_scorer(*self.encode(self.graph)[0])


def _hold_out(feedback: Matrix) -> tuple[Matrix, Holdout]:
    random = np.random.RandomState(0)
    held = np.zeros(feedback.nnz, bool)
    held[random.permutation(feedback.nnz)[: max(1, int(HELD_OUT * feedback.nnz))]] = True
    train, targets = keep_entries(feedback, ~held), keep_entries(feedback, held)
    users = np.sort(random.permutation(np.flatnonzero(row_counts(targets)))[:MOST_VALIDATION_USERS])
    return train, Holdout(Queries(users, train[users]), targets[users])


def feedback_features(view: View, context: Context) -> Array:
    feedback = view.user_item[row_counts(view.user_item) > 0]
    train, valid = _hold_out(feedback)
    users, items = feedback.shape
    graph_only = View("recommendation", train, csr_array((users, 1)), csr_array((items, 1)))
    # Every step propagates over the whole graph, so a large graph gets large batches.
    options = TrainingOptions(
        epochs=30, validate_every=2, patience=6, batch_size=max(2048, train.nnz // MOST_STEPS)
    )
    model = context.fit(LightGCN, options, graph_only, valid)
    with torch.no_grad():
        return model.encode(Bipartite.symmetric(Sparse(feedback)))[0][1].cpu().numpy()
