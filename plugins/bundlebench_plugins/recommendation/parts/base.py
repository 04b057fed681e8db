"""What the recommendation backbones share: three tables, and graphs that are rebuilt for each view."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from bundlebench.interfaces import Range, Scorer, Space, View
from bundlebench.nn import (
    ALL,
    NeuralBackbone,
    Rows,
    Sparse,
    Stage,
    TrainingOptions,
    after_drops,
    dot_scorer,
    recall_improves,
    table,
)

Vectors = Sequence[Tensor]
"""One matrix for each view of the model."""

DEMO = {"width": 32, "batch_size": 512, "learning_rate": 0.01, "epochs": 16, "validate_every": 4}
SPACE: Space = {"learning_rate": Range(1e-4, 1e-2, log=True)}
SMALL = 2**13
"""With fewer training pairs, the released batches and rates would take thousands of epochs."""


def relations(view: View) -> tuple[Sparse, Sparse, Sparse]:
    """X, Y and Z: user-bundle, user-item and bundle-item."""
    x, y, z = map(Sparse, view.relations.values())
    return x, y, z


class DropCountOptions(TrainingOptions):
    """The schedule of BGCN, MIDGN and HyperMBR."""

    validate_every: PositiveInt = 1
    drops: PositiveInt = 50
    """Stop when validation recall has fallen so many times. Setting `patience` replaces this rule."""

    def applied_to(self, stage: Stage) -> Stage:
        return replace(
            stage, keeps=recall_improves, stops=stage.stops if self.patience else after_drops(self.drops)
        )


class PairBackbone(NeuralBackbone):
    """Learns from user-bundle pairs, on a short schedule where they are few."""

    tasks = ("recommendation",)

    @classmethod
    def defaults(cls, view: View) -> Mapping[str, Any]:
        if view.user_bundle.nnz >= SMALL:
            return {}
        batch_size = max(128, view.user_bundle.nnz // 6)
        return {
            "batch_size": batch_size,
            "learning_rate": 0.01,
            "epochs": 60,
            "validate_every": 2,
            "patience": 10,
        }


class GraphBackbone[Graphs](PairBackbone):
    def __init__(self, options: Any, view: View, uniform: bool = False) -> None:
        super().__init__(options, view)
        self.users = table(view.users, options.width, uniform)
        self.bundles = table(view.bundles, options.width, uniform)
        self.items = table(view.items, options.width, uniform)
        self.training_view = view

    @cached_property
    def graphs(self) -> Graphs:
        """Those to train on. They are built on first use, when the model is on its device."""
        return self.build_graphs(self.training_view)

    @classmethod
    def taps(cls, options: Any, view: View) -> Mapping[str, int]:
        return {"item_level_bundles": options.width}

    @abstractmethod
    def build_graphs(self, view: View) -> Graphs: ...

    @abstractmethod
    def encode(self, graphs: Graphs, rows: Rows = ALL) -> tuple[Vectors, Vectors]:
        """The vectors of the wanted users and bundles. A score sums their inner products over the views."""

    def scorer(self, view: View) -> Scorer:
        users, bundles = self.encode(self.build_graphs(view))
        return dot_scorer(torch.cat(list(users), 1), torch.cat(list(bundles), 1))

    def squared_tables(self) -> Tensor:
        tables = self.users, self.bundles, self.items
        return torch.stack([torch.dot(rows.view(-1), rows.view(-1)) for rows in tables]).sum()
