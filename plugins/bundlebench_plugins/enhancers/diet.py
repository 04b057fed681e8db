from collections.abc import Callable, Mapping
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import kl_div

from bundlebench.interfaces import (
    Backbone,
    Bundles,
    Context,
    Enhancer,
    Options,
    Plugin,
    Queries,
    Scorer,
    Sets,
    View,
)
from bundlebench.nn import (
    LONGEST_INPUT,
    NeuralBackbone,
    TrainingOptions,
    adam,
    distillation,
    normalise,
    padded,
    places,
    reconstruction,
    table,
    take,
)
from bundlebench_plugins.construction.parts.pool import Pool
from bundlebench_plugins.papers import cited


class Teacher(NeuralBackbone):
    """DieT's teacher: one free vector for each item, learnt from the bundles alone."""

    name, revision = "diet-teacher", 1
    reads = ()
    tasks = ("construction",)
    on_request = True

    def __init__(self, options: TrainingOptions, view: View) -> None:
        super().__init__(options, view)
        self.items, self.pool = table(view.items, options.width, uniform=True), Pool(options.width)

    def encode(self, sets: Sets) -> tuple[Tensor, Tensor]:
        """The sets' vectors and the candidates'."""
        return self.pool(take(self.items, sets.distinct.ids), sets.local), self.items

    def loss(self, batch: Bundles) -> Tensor:
        return reconstruction(*self.encode(batch.inputs), batch.targets)

    def scorer(self, view: View) -> Scorer:
        def score(queries: Queries) -> Tensor:
            return self.encode(padded(queries.known, self.device, LONGEST_INPUT))[0] @ self.items.T

        return score


def divergence(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """The rows' mean KL(teacher ‖ student)."""
    return kl_div(
        student_logits.log_softmax(1), teacher_logits.log_softmax(1), reduction="batchmean", log_target=True
    )


DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cosine": lambda a, b: 1 - (normalise(a) * normalise(b)).sum(1).mean(),
    "euclidean": lambda a, b: torch.linalg.vector_norm(a - b, dim=1).mean(),
    "dot": lambda a, b: -(a * b).sum(1).mean(),
    "kl": divergence,
}


class DieTOptions(Options):
    distil: Literal["logits", "feature", "both"] = "logits"
    weight: NonNegativeFloat = 1
    """λ."""
    temperature: PositiveFloat = 2
    similarity: Literal["cosine", "euclidean", "dot", "kl"] = "cosine"
    """How feature distillation compares the two bundle vectors."""


@cited
class DieT(Enhancer):
    """Distils a popularity-free teacher into the backbone's content vectors, to promote long-tail items."""

    name, revision = "diet", 1
    reads = ()
    tasks = ("construction",)
    needs = ("query_content", "candidate_content")
    control, judged_on = "discount", ("pop-to-lt",)
    options: DieTOptions
    space = {"weight": [0.5, 1, 1.5, 2], "temperature": [1, 2, 3]}

    def __init__(self, options: DieTOptions, view: View, widths: Mapping[str, int]) -> None:
        super().__init__(options, view, widths)
        self.width = widths["query_content"]
        self.pool = Pool(self.width)
        self.passed: dict[str, tuple[Tensor, Tensor | None]] = {}

    @classmethod
    def uses(cls, options: DieTOptions, view: View) -> list[type[Plugin]]:
        return [Teacher]

    def prepare(self, backbone: Backbone, context: Context) -> None:
        shared = backbone.options.model_dump(include=set(TrainingOptions.model_fields))
        self.schedule = TrainingOptions(**shared | {"width": self.width})
        # Holding only its method keeps the teacher out of the student's parameters and saved state.
        self.teach = context.fit(Teacher, self.schedule).requires_grad_(False).encode

    def optimiser(self) -> torch.optim.Optimizer:
        return adam(self.parameters(), self.schedule.learning_rate, self.schedule.weight_decay)

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        if self.phase == "train":
            self.passed[name] = values, ids
        return values

    def loss(self, loss: Tensor, batch: Bundles) -> Tensor:
        options, tau = self.options, self.options.temperature
        (content, ids), (candidates, candidate_ids) = (self.passed.pop(name) for name in self.needs)
        bundles = self.pool(take(content, places(ids, batch.inputs.distinct.ids)), batch.inputs.local)
        taught_bundles, taught_candidates = self.teach(batch.inputs)
        if options.distil != "feature":
            taught = taught_bundles / tau, take(taught_candidates, candidate_ids)
            loss = loss + options.weight * tau**2 * distillation((bundles / tau, candidates), taught)
        if options.distil != "logits":
            loss = loss + options.weight * DISTANCES[options.similarity](taught_bundles, bundles)
        return loss
