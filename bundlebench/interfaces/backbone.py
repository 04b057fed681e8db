"""A backbone learns from a view and scores candidates. It never masks, ranks or measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from bundlebench.interfaces.enhancer import Enhancer
from bundlebench.interfaces.plugin import Options, Plugin
from bundlebench.interfaces.view import Array, Holdout, Queries, View

type Scorer = Callable[[Queries], Array | Tensor]
"""Gives an array of queries × candidates for a block of queries. Higher is better."""
type Composer = Callable[[Queries, Array | None], Sequence[Sequence[int]]]
"""Gives the candidates to add to each query: as many as it is told, or without sizes as many as it likes."""
type Explainer = Callable[[Queries, Array, Array], Sequence[tuple[str, str | None, int]]]
"""For rows of the queries and a candidate each: a sentence, and the role and id of what its `{}` names."""


class Context(Protocol):
    """What the harness lends to a fit."""

    seed: int
    device: torch.device
    epoch_cap: int | None
    select_by: str | None
    """A metric that the user wants checkpoints chosen by. `validate` then gives it too."""
    checkpoint: Path
    """Where an unfinished fit may keep its progress. It is deleted when the fit ends."""

    def validate(self) -> Mapping[str, float]:
        """The present model's `recall@20` and `ndcg@20` on validation data."""

    def report(self, epoch_seconds: Sequence[float], epochs: int, losses: Sequence[float] = ()) -> None:
        """Tell the harness how long each epoch so far took, how many there may be, and their mean losses."""

    def tapped(self, tap: str) -> list[Tensor]:
        """In an enhancer's `fit`, each matrix that reaches it through a tap under the training view."""

    def fit[B: Backbone](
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
    needs_features: ClassVar[tuple[str, ...]] = ()
    """Those that it cannot run without. Where the data has no `text`, the harness embeds the items' texts."""
    developed_on: ClassVar[tuple[str, ...] | None] = None
    """For a method by those who run the boards, the datasets that shaped it. Boards say so."""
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

    def composer(self, view: View, scorer: Scorer) -> Composer | None:
        """Its own way to build whole bundles. `scorer` is its scorer, with the enhancers' changes."""
        return None

    def explainer(self, view: View) -> Explainer | None:
        """Gives a suggestion's strongest evidence in plain words."""
        return None

    def state(self) -> dict[str, Array]:
        """All that `fit` learnt or `__init__` drew at random. Giving it makes fits cached and savable."""
        raise NotImplementedError

    def load_state(self, state: Mapping[str, Array]) -> None:
        """Take back what `state` gave, in place of `fit`."""
        raise NotImplementedError

    def tap[Values: (Tensor, Array)](self, name: str, values: Values, ids: Tensor | None = None) -> Values:
        """Let the enhancers read or replace `values`. `ids` names its rows in rising order; None is all."""
        for enhancer in (each for each in self.enhancers if name in each.needs):
            if isinstance(values, np.ndarray):
                tensor = torch.tensor(values, dtype=torch.float32, device=enhancer.generator.device)
                values = enhancer.tap(name, tensor, ids).detach().cpu().numpy()
            else:
                values = enhancer.tap(name, values, ids)
        return values
