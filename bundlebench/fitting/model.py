"""A backbone with its enhancers, built from a configured method."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from bundlebench.evaluation import own_copy
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin
from bundlebench.interfaces import Array, Backbone, Enhancer, Phase, Queries, Scorer, View
from bundlebench.nn import derived_seed, load_module_state, module_state
from bundlebench.storage import within


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Give a block its own stream of torch's random numbers, and leave the outer one as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed = derived_seed(*parts)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield


def savable(backbone: type[Backbone]) -> bool:
    return backbone.state is not Backbone.state or backbone.fit is Backbone.fit


class Model:
    """Plugins get copies of every view, so that what one writes affects no other trial."""

    def __init__(
        self, method: ConfiguredMethod, view: View, derived: Mapping[str, Array], device: torch.device
    ) -> None:
        self.method, self.derived, self.device = method, derived, device
        self._whole = view
        self.view = self.training_view = self.private(view)
        plugin, options = method.backbone.plugin, method.backbone.options
        self.widths = plugin.taps(options, self.view)
        self.enhancers = {choice.name: self._enhancer(choice) for choice in method.training.enhancers}
        for enhancer in self.enhancers.values():
            enhancer.enter("train", derived_seed(method.seed, enhancer.name))
            self.training_view = enhancer.view(self.training_view)
        with seeded(device, method.training.seed, "backbone"):
            self.backbone: Backbone = plugin(options, self.training_view)
        if isinstance(self.backbone, torch.nn.Module):
            self.backbone.to(device)
        self.attach(method)

    def _enhancer(self, choice: ConfiguredPlugin) -> Enhancer:
        view = self.view if choice.plugin.trains else self.private(self._whole)
        with seeded(self.device, self.method.seed, choice.name):
            enhancer: Enhancer = choice.plugin(choice.options, view, self.widths).to(self.device)
        enhancer.generator = torch.Generator(self.device)
        return enhancer

    def attach(self, method: ConfiguredMethod) -> None:
        """Be this method from now on. It shares the fit, but may add enhancers or have another seed."""
        self.method = method
        self.backbone.enhancers = [
            self.enhancers[choice.name] if choice.plugin.trains else self._enhancer(choice)
            for choice in method.enhancers
        ]

    def private(self, view: View) -> View:
        view = view.only(self.method.reads(view.task))
        # torch ignores NumPy's read-only flag, so a model gets features of its own too.
        features = {name: rows.copy() for name, rows in view.features.items()}
        return replace(deepcopy(view), features={**features, **self.derived})

    @contextmanager
    def scoring(self, view: View, phase: Phase = "test") -> Iterator[Scorer]:
        """A scorer of a view that came from `private`. Its random draws depend on nothing before it."""
        seed, enhancers = self.method.training.seed, self.backbone.enhancers
        if isinstance(self.backbone, torch.nn.Module):
            self.backbone.eval()
        for enhancer in enhancers:
            enhancer.enter(phase, derived_seed(self.method.seed, phase, enhancer.name))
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

    def state(self) -> dict[str, Array]:
        # A backbone that does not fit has nothing to keep.
        stateless = type(self.backbone).state is Backbone.state
        parts = {"backbone": {} if stateless else self.backbone.state()}
        parts |= {f"enhancer.{name}": module_state(enhancer) for name, enhancer in self.enhancers.items()}
        return {f"{owner}/{name}": array for owner, part in parts.items() for name, array in part.items()}

    def load_state(self, state: Mapping[str, Array]) -> None:
        if type(self.backbone).state is not Backbone.state:
            self.backbone.load_state(within("backbone", state))
        for name, enhancer in self.enhancers.items():
            load_module_state(enhancer, within(f"enhancer.{name}", state))
