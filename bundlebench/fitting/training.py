"""`train_model`: the one way from a configured method and a view to a trained model."""

import statistics
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import takewhile

from pydantic import BaseModel
from torch import Tensor

from bundlebench.data import embed_texts
from bundlebench.errors import NotFiniteError
from bundlebench.evaluation import validate
from bundlebench.fitting.cache import CachedFit
from bundlebench.fitting.machine import FitEnvironment, PeakMemory
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin, embeds_texts
from bundlebench.fitting.metrics import SelectedMetric
from bundlebench.fitting.model import Model, savable, seeded
from bundlebench.interfaces import Array, Backbone, Enhancer, Holdout, Options, View
from bundlebench.nn import derived_seed, load_module_state, module_state
from bundlebench.records.schema import Curves, Environment
from bundlebench.storage import digest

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
    curves: Curves = Curves()

    def followed_by(self, later: FitReport) -> FitReport:
        """With an enhancer's own fit. The epochs stay the backbone's."""
        changes = {
            "validation": later.validation,
            "validations": self.validations | later.validations,
            "train_seconds": self.train_seconds + later.train_seconds,
            "curves": later.curves,
        }
        return self.model_copy(update=changes)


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
    return model, enhance(model, report, method, view, valid, environment)


def enhance(
    model: Model,
    report: FitReport,
    method: ConfiguredMethod,
    view: View,
    valid: Holdout | Rehearsal,
    environment: FitEnvironment,
) -> FitReport:
    """Make a trained model this method, which shares its fit. An enhancer's own fit is cached too."""
    for place, last in enumerate(method.enhancers):
        if last.fits_afterwards:
            present = tuple(e for n, e in enumerate(method.enhancers) if n <= place or e.plugin.trains)
            so_far = replace(method, enhancers=present, seed=0 if method.deterministic else method.seed)
            with environment.entered():
                _, own = _EnhancerFit(so_far, view, valid, environment, model, last).run()
            report = report.followed_by(own)
    model.attach(method)
    return report


class _Fit:
    """One fit. To its plugins, it is their `bundlebench.interfaces.Context`."""

    model: Model

    def __init__(
        self,
        method: ConfiguredMethod,
        view: View,
        valid: Holdout | Rehearsal,
        environment: FitEnvironment,
        subject: ConfiguredPlugin | None = None,
    ) -> None:
        self._method, self._view, self._environment = method, view, environment
        self._rehearsal = rehearsal = valid if isinstance(valid, Rehearsal) else None
        self._valid = valid.valid.answerable[:CHECKED_QUERIES] if isinstance(valid, Rehearsal) else valid
        self._subject, self._prefix = subject or method.backbone, f"{subject.name} " if subject else ""
        # A key starts with that of the fit which it follows, so that both are forgotten together.
        key = method.fit_key(view, self._valid)
        if rehearsal:
            key = digest(key, rehearsal.report.validations)
            key = f"{method.fit_key(rehearsal.view, rehearsal.valid)}.{key}"
        if subject:
            key = f"{key}.{digest(method.identity, view.only(method.reads(view.task)).fingerprint)}"
        self._cache = CachedFit(key, environment.kernels)
        self.seed, self.epoch_cap, self.device = method.seed, method.epoch_cap, environment.device
        self.select_by, self.checkpoint = method.select_by, self._cache.checkpoint
        self._metrics = [SelectedMetric.named(method.select_by)()] if method.select_by else []
        self._epoch_seconds: Sequence[float] = ()
        self._losses: Sequence[float] = ()
        self._teacher_seconds = 0.0
        self._asked: Counter[int] = Counter()
        self._validations: dict[str, dict[str, float]] = {}

    def _prepare(self) -> None:
        backbone, view = self._method.backbone, self._view.only(self._method.reads(self._view.task))
        self._derived = {"text": embed_texts(view.texts or ())} if embeds_texts(backbone.plugin, view) else {}
        view = replace(view, features={**view.features, **self._derived})
        with seeded(self.device, "features"):
            self._derived |= backbone.plugin.prepare(backbone.options, deepcopy(view), self)

    def _build(self, state: Mapping[str, Array] | None = None) -> None:
        self.model = Model(self._method, self._view, self._derived, self.device)
        if state is not None:
            self.model.load_state(state)

    def _learn(self) -> dict[str, Array] | None:
        """Train, and give the state, if there is one to keep."""
        for enhancer in self.model.backbone.enhancers:
            with seeded(self.device, self.seed, enhancer.name, "prepare"):
                enhancer.prepare(self.model.backbone, self)
        self._started = time.perf_counter()
        with seeded(self.device, self.seed, "fit"):
            self.model.backbone.fit(self.model.training_view, self)
        return self.model.state() if savable(self._method.backbone.plugin) else None

    def run(self) -> tuple[Model, FitReport]:
        self._prepare()
        with self._cache.locked():
            if self._environment.fresh:
                self._cache.drop_progress()
            elif report := self._cached():
                return self.model, report
            # A fit that resumes does not ask again about the epochs that it has done.
            self._validations = self._cache.noted()
            with PeakMemory(self.device) as peak:
                self._build()
                state = self._learn()
                seconds = sum(self._epoch_seconds) or time.perf_counter() - self._started
                validation = self.scores()
            report = FitReport(
                environment=self._environment.describe(),
                validation=validation,
                validations=self._validations,
                epochs=len(self._epoch_seconds),
                epoch_seconds=statistics.median(self._epoch_seconds) if self._epoch_seconds else None,
                train_seconds=seconds + self._teacher_seconds,
                peak_mib=peak.mib,
                curves=self._curves(),
            )
            if state is not None:
                self._cache.write(state, report.model_dump_json())
            self._cache.drop_progress()
        return self.model, report

    def _curves(self) -> Curves:
        epochs = range(1, len(self._epoch_seconds) + 1)
        found = {n: scores for n in epochs if (scores := self._validations.get(f"{self._prefix}{n}.0"))}
        return Curves(
            losses=[float(f"{loss:.4g}") for loss in self._losses],
            validated=list(found),
            scores={m: [round(s[m], 4) for s in found.values()] for m in next(iter(found.values()), ())},
        )

    def _cached(self) -> FitReport | None:
        # Damage shows in many ways, and a plugin's own fault shows again in training.
        with suppress(Exception):
            state, text = self._cache.read()
            self._build(state)
            report = FitReport.model_validate_json(text)
            # A plugin whose `state` leaves something out would otherwise be tested half-trained.
            if all(abs(score - report.validation[name]) < 1e-3 for name, score in self.scores().items()):
                return report
        return None

    def scores(self) -> dict[str, float]:
        try:
            with self.model.scoring(self.model.view, "valid") as scorer:
                return validate(scorer, self._valid, self._view, self._metrics)
        except NotFiniteError as error:
            when = f"after epoch {len(self._epoch_seconds)}" if self._epoch_seconds else "in validation"
            raise NotFiniteError(f"A score of {self._method.label} is NaN or infinite {when}.") from error

    def validate(self) -> Mapping[str, float]:
        epochs = len(self._epoch_seconds)
        turn = f"{self._prefix}{epochs}.{self._asked[epochs]}"
        self._asked[epochs] += 1
        if earlier := self._rehearsal and self._rehearsal.report:
            self._validations[turn] = earlier.validations.get(turn, dict.fromkeys(earlier.validation, 0.0))
        else:
            self._validations[turn] = self.scores()
        if epochs:
            self._cache.note(turn, self._validations[turn])
        if self._environment.on_validation:
            self._environment.on_validation(epochs, self._validations[turn])
        return self._validations[turn]

    def report(self, epoch_seconds: Sequence[float], epochs: int, losses: Sequence[float] = ()) -> None:
        self._epoch_seconds, self._losses = epoch_seconds, losses
        if self._environment.on_epoch:
            self._environment.on_epoch(self._subject.name, len(epoch_seconds), epochs)

    def tapped(self, tap: str) -> list[Tensor]:
        attached = self.model.backbone.enhancers
        before = list(takewhile(lambda enhancer: enhancer.name != self._subject.name, attached))
        return self.model.tapped(tap, self._view, before, self._valid.queries[:CHECKED_QUERIES])

    def fit[B: Backbone](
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


class _EnhancerFit(_Fit):
    """The fit of one enhancer, on a model that is finished."""

    def __init__(
        self,
        method: ConfiguredMethod,
        view: View,
        valid: Holdout | Rehearsal,
        environment: FitEnvironment,
        model: Model,
        enhancer: ConfiguredPlugin,
    ) -> None:
        super().__init__(method, view, valid, environment, enhancer)
        self.model = model

    @property
    def _enhancer(self) -> Enhancer:
        return self.model.enhancers[self._subject.name]

    def _prepare(self) -> None:
        """The model has its features already."""

    def _build(self, state: Mapping[str, Array] | None = None) -> None:
        self.model.attach(self._method, anew=self._subject)
        if state is not None:
            load_module_state(self._enhancer, state)

    def _learn(self) -> dict[str, Array]:
        self._started = time.perf_counter()
        self._enhancer.enter("train", derived_seed(self.seed, self._subject.name))
        with seeded(self.device, self.seed, self._subject.name, "fit"):
            self._enhancer.fit(self.model.private(self._view), self)
        return module_state(self._enhancer)
