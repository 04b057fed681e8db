"""A backbone with its enhancers, and the recipe that makes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bundlebench.evaluation import own_copy
from bundlebench.interfaces import Array, Backbone, Enhancer, Holdout, Phase, Queries, Scorer, View
from bundlebench.nn import derived_seed, load_module_state, module_state
from bundlebench.running.choice import Choice
from bundlebench.storage import digest

PROTOCOL = 1
"""Raised when a change to the harness changes the numbers."""


@dataclass(frozen=True, eq=False)
class Recipe:
    backbone: Choice
    enhancers: tuple[Choice, ...] = ()
    seed: int = 0
    epoch_cap: int | None = None

    @property
    def training(self) -> "Recipe":
        """The part that a fit depends on."""
        enhancers = tuple(enhancer for enhancer in self.enhancers if enhancer.plugin.trains)
        return replace(self, enhancers=enhancers, seed=0 if self.backbone.plugin.deterministic else self.seed)

    @property
    def identity(self) -> list[object]:
        plugins = [choice.identity for choice in (self.backbone, *self.enhancers)]
        return [PROTOCOL, plugins, self.seed, self.epoch_cap]

    @property
    def label(self) -> str:
        return " + ".join(choice.label for choice in (self.backbone, *self.enhancers))

    def fit_key(self, view: View, valid: Holdout) -> str:
        return digest(self.training.identity, view.fingerprint, valid.fingerprint)


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Give a block its own stream of torch's random numbers, and leave the outer one as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed = derived_seed(*parts)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield


class Model:
    """Plugins get copies of every view, so that what one writes affects no other trial."""

    def __init__(
        self, recipe: Recipe, view: View, derived: Mapping[str, Array], device: torch.device
    ) -> None:
        self.recipe, self.derived, self.device = recipe, derived, device
        self.view = self.training_view = self.private(view)
        plugin, options = recipe.backbone.plugin, recipe.backbone.options
        self.widths = plugin.taps(options, self.view)
        self.enhancers = {choice.name: self._enhancer(choice) for choice in recipe.training.enhancers}
        for enhancer in self.enhancers.values():
            enhancer.enter("train", derived_seed(recipe.seed, enhancer.name))
            self.training_view = enhancer.view(self.training_view)
        with seeded(device, recipe.training.seed, "backbone"):
            self.backbone: Backbone = plugin(options, self.training_view)
        if isinstance(self.backbone, torch.nn.Module):
            self.backbone.to(device)
        self.attach(recipe.enhancers)

    def _enhancer(self, choice: Choice) -> Enhancer:
        with seeded(self.device, self.recipe.seed, choice.name):
            enhancer: Enhancer = choice.plugin(choice.options, self.view, self.widths).to(self.device)
        enhancer.generator = torch.Generator(self.device)
        return enhancer

    def attach(self, choices: Sequence[Choice]) -> None:
        """Use these enhancers from now on: the trained ones, and any that act at test time only."""
        self.recipe = replace(self.recipe, enhancers=tuple(choices))
        self.backbone.enhancers = [
            self.enhancers[choice.name] if choice.plugin.trains else self._enhancer(choice)
            for choice in choices
        ]

    def private(self, view: View) -> View:
        # torch ignores NumPy's read-only flag, so a model gets features of its own too.
        features = {name: rows.copy() for name, rows in view.features.items()}
        return replace(deepcopy(view), features={**features, **self.derived})

    @contextmanager
    def scoring(self, view: View, phase: Phase = "test") -> Iterator[Scorer]:
        """A scorer of a view that came from `private`. Its random draws depend on nothing before it."""
        seed, enhancers = self.recipe.training.seed, self.backbone.enhancers
        if isinstance(self.backbone, torch.nn.Module):
            self.backbone.eval()
        for enhancer in enhancers:
            enhancer.enter(phase, derived_seed(seed, phase, enhancer.name))
            view = enhancer.view(view)
        rescorers = [enhancer for enhancer in enhancers if type(enhancer).scores is not Enhancer.scores]

        def enhanced(queries: Queries) -> Tensor:
            scores = own_copy(scorer(queries)).to(self.device)
            for enhancer in rescorers:
                scores = enhancer.scores(scores, queries)
            return scores

        with seeded(self.device, seed, phase), torch.no_grad():
            scorer = self.backbone.scorer(view)
            yield enhanced if rescorers else scorer

    @property
    def savable(self) -> bool:
        kind = type(self.backbone)
        return kind.state is not Backbone.state or kind.fit is Backbone.fit

    def state(self) -> dict[str, Array]:
        # A backbone that does not fit has nothing to keep.
        stateless = type(self.backbone).state is Backbone.state
        parts = {"backbone": {} if stateless else self.backbone.state()}
        parts |= {f"enhancer.{name}": module_state(enhancer) for name, enhancer in self.enhancers.items()}
        return {f"{owner}/{name}": array for owner, part in parts.items() for name, array in part.items()}

    def load_state(self, state: Mapping[str, Array]) -> None:
        def part(owner: str) -> dict[str, Array]:
            return {
                name.removeprefix(owner): array for name, array in state.items() if name.startswith(owner)
            }

        if type(self.backbone).state is not Backbone.state:
            self.backbone.load_state(part("backbone/"))
        for name, enhancer in self.enhancers.items():
            load_module_state(enhancer, part(f"enhancer.{name}/"))
