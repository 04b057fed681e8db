"""The plugins that an experiment selects, found and checked before any data is read."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from bundlebench import registry
from bundlebench.errors import UsageError, unknown
from bundlebench.running.choice import check_names
from bundlebench.running.experiment import Experiment

Stack: TypeAlias = tuple[type[Any], ...]


@dataclass(frozen=True)
class Selected:
    backbones: list[type[Any]]
    added_baselines: list[type[Any]]
    stacks: list[Stack]
    """The first is empty: the plain backbone."""
    scenarios: list[type[Any]]


def find_stack(given: Any) -> Stack:
    parts = (
        given.split("+") if isinstance(given, str) else given if isinstance(given, tuple | list) else [given]
    )
    stack = tuple(registry.find("enhancer", part) for part in parts if part != "none")
    if len({enhancer.name for enhancer in stack}) < len(stack):
        raise UsageError(f"The stack '{given}' names an enhancer twice.")
    return stack


def _find_all(kind: str, named: list[Any], everything: bool) -> list[type[Any]]:
    if not named and everything:
        return [each for each in registry.plugins(kind).values() if not getattr(each, "on_request", False)]
    return list(dict.fromkeys(registry.find(kind, choice) for choice in named))


def select(experiment: Experiment) -> Selected:
    if not experiment.all and not experiment.backbone:
        raise UsageError("Name a backbone with --backbone, or run them all with --all.")
    backbones = _find_all("backbone", experiment.backbone, experiment.all)
    scenarios = _find_all("scenario", experiment.scenario or ([] if experiment.all else ["standard"]), True)
    stacks = [find_stack(given) for given in experiment.enhancer]
    if experiment.all and not stacks:
        stacks = [(enhancer,) for enhancer in registry.plugins("enhancer").values()]

    added = []
    if experiment.baselines:
        stacks += [find_stack(stack[0].control) for stack in stacks if len(stack) == 1 and stack[0].control]
        if not all(backbone.baseline for backbone in backbones):
            named = {backbone.name for backbone in backbones}
            installed = registry.plugins("backbone").values()
            added = [backbone for backbone in installed if backbone.baseline and backbone.name not in named]

    used = {plugin.name: plugin for plugin in chain(backbones, added, scenarios, *stacks)}
    for name, values in experiment.options.items():
        if name in used:
            check_names(used[name], values)
        elif any(name in registry.plugins(kind) for kind in ("backbone", "enhancer", "scenario")):
            raise UsageError(f"An option of '{name}' is set, but '{name}' is not part of this run.")
        else:
            raise unknown("plugin", name, used)
    return Selected(backbones, added, list(dict.fromkeys([(), *stacks])), scenarios)
