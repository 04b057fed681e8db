"""A plugin with its options resolved: defaults, then the dataset's preset, then the user's values."""

import inspect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_origin

from pydantic import ValidationError

from bundlebench.errors import UsageError, unknown
from bundlebench.interfaces import Options, View
from bundlebench.reporting.records import PluginPart
from bundlebench.running.identity import revision


@dataclass(frozen=True, eq=False)
class Choice:
    plugin: type[Any]
    options: Options
    revision: str
    changed: Mapping[str, Any] = field(default_factory=dict)
    """The options that differ from the preset."""

    @property
    def name(self) -> str:
        return str(self.plugin.name)

    @property
    def identity(self) -> list[Any]:
        return [self.name, self.revision, self.options.model_dump(mode="json")]

    @property
    def label(self) -> str:
        changes = ", ".join(f"{name}={value}" for name, value in self.changed.items())
        return f"{self.name}({changes})" if changes else self.name

    def part(self) -> PluginPart:
        return PluginPart(
            name=self.name,
            revision=self.revision,
            options=self.options.model_dump(mode="json"),
            changed=dict(self.changed),
            summary=summary(self.plugin),
            control=getattr(self.plugin, "control", None),
        )


def summary(plugin: type[Any]) -> str:
    return (plugin.__doc__ or "").strip().partition("\n")[0]


def options_class(plugin: type[Any]) -> type[Options]:
    """The class with which the plugin, or its nearest base, annotates `options`."""
    owner = next(base for base in plugin.__mro__ if "options" in inspect.get_annotations(base))
    return inspect.get_annotations(owner, eval_str=True)["options"]  # type: ignore[no-any-return]


def check_names(plugin: type[Any], values: Mapping[str, Any]) -> None:
    known = options_class(plugin).model_fields
    for name in values.keys() - known.keys():
        raise unknown(f"{plugin.name} option", name, known)


def validated(plugin: type[Any], values: Mapping[str, Any]) -> Options:
    check_names(plugin, values)
    try:
        return options_class(plugin)(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        where = f".{problem['loc'][0]}={problem['input']}" if problem["loc"] else ""
        raise UsageError(f"{plugin.name}{where}: {problem['msg']}.") from None


def choose(plugin: type[Any], preset: str | None, view: View, values: Mapping[str, Any] = {}) -> Choice:
    base = plugin.presets[preset] if preset in plugin.presets else plugin.defaults(view)
    usual = validated(plugin, base).model_dump(mode="json")
    options = validated(plugin, {**base, **values})
    changed = {name: value for name, value in options.model_dump(mode="json").items() if value != usual[name]}
    return Choice(plugin, options, revision(plugin), changed)


def sweep(plugin: type[Any], values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the values. A list is a sweep, unless the option is itself a flat list."""
    fields = options_class(plugin).model_fields

    def alternatives(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list):
            return [value]
        if not value:
            raise UsageError(f"{plugin.name}.{name} has an empty list of values.")
        takes_lists = name in fields and get_origin(fields[name].annotation) in (tuple, list)
        return [value] if takes_lists and not isinstance(value[0], list | tuple) else value

    lists = [alternatives(name, value) for name, value in values.items()]
    return [dict(zip(values, combination, strict=True)) for combination in itertools.product(*lists)]
