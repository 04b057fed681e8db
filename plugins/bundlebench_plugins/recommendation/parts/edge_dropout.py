"""The edge dropout that CrossCBR, CoHeat and BunCa train with."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt

from bundlebench.interfaces import View
from bundlebench.nn import Bipartite, Rows, Sides, Step, TrainingOptions
from bundlebench_plugins.recommendation.parts.base import GraphBackbone, relations
from bundlebench_plugins.shared.option_types import DropRate


class EdgeDropoutOptions(TrainingOptions):
    weight_decay: NonNegativeFloat = 1e-4
    layers: PositiveInt = 1
    drop_user_item: DropRate = 0.2
    drop_user_bundle: DropRate = 0.2
    drop_bundle_item: DropRate = 0.2


class DropsEdges[Graphs](GraphBackbone[Graphs]):
    options: EdgeDropoutOptions
    drops_last_batch = True
    redraws_every_step: ClassVar[bool] = False
    """Otherwise edges are dropped anew just before each epoch's last batch."""

    def __init__(self, options: EdgeDropoutOptions, view: View) -> None:
        super().__init__(options, view)
        self.training_relations = relations(view)
        self.dropped_with: int | None = None
        self.register_buffer("dropout_seed", torch.randint(2**62, ()))

    @abstractmethod
    def thinned_graphs(self, generator: np.random.Generator) -> Graphs:
        """The training view's graphs, normalised after some of their edges were dropped."""

    def before_step(self, step: Step) -> None:
        seed, redraws = self.get_buffer("dropout_seed"), step.last or self.redraws_every_step
        if redraws:
            seed.random_(2**62)
        if (step.first or redraws) and self.dropped_with != int(seed):
            self.dropped_with = int(seed)
            self.graphs = self.thinned_graphs(np.random.default_rng(self.dropped_with))

    def propagate(self, graph: Bipartite, sides: Sides, rows: Rows) -> Sides:
        """F₀ + Σ n(A^l F₀)."""
        return graph.propagate(sides, rows, [1] * (1 + self.options.layers))
