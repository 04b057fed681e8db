"""The one training loop: seeding, steps, validation, selection, and resuming after an interruption."""

import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import Adam, Optimizer

from bundlebench.errors import NotFiniteError
from bundlebench.interfaces import USUAL_METRICS, Context
from bundlebench.nn.schedule import Stage, Step, Validation
from bundlebench.storage import digest, if_possible

if TYPE_CHECKING:
    from bundlebench.nn.backbone import NeuralBackbone

CHECKPOINT_SECONDS = 20.0


def derived_seed(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1


def reseed(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would visit every kind of device, which takes as long as a small step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def adam(parameters: Any, learning_rate: float, weight_decay: float = 0) -> Adam:
    """Adam in one pass over each table, which is seven times quicker than the default."""
    return Adam(parameters, lr=learning_rate, weight_decay=weight_decay, fused=True)


@dataclass
class _Progress:
    """With the weights and the optimisers' state, all that is needed to go on after an epoch."""

    stage: int = 0
    epoch: int = 0
    epoch_seconds: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    history: list[tuple[int, float, float]] = field(default_factory=list)
    kept: int = 0
    kept_weights: dict[str, Any] = field(default_factory=dict)


def train_epoch(
    backbone: NeuralBackbone, stage: Stage, step: Step, optimisers: Sequence[Optimizer], seed: int
) -> float:
    """Gives the mean loss of its steps."""
    reseed(backbone.device, seed)
    backbone.train()
    for enhancer in backbone.enhancers:
        enhancer.enter("train", derived_seed(seed, enhancer.name))
    # Checking once an epoch spares a GPU from waiting at every step.
    totals = torch.zeros(1 + len(backbone.enhancers), device=backbone.device)
    sound_steps = torch.zeros((), device=backbone.device)
    for index, batch in enumerate(stage.sampler):
        backbone.before_step(step._replace(first=index == 0, last=index == len(stage.sampler) - 1))
        for enhancer in backbone.enhancers:
            batch = enhancer.before_step(batch)
        losses = [backbone.loss(batch)]
        for enhancer in backbone.enhancers:
            losses.append(enhancer.loss(losses[-1], batch))
        losses[-1].backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        # Stopping the sums at the first bad step blames the plugin that went wrong first.
        totals += torch.where(totals.isfinite().all(), torch.stack(losses).detach(), 0)
        sound_steps += totals.isfinite().all()
    for plugin, finite in zip((backbone, *backbone.enhancers), totals.isfinite().tolist(), strict=True):
        if not finite:
            where = f"in epoch {step.epoch}, at step {int(sound_steps) + 1} of stage {step.stage + 1}"
            raise NotFiniteError(f"The loss of {plugin.name} is NaN or infinite {where}.")
    return float(totals[-1] / sound_steps.clamp_min(1))


def _read(checkpoint: Path) -> dict[str, Any] | None:
    """One that is absent or damaged costs only time."""
    with suppress(Exception):
        if zipfile.ZipFile(checkpoint).testzip() is None:
            return dict(torch.load(checkpoint, map_location="cpu"))
    return None


def train(backbone: NeuralBackbone, stages: Sequence[Stage], context: Context) -> None:
    modules = torch.nn.ModuleList([backbone, *backbone.enhancers])
    added = [optimiser for enhancer in backbone.enhancers if (optimiser := enhancer.optimiser())]
    # A plugin steps the optimisers that it holds as attributes; the loop only saves their state.
    held = [value for module in modules for value in vars(module).values() if isinstance(value, Optimizer)]
    saved = _read(context.checkpoint)
    progress = _Progress(**saved["progress"]) if saved else _Progress()
    lengths = [min(stage.epochs, context.epoch_cap or stage.epochs) for stage in stages]
    last_saved = time.monotonic()

    for number, stage in list(enumerate(stages))[progress.stage :]:
        own = list(backbone.parameters() if stage.parameters is None else stage.parameters)
        optimisers = [adam(own, stage.learning_rate, stage.weight_decay), *added] if own else [*added]
        backbone.zero_grad()  # those that the last stage left alone still gathered gradients
        if saved:
            modules.load_state_dict(saved["weights"])
            for optimiser, state in zip(optimisers + held, saved["optimisers"], strict=True):
                optimiser.load_state_dict(state)
            saved = None
        for epoch in range(progress.epoch + 1, lengths[number] + 1):
            started, step = time.perf_counter(), Step(epoch, True, False, number, lengths[number])
            seed = derived_seed(context.seed, number, epoch)
            progress.losses.append(train_epoch(backbone, stage, step, optimisers, seed))
            progress.epoch = epoch
            progress.epoch_seconds.append(time.perf_counter() - started)
            context.report(progress.epoch_seconds, sum(lengths), progress.losses)
            due = epoch % stage.validate_every == 0 or epoch == lengths[number]
            if due and _select(modules, stage, progress, context):
                break
            if time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                states = [optimiser.state_dict() for optimiser in optimisers + held]
                whole = {"progress": vars(progress), "weights": modules.state_dict(), "optimisers": states}
                if_possible(context.checkpoint, partial(torch.save, whole))
                last_saved = time.monotonic()
        modules.load_state_dict(progress.kept_weights)
        progress = _Progress(stage=number + 1, epoch_seconds=progress.epoch_seconds, losses=progress.losses)
    context.report(progress.epoch_seconds, len(progress.epoch_seconds), progress.losses)


def _select(modules: torch.nn.Module, stage: Stage, progress: _Progress, context: Context) -> bool:
    """Validate, keep the weights if they are the best so far, and say whether to stop."""
    scores = context.validate()
    first, second = (scores[context.select_by or usual] for usual in USUAL_METRICS)
    progress.history.append((progress.epoch, first, second))
    history = [Validation(*entry) for entry in progress.history]
    # Scores of zero, as on cold bundles, tell no epoch from another, and the later has learnt more.
    unscored = not any(each.recall for each in history)
    if len(history) == 1 or unscored or stage.keeps(history[-1], history[progress.kept]):
        progress.kept, progress.kept_weights = len(history) - 1, deepcopy(modules.state_dict())
    return stage.stops(history, history[progress.kept])
