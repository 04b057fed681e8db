"""`train_model`: the one way from a configured method and a view to a trained model."""

import statistics
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel

from bundlebench.errors import NotFiniteError
from bundlebench.evaluation import validate
from bundlebench.fitting.cache import CachedFit
from bundlebench.fitting.machine import FitEnvironment, PeakMemory
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin
from bundlebench.fitting.model import Model, savable, seeded
from bundlebench.interfaces import Array, Backbone, Holdout, Options, View
from bundlebench.records.schema import Environment
from bundlebench.storage import digest

B = TypeVar("B", bound=Backbone)
CHECKED_QUERIES = 64


class FitReport(BaseModel):
    """What a fit achieved and cost when it was trained."""

    environment: Environment
    """Where it was trained, which may not be where a later trial finds it in the cache."""
    validation: dict[str, float] = {}
    validations: dict[str, dict[str, float]] = {}
    """What the backbone was told when it asked, by the epochs done and the times that it had asked since."""
    epochs: int = 0
    epoch_seconds: float | None = None
    train_seconds: float = 0
    """The epochs without their validation, or else the whole fit; and any teacher's."""
    peak_mib: float = 0


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """A fit that held validation data back. A fit on all the data follows it.

    That fit has nothing unseen to validate on. It is told the rehearsal's scores instead, in their order,
    so any backbone picks the same setting and the same epoch again.
    """

    view: View
    valid: Holdout
    report: FitReport


def train_model(
    method: ConfiguredMethod, view: View, valid: Holdout | Rehearsal, environment: FitEnvironment
) -> tuple[Model, FitReport]:
    """The model, from the cache or else trained. With a rehearsal, the view holds its validation data too."""
    with environment.entered():
        model, report = _Fit(method.training, view, valid, environment).run()
    model.attach(method)
    return model, report


class _Fit:
    """One fit. To its plugins, it is their `bundlebench.interfaces.Context`."""

    model: Model

    def __init__(
        self, method: ConfiguredMethod, view: View, valid: Holdout | Rehearsal, environment: FitEnvironment
    ) -> None:
        self._method, self._view, self._environment = method, view, environment
        self._rehearsal = rehearsal = valid if isinstance(valid, Rehearsal) else None
        self._valid = valid.valid.answerable[:CHECKED_QUERIES] if isinstance(valid, Rehearsal) else valid
        key = method.fit_key(view, self._valid)
        if rehearsal:  # it starts with the rehearsal's key, so that both are forgotten together
            key = digest(key, rehearsal.report.validations)
            key = f"{method.fit_key(rehearsal.view, rehearsal.valid)}.{key}"
        # Other kernels round otherwise, and whoever asks for them wants to see them run.
        self._cache = CachedFit(key if environment.kernels == "torch" else f"{key}.{environment.kernels}")
        self.seed, self.epoch_cap, self.device = method.seed, method.epoch_cap, environment.device
        self.checkpoint = self._cache.checkpoint
        self.epoch_seconds: Sequence[float] = ()
        self._teacher_seconds = 0.0
        self._asked: Counter[int] = Counter()
        self._validations: dict[str, dict[str, float]] = {}

    def run(self) -> tuple[Model, FitReport]:
        backbone, view = self._method.backbone, self._view.only(self._method.reads(self._view.task))
        with seeded(self.device, "features"):
            derived = backbone.plugin.prepare(backbone.options, deepcopy(view), self)
        with self._cache.locked():
            if self._environment.fresh:
                self._cache.drop_progress()
            elif report := self._cached(derived):
                return self.model, report
            # A fit that resumes does not ask again about the epochs that it has done.
            self._validations = self._cache.noted()
            with PeakMemory() as peak:
                self.model = Model(self._method, self._view, derived, self.device)
                seconds, validation = _train(self.model, self), self.scores()
            report = FitReport(
                environment=self._environment.describe(),
                validation=validation,
                validations=self._validations,
                epochs=len(self.epoch_seconds),
                epoch_seconds=statistics.median(self.epoch_seconds) if self.epoch_seconds else None,
                train_seconds=seconds + self._teacher_seconds,
                peak_mib=peak.mib,
            )
            if savable(backbone.plugin):
                self._cache.write(self.model.state(), report.model_dump_json())
            self._cache.drop_progress()
        return self.model, report

    def _cached(self, derived: Mapping[str, Array]) -> FitReport | None:
        # Damage shows in many ways, and a plugin's own fault shows again in training.
        with suppress(Exception):
            state, text = self._cache.read()
            self.model = Model(self._method, self._view, derived, self.device)
            self.model.load_state(state)
            report = FitReport.model_validate_json(text)
            # A plugin whose `state` leaves something out would otherwise be tested half-trained.
            if all(abs(score - report.validation[name]) < 1e-3 for name, score in self.scores().items()):
                return report
        return None

    def scores(self) -> dict[str, float]:
        try:
            with self.model.scoring(self.model.view, "valid") as scorer:
                return validate(scorer, self._valid, self._view)
        except NotFiniteError:
            when = f"after epoch {len(self.epoch_seconds)}" if self.epoch_seconds else "in validation"
            raise NotFiniteError(f"A score of {self._method.label} is NaN or infinite {when}.") from None

    def validate(self) -> Mapping[str, float]:
        epochs = len(self.epoch_seconds)
        turn = f"{epochs}.{self._asked[epochs]}"
        self._asked[epochs] += 1
        if earlier := self._rehearsal and self._rehearsal.report:
            self._validations[turn] = earlier.validations.get(turn, dict.fromkeys(earlier.validation, 0.0))
        else:
            self._validations[turn] = self.scores()
        if epochs:
            self._cache.note(self._validations)
        if self._environment.on_validation:
            self._environment.on_validation(epochs, self._validations[turn])
        return self._validations[turn]

    def report(self, epoch_seconds: Sequence[float], epochs: int) -> None:
        self.epoch_seconds = epoch_seconds
        if self._environment.on_epoch:
            self._environment.on_epoch(self._method.backbone.name, len(epoch_seconds), epochs)

    def fit(
        self, backbone: type[B], options: Options, view: View | None = None, valid: Holdout | None = None
    ) -> B:
        method = ConfiguredMethod(ConfiguredPlugin.of(backbone, options, view or self._view))
        environment = replace(self._environment, on_validation=None)
        if view is not None and valid is not None:
            model, _ = train_model(method, view, valid, replace(environment, fresh=False))
        else:
            method, own = replace(method, seed=self.seed, epoch_cap=self.epoch_cap), self._rehearsal
            own = own and replace(own, report=train_model(method, own.view, own.valid, environment)[1])
            read = self._view.only(self._method.reads(self._view.task))
            model, report = train_model(method, read, own or self._valid, environment)
            self._teacher_seconds += report.train_seconds
        assert isinstance(model.backbone, backbone)
        return model.backbone


def _train(model: Model, context: _Fit) -> float:
    for enhancer in model.backbone.enhancers:
        with seeded(model.device, context.seed, enhancer.name, "prepare"):
            enhancer.prepare(model.backbone, context)
    started = time.perf_counter()
    with seeded(model.device, context.seed, "fit"):
        model.backbone.fit(model.training_view, context)
    return sum(context.epoch_seconds) or time.perf_counter() - started
