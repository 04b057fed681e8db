"""A neural backbone gives a loss and a scorer. The harness owns the loop."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from bundlebench.interfaces import Array, Backbone, Context, Options, View
from bundlebench.nn.loop import train
from bundlebench.nn.samplers import BundleSampler, PairSampler, Sampler
from bundlebench.nn.schedule import Stage, Step, patience


class TrainingOptions(Options):
    width: PositiveInt = 64
    """The width of the embeddings."""
    epochs: PositiveInt = 100
    batch_size: PositiveInt = 2048
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    """Adam's coupled decay."""
    validate_every: PositiveInt = 5
    """In epochs. The last epoch is always validated."""
    patience: PositiveInt | None = None
    """Stop so many epochs after the best one."""


class NeuralBackbone(Backbone, torch.nn.Module):
    options: TrainingOptions
    drops_last_batch: ClassVar[bool] = False
    """Whether a short last batch of pairs is left out, unless it is the only one."""

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers(), [torch.empty(0)])).device

    def loss(self, batch: Any) -> Tensor:
        """The loss of a batch: `Pairs` for recommendation, `Bundles` for construction."""
        raise NotImplementedError(f"{self.name} has parameters to train, and so needs a `loss`.")

    def before_step(self, step: Step) -> None:
        """Keep whatever must outlast an epoch in a buffer, so that an interrupted fit can resume."""

    def sampler(self, view: View) -> Sampler:
        if view.task == "construction":
            return BundleSampler(view.bundle_item, self.options.batch_size, self.device)
        return PairSampler(view.user_bundle, self.options.batch_size, self.device, self.drops_last_batch)

    def stages(self, view: View) -> list[Stage]:
        options = self.options
        stage = Stage(
            self.sampler(view),
            options.epochs,
            options.learning_rate,
            options.weight_decay,
            options.validate_every,
            patience(options.patience),
        )
        return [stage]

    def fit(self, view: View, context: Context) -> None:
        """With nothing to train, it is simply evaluated."""
        if any(each.requires_grad for each in torch.nn.ModuleList([self, *self.enhancers]).parameters()):
            train(self, self.stages(view), context)

    def state(self) -> dict[str, Array]:
        return module_state(self)

    def load_state(self, state: Mapping[str, Array]) -> None:
        load_module_state(self, state)


def module_state(module: torch.nn.Module) -> dict[str, Array]:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_module_state(module: torch.nn.Module, state: Mapping[str, Array]) -> None:
    module.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
