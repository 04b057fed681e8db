"""An enhancer changes any backbone that offers the taps it needs. Debiasers are enhancers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor

from bundlebench.interfaces.plugin import Plugin
from bundlebench.interfaces.view import Queries, View

if TYPE_CHECKING:
    from bundlebench.interfaces.backbone import Backbone, Context

type Phase = Literal["train", "valid", "test"]

TAPS = {
    "item_level_bundles": "bundle vectors built from their items",
    "query_content": "content vectors of a query's items",
    "candidate_content": "content vectors of the candidates",
    "candidates": "a candidate matrix",
    "queries": "query vectors",
}


class Enhancer(Plugin, torch.nn.Module):
    """Override the methods that you need. Each does nothing by default.

    Draw random numbers from `self.generator` alone, so that the backbone's draws stay as they were.
    `__init__` and `prepare` may use torch's global generator, which is restored after them.
    """

    kind = "enhancer"
    needs: ClassVar[tuple[str, ...]] = ()
    """The taps to be called for."""
    trains: ClassVar[bool] = True
    """False if it leaves the backbone's training alone. It then reuses the fit made without it."""
    control: ClassVar[str | tuple[str, ...] | None] = None
    """Simpler enhancers that could explain its gain. Boards compare it with each."""
    judged_on: ClassVar[tuple[str, ...]] = ()
    """The scenarios that it is made for. The index judges it on the first that a dataset has."""

    phase: Phase
    generator: torch.Generator
    """On the fit's device, and reseeded for each epoch and each encoding."""

    def __init__(self, options: Any, view: View, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def controls(cls) -> tuple[str, ...]:
        return (cls.control,) if isinstance(cls.control, str) else cls.control or ()

    def enter(self, phase: Phase, seed: int) -> None:
        """Called by the harness before each epoch and each encoding."""
        self.phase = phase
        self.train(phase == "train")
        self.generator.manual_seed(seed)

    def prepare(self, backbone: Backbone, context: Context) -> None:
        """Set up what only training needs, such as a teacher."""

    def fit(self, view: View, context: Context) -> None:
        """Without `trains`: learn from the finished backbone. The module's state is a cached fit."""

    def optimiser(self) -> torch.optim.Optimizer | None:
        """An optimiser for the enhancer's own parameters. The loop steps it with the backbone's."""
        return None

    def view(self, view: View) -> View:
        """Read or replace a view before the backbone trains on it or encodes it."""
        return view

    def before_step(self, batch: Any) -> Any:
        """Read or replace the batch: `Pairs` or `Bundles`."""
        return batch

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        """Read or replace what passes a tap. It may fire once for each layer."""
        return values

    def loss(self, loss: Tensor, batch: Any) -> Tensor:
        """Map the step's loss to a new one."""
        return loss

    def scores(self, scores: Tensor, queries: Queries) -> Tensor:
        """Read or replace a block of scores."""
        return scores
