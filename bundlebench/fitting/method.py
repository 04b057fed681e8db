"""A configured method: a backbone and its enhancers with their options, a seed and an epoch cap."""

from dataclasses import dataclass, replace

from bundlebench.fitting.configured import ConfiguredPlugin
from bundlebench.interfaces import Holdout, Task, View
from bundlebench.nn import NeuralBackbone
from bundlebench.storage import digest

PROTOCOL = 1
"""Raised when a change to the harness changes the numbers."""


@dataclass(frozen=True, eq=False)
class ConfiguredMethod:
    backbone: ConfiguredPlugin
    enhancers: tuple[ConfiguredPlugin, ...] = ()
    seed: int = 0
    epoch_cap: int | None = None

    @property
    def plugins(self) -> tuple[ConfiguredPlugin, ...]:
        return self.backbone, *self.enhancers

    @property
    def training(self) -> "ConfiguredMethod":
        """The part that a fit depends on."""
        enhancers = tuple(enhancer for enhancer in self.enhancers if enhancer.plugin.trains)
        return replace(self, enhancers=enhancers, seed=0 if self.backbone.plugin.deterministic else self.seed)

    @property
    def identity(self) -> list[object]:
        plugins = [plugin.identity for plugin in self.plugins]
        return [PROTOCOL, plugins, self.seed, self.epoch_cap]

    @property
    def label(self) -> str:
        return " + ".join(plugin.label for plugin in self.plugins)

    def reads(self, task: Task, *others: ConfiguredPlugin) -> list[str] | None:
        """The content that any of its plugins, or of these others, reads. None is all."""
        declared = [plugin.reads(task) for plugin in (*self.plugins, *others)]
        return None if None in declared else sorted({name for names in declared for name in names or ()})

    def fit_key(self, view: View, valid: Holdout) -> str:
        read = view.only(self.training.reads(view.task))
        return digest(self.training.identity, read.fingerprint, valid.fingerprint)

    def skip_reason(self, view: View) -> str | None:
        """Why it cannot run on the view, or None."""
        if reason := self.backbone.skip_reason(view):
            return reason
        backbone = self.backbone.plugin
        for enhancer in self.enhancers:
            if view.task in enhancer.plugin.tasks:
                taps = backbone.taps(self.backbone.options, view)
                if missing := [tap for tap in enhancer.plugin.needs if tap not in taps]:
                    return f"it has no tap {', '.join(missing)}"
                if enhancer.plugin.trains and not issubclass(backbone, NeuralBackbone):
                    return "it has no loss to add to"
            if reason := enhancer.skip_reason(view):
                return reason
        return None
