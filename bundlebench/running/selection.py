"""The plugins that a request selects, found and checked before any data is read."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from bundlebench import registry
from bundlebench.errors import UsageError, unknown
from bundlebench.fitting.method import check_names
from bundlebench.fitting.revisions import revision
from bundlebench.interfaces import Metric
from bundlebench.running.request import Request

Stack: TypeAlias = tuple[type[Any], ...]


@dataclass(frozen=True)
class Selected:
    backbones: list[type[Any]]
    added_baselines: list[type[Any]]
    stacks: list[Stack]
    """The first is empty: the plain backbone."""
    scenarios: list[type[Any]]


@dataclass(frozen=True)
class SelectedMetric:
    plugin: type[Metric]
    revision: str
    cutoffs: tuple[int, ...]

    @property
    def revisions(self) -> dict[str, str]:
        """By `name@K`, as a record holds them."""
        return {f"{self.plugin.name}@{k}": self.revision for k in self.cutoffs}

    def __call__(self) -> Metric:
        metric = self.plugin()
        vars(metric)["cutoffs"] = self.cutoffs
        return metric


def select_metrics(task: str, names: Collection[str]) -> list[SelectedMetric]:
    """The task's installed metrics, with any further cut-offs that `name@K` asks for."""
    asked = [(name, int(k)) for name, _, k in (each.partition("@") for each in names) if k]
    plugins = [plugin for plugin in registry.plugins("metric").values() if task in plugin.tasks]
    cutoffs = ({*plugin.cutoffs, *(k for name, k in asked if name == plugin.name)} for plugin in plugins)
    return [SelectedMetric(p, revision(p), tuple(sorted(ks))) for p, ks in zip(plugins, cutoffs, strict=True)]


def find_stack(given: Any) -> Stack:
    parts = given.split("+") if isinstance(given, str) else [given] if isinstance(given, type) else given
    stack = tuple(registry.find("enhancer", part) for part in parts if part != "none")
    if len({enhancer.name for enhancer in stack}) < len(stack):
        raise UsageError(f"The stack '{given}' names an enhancer twice.")
    return stack


def _find_all(kind: str, named: list[Any], everything: bool) -> list[type[Any]]:
    if not named and everything:
        return [each for each in registry.plugins(kind).values() if not getattr(each, "on_request", False)]
    return list(dict.fromkeys(registry.find(kind, choice) for choice in named))


def select(request: Request) -> Selected:
    if not request.all and not request.backbone:
        raise UsageError("Name a backbone with --backbone, or run them all with --all.")
    backbones = _find_all("backbone", request.backbone, request.all)
    scenarios = _find_all("scenario", request.scenario, request.all) or [registry.default("scenario")]
    stacks = [find_stack(given) for given in request.enhancer]
    if request.all and not stacks:
        stacks = [(enhancer,) for enhancer in registry.plugins("enhancer").values()]

    for name, at, k in (str(each).partition("@") for each in request.metric):
        if registry.find("metric", name) and at and not (k.isdecimal() and int(k)):
            raise UsageError(f"--metric takes NAME or NAME@K, with a K of at least 1, not '{name}@{k}'.")

    added = []
    if request.baselines:
        stacks += [find_stack(stack[0].control) for stack in stacks if len(stack) == 1 and stack[0].control]
        if not all(backbone.baseline for backbone in backbones):
            named = {backbone.name for backbone in backbones}
            installed = registry.plugins("backbone").values()
            added = [backbone for backbone in installed if backbone.baseline and backbone.name not in named]

    used = {plugin.name: plugin for plugin in chain(backbones, added, scenarios, *stacks)}
    for name, values in request.options.items():
        if name in used:
            check_names(used[name], values)
        elif any(name in registry.plugins(kind) for kind in ("backbone", "enhancer", "scenario")):
            raise UsageError(f"An option of '{name}' is set, but '{name}' is not part of this run.")
        else:
            raise unknown("plugin", name, used)
    return Selected(backbones, added, list(dict.fromkeys([(), *stacks])), scenarios)
