"""When two results are the same. They differ whenever their numbers could, and at no other time."""

import json
from typing import Any

from bundlebench.records.schema import DatasetPart, PluginPart, Record


def identity(part: PluginPart) -> tuple[str, str, str]:
    return part.name, part.revision, json.dumps(part.options, sort_keys=True)


def overrides(*parts: PluginPart) -> list[str]:
    """The changed options, as `--set` takes them."""
    return [override(part.name, *option) for part in parts for option in sorted(part.changed.items())]


def override(plugin: str, option: str, value: Any) -> str:
    return f"{plugin}.{option}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def same_data(record: Record, dataset: DatasetPart) -> bool:
    """Whether the dataset is the record's in all that its plugins read."""
    own = record.dataset
    if own.fingerprint == dataset.fingerprint:
        return True
    if record.reads is None or own.structure != dataset.structure:
        return False
    return all(own.content.get(name) == dataset.content.get(name) for name in record.reads)


def without_added_options(records: list[Record]) -> list[Record]:
    """Records from before and after a plugin gained an option, made comparable."""
    shared: dict[tuple[str, str], set[str]] = {}
    for part in (part for record in records for part in record.parts):
        shared.setdefault((part.name, part.revision), set(part.options)).intersection_update(part.options)

    def trimmed(part: PluginPart) -> PluginPart:
        kept = shared[part.name, part.revision] | part.changed.keys()
        options = {name: value for name, value in part.options.items() if name in kept}
        return part if options == part.options else part.model_copy(update={"options": options})

    return [record.with_parts([trimmed(part) for part in record.parts]) for record in records]
