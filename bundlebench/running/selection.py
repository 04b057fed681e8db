"""The plugins that a request selects, found and checked before any data is read."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from bundlebench import registry
from bundlebench.errors import UsageError, unknown
from bundlebench.fitting.method import check_names
from bundlebench.fitting.metrics import SelectedMetric
from bundlebench.running.request import Request

type Stack = tuple[type[Any], ...]


@dataclass(frozen=True)
class Selected:
    backbones: list[type[Any]]
    added_baselines: list[type[Any]]
    stacks: list[Stack]
    """The first is empty: the plain backbone."""
    scenarios: list[type[Any]]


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

    for name in (*request.metric, *(name for scenario in scenarios for name in scenario.metrics)):
        SelectedMetric.named(name)
    if request.select_by and SelectedMetric.named(request.select_by).names != [request.select_by]:
        raise UsageError(f"--select-by takes a metric with its K, such as {request.select_by}@10.")

    added = []
    controls = [name for stack in stacks if len(stack) == 1 for name in stack[0].controls()]
    if request.baselines:
        stacks += map(find_stack, controls)
        if not all(backbone.baseline for backbone in backbones):
            named = {backbone.name for backbone in backbones}
            installed = registry.plugins("backbone").values()
            added = [backbone for backbone in installed if backbone.baseline and backbone.name not in named]

    used = {plugin.name: plugin for plugin in chain(backbones, added, scenarios, *stacks)}
    for key, values in request.options.items():
        backbone, _, name = key.rpartition("/")
        if backbone and backbone not in used:
            raise UsageError(f"An option of '{key}' is set, but '{backbone}' is not part of this run.")
        if name in used:
            check_names(used[name], values)
        elif any(name in control.split("+") for control in controls):
            # A tuned config sets its controls' options too, and must still run without them.
            check_names(registry.find("enhancer", name), values)
        elif any(name in registry.plugins(kind) for kind in ("backbone", "enhancer", "scenario")):
            raise UsageError(f"An option of '{name}' is set, but '{name}' is not part of this run.")
        else:
            raise unknown("plugin", name, used)
    return Selected(backbones, added, list(dict.fromkeys([(), *stacks])), scenarios)
