"""A backbone learns from a view and scores candidates. It never masks, ranks or measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, TypeVar

import torch
from torch import Tensor

from bundlebench.interfaces.enhancer import Enhancer
from bundlebench.interfaces.plugin import Options, Plugin
from bundlebench.interfaces.view import Array, Holdout, Queries, View

Scorer: TypeAlias = Callable[[Queries], Array | Tensor]
"""Gives an array of queries × candidates for a block of queries. Higher is better."""
B = TypeVar("B", bound="Backbone")


class Context(Protocol):
    """What the harness lends to a fit."""

    seed: int
    device: torch.device
    epoch_cap: int | None
    checkpoint: Path
    """Where an unfinished fit may keep its progress. It is deleted when the fit ends."""

    def validate(self) -> Mapping[str, float]:
        """The present model's `recall@20` and `ndcg@20` on validation data."""

    def report(self, epoch_seconds: Sequence[float], epochs: int) -> None:
        """Tell the harness how long each epoch so far took, and how many there may be."""

    def fit(
        self,
        backbone: type[B],
        options: Options,
        view: View | None = None,
        valid: Holdout | None = None,
    ) -> B:
        """Another cached fit, such as a teacher.

        On this fit's view it shares the seed, the validation data and the epoch cap. Given its own view and
        validation data, it is a feature of the dataset: it has seed 0 and no cap.
        """


class Backbone(Plugin, ABC):
    """The harness seeds torch's global generator before it builds one."""

    kind = "backbone"
    baseline: ClassVar[bool] = False
    """A method without epochs, which runs beside every other backbone so that boards have it."""
    deterministic: ClassVar[bool] = False
    """True if the seed changes nothing, so that all seeds share one fit."""
    on_request: ClassVar[bool] = False
    """True if `--all` leaves it out, so that it runs only when named."""
    default: ClassVar[bool] = False
    """True if `train` tries it beside the baselines when no backbone is named."""
    scores_new: ClassVar[tuple[Literal["users", "bundles"], ...]] = ()
    """What the view that `scorer` gets may have more of than in training, after the known ones."""
    enhancers: Sequence[Enhancer] = ()
    """Set by the harness."""

    def __init__(self, options: Any, view: View) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def prepare(cls, options: Any, view: View, context: Context) -> Mapping[str, Array]:
        """Item features to derive before the backbone is built. They join `view.features`."""
        return {}

    @classmethod
    def taps(cls, options: Any, view: View) -> Mapping[str, int]:
        """The width of each tap that the backbone passes tensors through."""
        return {}

    def fit(self, view: View, context: Context) -> None:
        """Learn from the view."""

    @abstractmethod
    def scorer(self, view: View) -> Scorer:
        """Encode the view once. Its bundles may hold other items than in training."""

    def state(self) -> dict[str, Array]:
        """All that `fit` learnt or `__init__` drew at random. Giving it makes fits cached and savable."""
        raise NotImplementedError

    def load_state(self, state: Mapping[str, Array]) -> None:
        """Take back what `state` gave, in place of `fit`."""
        raise NotImplementedError

    def tap(self, name: str, values: Tensor, ids: Tensor | None = None) -> Tensor:
        """Let the enhancers read or replace `values`. `ids` names its rows in rising order; None is all."""
        for enhancer in self.enhancers:
            if name in enhancer.needs:
                values = enhancer.tap(name, values, ids)
        return values
