"""A plugin with its options resolved, and a method: a backbone, its enhancers, a seed and an epoch cap."""

import itertools
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, get_origin

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from bundlebench.data import TextEncoder
from bundlebench.errors import UsageError, first_problem, unknown
from bundlebench.fitting.revisions import revision
from bundlebench.interfaces import Enhancer, Holdout, Options, Task, View
from bundlebench.nn import NeuralBackbone
from bundlebench.records.paths import opaque, shown
from bundlebench.records.schema import PluginPart
from bundlebench.storage import digest


@dataclass(frozen=True, eq=False)
class ConfiguredPlugin:
    plugin: type[Any]
    options: Options
    revision: str
    changed: Mapping[str, Any] = field(default_factory=dict)
    """The options that differ from the preset."""
    variant: str | None = None

    @classmethod
    def of(
        cls, plugin: type[Any], options: Options, view: View, changed: Mapping[str, Any] = {}
    ) -> ConfiguredPlugin:
        # What it uses shows in its revision only from its own second one on.
        uses = [*plugin.uses(options, view), *([TextEncoder] if embeds_texts(plugin, view) else [])]
        used = [f"{each.name}.{its}" for each in uses if (its := revision(each)) != "1"]
        return cls(
            plugin, options, "+".join([revision(plugin), *used]), changed, plugin.variant(options, view)
        )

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

    def reads(self, task: Task) -> Collection[str] | None:
        declared = vars(self.plugin).get("reads")
        declared = declared.get(task) if isinstance(declared, Mapping) else declared
        needed = getattr(self.plugin, "needs_features", ())
        return None if declared is None else [*declared, *needed, *(["texts"] if "text" in needed else [])]

    @property
    def fits_afterwards(self) -> bool:
        """Whether it is an enhancer with a fit of its own, on the finished backbone."""
        return not self.plugin.trains and self.plugin.fit is not Enhancer.fit

    def skip_reason(self, view: View) -> str | None:
        if view.task not in self.plugin.tasks:
            return f"{self.name} is not for {view.task}"
        at_hand = [*view.features, *(["text"] if view.texts else [])]
        if missing := [name for name in getattr(self.plugin, "needs_features", ()) if name not in at_hand]:
            return f"it needs the items' {' and '.join(missing)}"
        return self.plugin.skip(self.options, view)  # type: ignore[no-any-return]

    def matches(self, stored: PluginPart) -> bool:
        """An option that was added since the record had its default then."""
        added = {n: f for n, f in type(self.options).model_fields.items() if n not in stored.options}
        defaults = {name: each.get_default(call_default_factory=True) for name, each in added.items()}
        options = opaque(to_jsonable_python(defaults, fallback=repr)) | stored.options
        return (stored.name, stored.revision, options) == (self.name, self.revision, self.part.options)

    @cached_property
    def part(self) -> PluginPart:
        return PluginPart(
            name=self.name,
            revision=self.revision,
            options=opaque(self.options.model_dump(mode="json")),
            changed=shown(self.changed, Path.cwd()),
            summary=summary(self.plugin),
            control=self.plugin.controls() if issubclass(self.plugin, Enhancer) else (),
            judged_on=getattr(self.plugin, "judged_on", ()),
        )


def embeds_texts(plugin: type[Any], view: View) -> bool:
    return "text" in getattr(plugin, "needs_features", ()) and "text" not in view.features


def summary(plugin: type[Any]) -> str:
    return (plugin.__doc__ or "").strip().partition("\n")[0]


def options_class(plugin: type[Any]) -> type[Options]:
    """The class with which the plugin, or its nearest base, annotates `options`."""
    # Its other annotations may name what is imported only for a type checker.
    declared = ((base, get_annotations(base, format=Format.FORWARDREF)) for base in plugin.__mro__)
    owner, given = next((base, found["options"]) for base, found in declared if "options" in found)
    given = ForwardRef(given, owner=owner) if isinstance(given, str) else given
    return given.evaluate() if isinstance(given, ForwardRef) else given  # type: ignore[no-any-return]


def check_names(plugin: type[Any], values: Mapping[str, Any]) -> None:
    known = options_class(plugin).model_fields
    for name in values.keys() - known.keys():
        raise unknown(f"{plugin.name} option", name, known)


def validated(plugin: type[Any], values: Mapping[str, Any]) -> Options:
    check_names(plugin, values)
    try:
        return options_class(plugin)(**values)
    except ValidationError as error:
        joint = "." if error.errors()[0]["loc"] else ": "
        raise UsageError(f"{plugin.name}{joint}{first_problem(error)}.") from None


def configure(
    plugin: type[Any], preset: str | None, view: View, values: Mapping[str, Any] = {}
) -> ConfiguredPlugin:
    """The defaults, then the dataset's preset, then the user's values."""
    base = plugin.presets[preset] if preset in plugin.presets else plugin.defaults(view)
    usual = validated(plugin, base).model_dump(mode="json")
    options = validated(plugin, {**base, **values})
    changed = {name: value for name, value in options.model_dump(mode="json").items() if value != usual[name]}
    return ConfiguredPlugin.of(plugin, options, view, changed)


def _is_sequence(annotation: Any) -> bool:
    if hasattr(annotation, "__value__"):  # a `type` alias
        return _is_sequence(annotation.__value__)
    origin = get_origin(annotation)
    return _is_sequence(annotation.__origin__) if origin is Annotated else origin in (tuple, list)


def sweep(plugin: type[Any], values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the values. A list is a sweep, unless the option is itself a flat list."""
    fields = options_class(plugin).model_fields

    def alternatives(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list):
            return [value]
        if not value:
            raise UsageError(f"{plugin.name}.{name} has an empty list of values.")
        takes_lists = name in fields and _is_sequence(fields[name].annotation)
        return [value] if takes_lists and not isinstance(value[0], list | tuple) else value

    lists = [alternatives(name, value) for name, value in values.items()]
    return [dict(zip(values, combination, strict=True)) for combination in itertools.product(*lists)]


PROTOCOL = 1
"""Raised when a change to the harness changes the numbers."""


@dataclass(frozen=True, eq=False)
class ConfiguredMethod:
    backbone: ConfiguredPlugin
    enhancers: tuple[ConfiguredPlugin, ...] = ()
    seed: int = 0
    epoch_cap: int | None = None
    select_by: str | None = None

    @property
    def plugins(self) -> tuple[ConfiguredPlugin, ...]:
        return self.backbone, *self.enhancers

    @property
    def training(self) -> ConfiguredMethod:
        """The part that a fit depends on."""
        enhancers = tuple(enhancer for enhancer in self.enhancers if enhancer.plugin.trains)
        return replace(self, enhancers=enhancers, seed=0 if self.backbone.plugin.deterministic else self.seed)

    @property
    def deterministic(self) -> bool:
        return all(each.plugin.deterministic for each in self.plugins)

    @property
    def identity(self) -> list[object]:
        plugins = [plugin.identity for plugin in self.plugins]
        return [PROTOCOL, plugins, self.seed, self.epoch_cap, *filter(None, [self.select_by])]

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
