"""A fit: train a recipe on a view, or take its weights from the cache."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from bundlebench.errors import NotFiniteError
from bundlebench.evaluation import validate
from bundlebench.interfaces import Backbone, Holdout, Options, View
from bundlebench.reporting.records import Environment
from bundlebench.running.choice import Choice
from bundlebench.running.identity import revision
from bundlebench.running.machine import PeakMemory, environment
from bundlebench.running.model import Model, Recipe, seeded
from bundlebench.storage import atomic, cache_dir, digest

B = TypeVar("B", bound=Backbone)


@dataclass(frozen=True)
class Bench:
    """Where and how fits run. None of it is part of a fit's key."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    threads: int | None = None
    fresh: bool = False
    """Train again even if the fit is cached. Features of the dataset are still reused."""
    on_epoch: Callable[[str, int, int], None] | None = None
    """Called with the backbone's name, the epochs done and the most that there may be."""
    on_validation: Callable[[int, Mapping[str, float]], None] | None = None
    """Called with the epochs done and the scores. It may raise to abandon the fit."""


@dataclass(frozen=True)
class Facts:
    """What a fit achieved and cost when it was trained."""

    validation: dict[str, float]
    validations: dict[str, dict[str, float]]
    """What the backbone was told when it asked, by the epochs done and the times that it had asked since."""
    epochs: int
    epoch_seconds: float | None
    train_seconds: float
    """The epochs without their validation, or else the whole fit; and any teacher's."""
    peak_mib: float
    environment: Environment
    """Where it was trained, which may not be where a later trial finds it in the cache."""


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """A fit that held validation data back. A fit on all the data follows it.

    That fit has nothing unseen to validate on. It is told the rehearsal's scores instead, in their order,
    so any backbone picks the same setting and the same epoch again.
    """

    view: View
    valid: Holdout
    facts: Facts


CHECKED_QUERIES = 64
_FACTS = TypeAdapter(Facts)


class _Context:
    """The harness's side of `bundlebench.interfaces.Context`."""

    model: Model

    def __init__(
        self,
        recipe: Recipe,
        view: View,
        valid: Holdout,
        bench: Bench,
        checkpoint: Path,
        rehearsal: Rehearsal | None,
    ) -> None:
        self.seed, self.epoch_cap, self.device = recipe.seed, recipe.epoch_cap, bench.device
        self.checkpoint = checkpoint
        self.epoch_seconds: Sequence[float] = ()
        self.teacher_seconds = 0.0
        self._asked: Counter[int] = Counter()
        # A fit that resumes does not ask again about the epochs that it has done.
        self.log = checkpoint.with_suffix(".validations")
        self.validations: dict[str, dict[str, float]] = {}
        self._rehearsal = rehearsal
        self._recipe, self._view, self._valid, self._bench = recipe, view, valid, bench

    def scores(self) -> dict[str, float]:
        try:
            with self.model.scoring(self.model.view, "valid") as scorer:
                return validate(scorer, self._valid, self._view)
        except NotFiniteError:
            when = f"after epoch {len(self.epoch_seconds)}" if self.epoch_seconds else "in validation"
            raise NotFiniteError(f"A score of {self._recipe.label} is NaN or infinite {when}.") from None

    def validate(self) -> Mapping[str, float]:
        epochs = len(self.epoch_seconds)
        turn = f"{epochs}.{self._asked[epochs]}"
        self._asked[epochs] += 1
        if self._rehearsal:
            scores = self._rehearsal.facts.validations.get(
                turn, dict.fromkeys(self._rehearsal.facts.validation, 0.0)
            )
        else:
            scores = self.scores()
        self.validations[turn] = scores
        if epochs:
            with atomic(self.log) as partial:
                partial.write_text(json.dumps(self.validations), "utf-8")
        if self._bench.on_validation:
            self._bench.on_validation(epochs, scores)
        return scores

    def report(self, epoch_seconds: Sequence[float], epochs: int) -> None:
        self.epoch_seconds = epoch_seconds
        if self._bench.on_epoch:
            self._bench.on_epoch(self._recipe.backbone.name, len(epoch_seconds), epochs)

    def fit(
        self, backbone: type[B], options: Options, view: View | None = None, valid: Holdout | None = None
    ) -> B:
        recipe = Recipe(Choice(backbone, options, revision(backbone)))
        bench = replace(self._bench, on_validation=None)
        if view is not None and valid is not None:
            model, _ = fit(recipe, view, valid, replace(bench, fresh=False))
        else:
            recipe = replace(recipe, seed=self.seed, epoch_cap=self.epoch_cap)
            if (earlier := self._rehearsal) is None:
                model, facts = fit(recipe, self._view, self._valid, bench)
            else:
                own = replace(earlier, facts=fit(recipe, earlier.view, earlier.valid, bench)[1])
                model, facts = refit(recipe, self._view, own, bench)
            self.teacher_seconds += facts.train_seconds
        assert isinstance(model.backbone, backbone)
        return model.backbone


def refit(recipe: Recipe, view: View, rehearsal: Rehearsal, bench: Bench) -> tuple[Model, Facts]:
    """The model trained on a view that holds the rehearsal's validation data too."""
    return fit(recipe, view, rehearsal.valid.answerable[:CHECKED_QUERIES], bench, rehearsal)


def fit(
    recipe: Recipe, view: View, valid: Holdout, bench: Bench, rehearsal: Rehearsal | None = None
) -> tuple[Model, Facts]:
    """The trained model, with the recipe's training enhancers attached."""
    recipe = recipe.training
    key = recipe.fit_key(view, valid)
    if rehearsal:
        # It starts with the rehearsal's key, so that `forget_fit` takes both.
        key = f"{recipe.fit_key(rehearsal.view, rehearsal.valid)}.{digest(key, rehearsal.facts.validations)}"
    path = cache_dir("fits") / f"{key}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    context = _Context(recipe, view, valid, bench, path.with_suffix(".checkpoint"), rehearsal)
    with seeded(bench.device, "features"):
        derived = recipe.backbone.plugin.prepare(recipe.backbone.options, deepcopy(view), context)
    # Whoever else wants this fit waits, and then finds it in the cache.
    with FileLock(path.with_suffix(".lock")):
        if not bench.fresh and (cached := _read(path)):
            (state, facts), model = cached, Model(recipe, view, derived, bench.device)
            model.load_state(state)
            context.model = model
            # A plugin whose `state` leaves something out would otherwise be tested half-trained.
            if all(abs(score - facts.validation[name]) < 1e-3 for name, score in context.scores().items()):
                return model, facts
        if bench.fresh:
            context.checkpoint.unlink(missing_ok=True)
        elif context.log.exists():
            with suppress(ValueError):
                context.validations = json.loads(context.log.read_bytes())
        with PeakMemory() as peak:
            model = context.model = Model(recipe, view, derived, bench.device)
            seconds = _train(model, context)
            validation = context.scores()
        epochs = context.epoch_seconds
        median = statistics.median(epochs) if epochs else None
        seconds += context.teacher_seconds
        facts = Facts(
            validation, context.validations, len(epochs), median, seconds, peak.mib, environment(bench.device)
        )
        if model.savable:
            state = {name: np.array(array, order="C") for name, array in model.state().items()}
            with atomic(path) as partial:
                save_file(state, partial, {"facts": _FACTS.dump_json(facts).decode()})
        context.checkpoint.unlink(missing_ok=True)
        context.log.unlink(missing_ok=True)
    return model, facts


def _train(model: Model, context: _Context) -> float:
    for enhancer in model.backbone.enhancers:
        with seeded(model.device, context.seed, enhancer.name, "prepare"):
            enhancer.prepare(model.backbone, context)
    started = time.perf_counter()
    with seeded(model.device, context.seed, "fit"):
        model.backbone.fit(model.training_view, context)
    return sum(context.epoch_seconds) or time.perf_counter() - started


def _read(path: Path) -> tuple[dict[str, Any], Facts] | None:
    """A cached fit. One that is absent or damaged is trained again."""
    try:
        with safe_open(path, "numpy") as file:
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return state, _FACTS.validate_json(file.metadata()["facts"])
    except (FileNotFoundError, SafetensorError, ValidationError):
        return None
