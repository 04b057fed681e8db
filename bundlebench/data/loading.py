"""From a name, a folder or a class to a dataset that is ready to run."""

import os
import pkgutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import platformdirs

from bundlebench import registry
from bundlebench.data.download import PublicDataset
from bundlebench.data.fees import possible_fees
from bundlebench.data.lookup import table_of
from bundlebench.data.numbering import COLUMNS, Numbered, number
from bundlebench.data.read.folders import Own, own_dataset
from bundlebench.data.read.options import ByRole, ReadOptions
from bundlebench.data.split.build import Prepared, construction, recommendation
from bundlebench.errors import DataError, UsageError
from bundlebench.interfaces import Data, Dataset, Split, Tables, Task, View
from bundlebench.storage import digest

type DatasetRef = str | Own | type[Dataset]


@dataclass(frozen=True, eq=False)
class Resolved:
    plugin: type[Dataset]
    selector: str
    """What finds it again."""
    preset: str | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Loaded:
    """A dataset, with what `data show` and `data audit` say about it."""

    data: Data
    plugin: type[Dataset]
    numbered: Numbered
    prepared: Mapping[Task, Prepared]
    unsupported: Mapping[Task, str]


def data_folder(data_dir: Path | None = None) -> Path:
    default = platformdirs.user_data_path("bundlebench") / "datasets"
    return Path(data_dir or os.environ.get("BUNDLEBENCH_DATA") or default).expanduser()


def at_hand(data_dir: Path | None = None) -> list[str]:
    """The datasets that `run --all` takes unasked. None of them needs the network."""
    folder = data_folder(data_dir)
    return [name for name, plugin in registry.plugins("dataset").items() if plugin.at_hand(folder)]


def _own(given: Own, options: ReadOptions) -> Resolved:
    where = "tables"
    if isinstance(given, Path):
        if not given.exists():
            raise UsageError(f"There is no folder or file {given}.")
        where = os.path.normpath(given.absolute())
        given = Path(where)
    excluded = []
    if options.exclude is not None:
        table, _ = table_of(options.exclude, ["item"], options.columns, options.encoding, may_be_empty=True)
        excluded = table["item"].tolist()
    return Resolved(own_dataset(given, options, excluded), where, None, options.given(excluded))


def resolve(dataset: DatasetRef, options: ReadOptions) -> Resolved:
    if isinstance(dataset, pd.DataFrame | Mapping):
        return _own(dataset, options)
    if isinstance(dataset, Path) or (isinstance(dataset, str) and dataset != Path(dataset).name):
        return _own(Path(dataset).expanduser(), options)
    registered = registry.plugins("dataset")
    if isinstance(dataset, str) and dataset not in registered:
        if dataset and Path(dataset).exists():
            return _own(Path(dataset), options)
        if ":" in dataset:
            with suppress(ImportError, AttributeError, ValueError):
                dataset = pkgutil.resolve_name(dataset)
    plugin = registry.find("dataset", dataset)
    if options.exclude is not None:
        raise UsageError(f"--exclude is for your own tables, and {plugin.name} is a dataset plugin.")
    named = registered.get(plugin.name) is plugin
    selector = plugin.name if named else f"{plugin.__module__}:{plugin.__qualname__}"
    return Resolved(plugin, selector, plugin.presets_of or plugin.name)


def fetch(dataset: DatasetRef, data_dir: Path | None = None) -> list[Path]:
    """Download a public dataset's absent files and verify them all. Other datasets have none."""
    plugin = resolve(dataset, ReadOptions()).plugin
    return list(plugin.fetch(data_folder(data_dir)).values()) if issubclass(plugin, PublicDataset) else []


def prepare(dataset: DatasetRef, data_dir: Path | None, options: ReadOptions, final: bool = False) -> Loaded:
    resolved = resolve(dataset, options)
    plugin = resolved.plugin
    numbered = number(plugin().load(data_folder(data_dir)))
    for line in numbered.report:
        print(line, file=sys.stderr)
    outcomes: dict[Task, Prepared | str] = {
        "recommendation": recommendation(numbered, plugin.sealed, final),
        "construction": construction(numbered, plugin.sealed, final, may_fold=not plugin.synthetic),
    }
    prepared = {task: o for task, o in outcomes.items() if isinstance(o, Prepared) and task in plugin.tasks}
    unsupported = {task: reason for task, reason in outcomes.items() if isinstance(reason, str)}
    if not prepared:
        reasons = " ".join(f"For {task}, {reason}." for task, reason in unsupported.items())
        raise DataError(f"{plugin.name} supports neither task. {reasons}")
    name = resolved.preset and ((not plugin.sealed and getattr(plugin, "files_of", None)) or plugin.name)
    data = Data(
        name=plugin.name,
        selector=resolved.selector,
        preset=resolved.preset,
        users=numbered.ids["user"],
        bundles=numbered.ids["bundle"],
        items=numbered.ids["item"],
        titles=numbered.titles,
        splits={task: outcome.splits for task, outcome in prepared.items()},
        fingerprint=digest(numbered.fingerprint, plugin.sealed),
        notes={task: outcome.notes for task, outcome in prepared.items() if outcome.notes},
        synthetic=plugin.synthetic,
        leaking=tuple(task for task, outcome in prepared.items() if outcome.leaks and not plugin.sealed),
        published_as={task: name for task, o in prepared.items() if name and not (o.leaks and plugin.sealed)},
        reading=resolved.reading,
        possible_fees=possible_fees(numbered) if resolved.preset is None else {},
        guests=numbered.guests,
        withdrawn=numbered.withdrawn,
        everything={task: outcome.everything for task, outcome in prepared.items() if outcome.everything},
    )
    return Loaded(data, plugin, numbered, prepared, unsupported)


def load(dataset: DatasetRef, data_dir: Path | None = None, columns: ByRole = None, **reading: Any) -> Data:
    """Load a registered dataset (fetching it if absent), a `Dataset` class, or your own tables.

    Those are a folder, a file or a frame of order lines, or a dict of frames by table name. `columns` maps
    roles to their headers, as in `{"item": "SKU"}`; `encoding`, `time_format` and `exclude` are as the flags.
    """
    return prepare(dataset, data_dir, ReadOptions(columns or {}, **reading)).data


def load_for_training(
    dataset: DatasetRef, data_dir: Path | None = None, columns: ByRole = None, **reading: Any
) -> Data:
    """As `load`, but each task has a split with no test to choose a model on, and `everything`."""
    return prepare(dataset, data_dir, ReadOptions(columns or {}, **reading), final=True).data


def split_for_training(view: View) -> Split:
    """The split that `load_for_training` makes, of data that is numbered already."""
    frames = {
        name: pd.DataFrame(dict(zip(COLUMNS[name], pairs.nonzero(), strict=True)))
        for name, pairs in view.relations.items()
    }
    if view.by_time:
        frames["user_bundle"]["timestamp"] = frames["user_bundle"]["bundle"]
    counts = {"user": view.users, "bundle": view.bundles, "item": view.items}
    numbered = replace(number(Tables(**frames, counts=counts)), whole=view)
    if view.task == "recommendation":
        prepared = recommendation(numbered, seal=True, final=True)
    else:
        prepared = construction(numbered, seal=True, final=True, may_fold=False)
    if isinstance(prepared, str):
        raise DataError(f"For {view.task}, {prepared}.")
    return prepared.splits[0]
