"""`list` and `show`: what is installed."""

import inspect
import json
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from bundlebench import data, registry
from bundlebench.errors import unknown
from bundlebench.fitting.method import ConfiguredMethod, configure, options_class, summary
from bundlebench.fitting.revisions import revision
from bundlebench.interfaces import Options


def list_plugins(data_dir: str | Path | None = None) -> pd.DataFrame:
    """Every plugin, with its kind, name, package and status. A failed one's status is its error."""
    at_hand = data.at_hand(Path(data_dir) if data_dir else None)
    rows = []
    for entry in dict.fromkeys(entry for kind in registry.HOOKS for entry in registry.entries(kind)):
        status = f"error: {entry.error}" if entry.error else "ok"
        if entry.kind == "dataset" and entry.plugin and entry.name not in at_hand:
            status = "on request"
        about = summary(entry.plugin) if entry.plugin else ""
        rows.append([entry.kind, entry.name, entry.package, status, about])
    return pd.DataFrame(rows, columns=["kind", "name", "package", "status", "summary"])


def show(name: str) -> str:
    """A plugin's description, paper, options and presets, and what it fits."""
    installed = [plugin for kind in registry.HOOKS for plugin in registry.plugins(kind).values()]
    found = [plugin for plugin in installed if plugin.name == name]
    if not found:
        raise unknown("plugin", name, [plugin.name for plugin in installed])
    return "\n\n".join(map(_describe, found))


def _describe(plugin: type[Any]) -> str:
    facts = {
        "Tasks": ", ".join(plugin.tasks),
        "Paper": plugin.paper,
        "Needs the taps": ", ".join(getattr(plugin, "needs", ())),
        "Fits": ", ".join(_partners(plugin)),
        "Revision": revision(plugin),
    }
    parts = [f"{plugin.name} ({plugin.kind})", inspect.cleandoc(plugin.__doc__ or "")]
    parts.append("\n".join(f"{label}: {fact}" for label, fact in facts.items() if fact))
    if fields := options_class(plugin).model_fields:
        inherited = [base.model_fields for base in options_class(plugin).__mro__ if issubclass(base, Options)]
        meanings = {n: f.description for base in inherited[::-1] for n, f in base.items() if f.description}
        rows = [[name, json.dumps(field.default), meanings.get(name, "")] for name, field in fields.items()]
        header = ["option", "default", ""]
        parts.append(tabulate(rows, header, disable_numparse=True, maxcolwidths=[None, None, 70]))
    presets = [
        f"Preset for {dataset}: {', '.join(f'{name}={json.dumps(value)}' for name, value in values.items())}"
        for dataset, values in plugin.presets.items()
        if values
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(presets)]))


def _partners(plugin: type[Any]) -> list[str]:
    """The enhancers of a backbone or the backbones of an enhancer, on data that has every kind of input."""
    other = {"backbone": "enhancer", "enhancer": "backbone"}.get(plugin.kind)
    if not other:
        return []
    splits = data.load(registry.default("dataset")).splits

    def fits(partner: type[Any]) -> bool:
        backbone, enhancer = (plugin, partner) if other == "enhancer" else (partner, plugin)
        views = [splits[task][0].train for task in backbone.tasks]
        methods = (
            ConfiguredMethod(configure(backbone, None, v), (configure(enhancer, None, v),)) for v in views
        )
        return not all(map(ConfiguredMethod.skip_reason, methods, views, strict=True))

    return [name for name, partner in registry.plugins(other).items() if fits(partner)]
