"""The metrics that a trial measures, each with its revision and its cut-offs."""

from collections.abc import Collection
from dataclasses import dataclass

from bundlebench import registry
from bundlebench.errors import UsageError
from bundlebench.fitting.revisions import revision
from bundlebench.interfaces import Metric


@dataclass(frozen=True)
class SelectedMetric:
    plugin: type[Metric]
    revision: str
    cutoffs: tuple[int, ...]

    @classmethod
    def named(cls, given: str) -> SelectedMetric:
        """From `name`, which has the metric's own cut-offs, or from `name@K`."""
        name, at, k = str(given).partition("@")
        plugin = registry.find("metric", name)
        if at and not (k.isdecimal() and int(k) and plugin.cutoffs):
            rule = "with a K of at least 1" if plugin.cutoffs else f"and {name} has no K"
            raise UsageError(f"A metric is NAME or NAME@K, {rule}, not '{given}'.")
        return cls(plugin, revision(plugin), (int(k),) if at else plugin.cutoffs)

    @property
    def names(self) -> list[str]:
        """As a record holds them."""
        return [f"{self.plugin.name}@{k}" for k in self.cutoffs] or [self.plugin.name]

    def __call__(self) -> Metric:
        metric = self.plugin()
        vars(metric)["cutoffs"] = self.cutoffs
        return metric


def select_metrics(task: str, names: Collection[str]) -> list[SelectedMetric]:
    """The task's installed metrics, with any further cut-offs that `name@K` asks for."""
    asked = [(name, int(k)) for name, _, k in (each.partition("@") for each in names) if k]
    plugins = [plugin for plugin in registry.plugins("metric").values() if task in plugin.tasks]
    cutoffs = ({*p.cutoffs, *(k for name, k in asked if name == p.name and p.cutoffs)} for p in plugins)
    return [SelectedMetric(p, revision(p), tuple(sorted(ks))) for p, ks in zip(plugins, cutoffs, strict=True)]
