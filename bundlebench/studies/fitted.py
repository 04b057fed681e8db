"""A trained model, for the studies that look inside one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from bundlebench.errors import UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.model import Model
from bundlebench.interfaces import Array, Condition, Enhancer, Scorer, View


class _Listener(Enhancer):
    name = "listener"
    heard: Tensor | None = None

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        if ids is None:
            self.heard = values.clone()
        return values


@dataclass(frozen=True, eq=False)
class Fitted:
    """One fold's model of seed 0, as its trials test it."""

    _model: Model
    _environment: FitEnvironment
    conditions: dict[str, Condition]
    headline: Condition

    @contextmanager
    def scorer(self, view: View) -> Iterator[Scorer]:
        """Rank with it through `bundlebench.evaluation.rank`, which excludes what a query knows."""
        model = self._model
        with self._environment.entered(), model.scoring(model.private(view)) as scorer:
            yield scorer

    def tapped(self, tap: str, view: View, enhanced: bool = True) -> Array:
        """The last matrix to pass the tap as the view is encoded: after the enhancers, or before them."""
        backbone, listener = self._model.backbone, _Listener(None, view, {})
        listener.needs, listener.generator = (tap,), torch.Generator()  # type: ignore[misc]
        attached = backbone.enhancers
        backbone.enhancers = [*attached, listener] if enhanced else [listener, *attached]
        try:
            with self.scorer(view):
                if listener.heard is None:
                    raise UsageError(f"{backbone.name} does not pass all of {tap} when it encodes a view.")
                return listener.heard.cpu().numpy()
        finally:
            backbone.enhancers = attached
