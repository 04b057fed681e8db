"""A backbone with its enhancers, built from a configured method."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from bundlebench.errors import UsageError
from bundlebench.evaluation import own_copy
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin
from bundlebench.interfaces import Array, Backbone, Enhancer, Phase, Queries, Scorer, View
from bundlebench.nn import derived_seed, load_module_state, module_state
from bundlebench.nn.loop import reseed
from bundlebench.storage import within


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Give a block its own stream of torch's random numbers, and leave the outer one as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(device, derived_seed(*parts))
        yield


def savable(backbone: type[Backbone]) -> bool:
    return backbone.state is not Backbone.state or backbone.fit is Backbone.fit


def _learning(method: ConfiguredMethod) -> list[ConfiguredPlugin]:
    return [each for each in method.enhancers if each.plugin.trains or each.fits_afterwards]


class _Listener(Enhancer):
    name = "listener"
    heard: list[Tensor]

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        self.heard.append(values.clone())
        return values


class Model:
    """Plugins get copies of every view, so that what one writes affects no other trial."""

    encoded: View
    """What the latest scorer was made from, as the enhancers left it."""

    def __init__(
        self, method: ConfiguredMethod, view: View, derived: Mapping[str, Array], device: torch.device
    ) -> None:
        self.method, self.derived, self.device = method, derived, device
        self._whole = view
        self.view = self.training_view = self.private(view)
        plugin, options = method.backbone.plugin, method.backbone.options
        self.widths = plugin.taps(options, self.view)
        self.enhancers = {choice.name: self._enhancer(choice) for choice in _learning(method)}
        """Those that have a state."""
        for enhancer in (self.enhancers[choice.name] for choice in method.training.enhancers):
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

    def attach(self, method: ConfiguredMethod, anew: ConfiguredPlugin | None = None) -> None:
        """Be this method from now on. It shares the fit, but may add enhancers or have another seed.

        An enhancer that has a fit of its own is built `anew` for that, and is then kept.
        """
        self.method = method
        if anew:
            self.enhancers[anew.name] = self._enhancer(anew)
        self.backbone.enhancers = [
            self.enhancers[choice.name] if choice in _learning(method) else self._enhancer(choice)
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
            scorer, self.encoded = self.backbone.scorer(view), view
            yield enhanced if rescorers else scorer

    def tapped(self, tap: str, view: View, enhancers: Sequence[Enhancer], queries: Queries) -> list[Tensor]:
        """What passes a tap, after these enhancers, as a view is encoded or else as queries are scored."""
        listener, attached = _Listener(None, view, {}), self.backbone.enhancers
        vars(listener).update(needs=(tap,), heard=[], generator=torch.Generator(self.device))
        self.backbone.enhancers = [*enhancers, listener]
        try:
            with self.scoring(self.private(view)) as scorer:
                if not listener.heard:
                    scorer(queries)
        finally:
            self.backbone.enhancers = attached
        if not listener.heard:
            raise UsageError(f"{self.backbone.name} declares the tap {tap}, but passes nothing through it.")
        return listener.heard

    def state(self) -> dict[str, Array]:
        # A backbone that does not fit has nothing to keep.
        stateless = type(self.backbone).state is Backbone.state
        parts = {"backbone": {} if stateless else self.backbone.state()}
        parts |= {f"enhancer.{e.name}": module_state(self.enhancers[e.name]) for e in _learning(self.method)}
        return {f"{owner}/{name}": array for owner, part in parts.items() for name, array in part.items()}

    def load_state(self, state: Mapping[str, Array]) -> None:
        if type(self.backbone).state is not Backbone.state:
            self.backbone.load_state(within("backbone", state))
        for name, enhancer in self.enhancers.items():
            load_module_state(enhancer, within(f"enhancer.{name}", state))
