"""From a name, a folder or a class to a dataset that is ready to run."""

import os
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.parse import parse_qsl, urlencode

import platformdirs

from bundlebench import registry
from bundlebench.data.fetching import PublicDataset
from bundlebench.data.numbering import Numbered, number
from bundlebench.data.splits import Prepared, construction, recommendation
from bundlebench.errors import DataError, UsageError
from bundlebench.interfaces import Data, Dataset, Task
from bundlebench.storage import digest

Choice: TypeAlias = str | Path | type[Dataset]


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


def _folder(path: Path, columns: Mapping[str, str]) -> tuple[type[Dataset], str, None]:
    from bundlebench.data.folders import folder_dataset

    if not path.exists() and "?" in path.name:
        name, query = path.name.rsplit("?", 1)
        path, columns = path.with_name(name), {**dict(parse_qsl(query)), **columns}
    if path.is_file():
        raise UsageError(f"{path} is a file. Give the folder that holds the tables.")
    if not path.is_dir():
        raise UsageError(f"There is no folder {path}.")
    path = Path(os.path.normpath(path.absolute()))
    return folder_dataset(path, columns), f"{path}?{urlencode(columns)}" if columns else str(path), None


def resolve(dataset: Choice, columns: Mapping[str, str] | None) -> tuple[type[Dataset], str, str | None]:
    """The dataset's class, a selector that finds it again, and the key of its presets."""
    if isinstance(dataset, Path) or (isinstance(dataset, str) and dataset != Path(dataset).name):
        return _folder(Path(dataset).expanduser(), columns or {})
    registered = registry.plugins("dataset")
    if isinstance(dataset, str) and dataset not in registered:
        if dataset and Path(dataset).exists():
            return _folder(Path(dataset), columns or {})
        if ":" in dataset:
            with suppress(ImportError, AttributeError, ValueError):
                dataset = pkgutil.resolve_name(dataset)
    plugin = registry.find("dataset", dataset)
    named = registered.get(plugin.name) is plugin
    selector = plugin.name if named else f"{plugin.__module__}:{plugin.__qualname__}"
    return plugin, selector, plugin.presets_of or plugin.name.removesuffix("-published")


def fetch(dataset: Choice, data_dir: Path | None = None) -> list[Path]:
    """Download a public dataset's absent files and verify them all. Other datasets have none."""
    plugin = resolve(dataset, None)[0]
    return list(plugin.fetch(data_folder(data_dir)).values()) if issubclass(plugin, PublicDataset) else []


def prepare(
    dataset: Choice, data_dir: Path | None, columns: Mapping[str, str] | None, final: bool = False
) -> Loaded:
    plugin, selector, preset = resolve(dataset, columns)
    numbered = number(plugin().load(data_folder(data_dir)))
    outcomes: dict[Task, Prepared | str] = {
        "recommendation": recommendation(numbered, plugin.sealed, final),
        "construction": construction(numbered, plugin.sealed, final, may_fold=not plugin.synthetic),
    }
    prepared = {task: o for task, o in outcomes.items() if isinstance(o, Prepared) and task in plugin.tasks}
    unsupported = {task: reason for task, reason in outcomes.items() if isinstance(reason, str)}
    if not prepared:
        reasons = " ".join(f"For {task}, {reason}." for task, reason in unsupported.items())
        raise DataError(f"{plugin.name} supports neither task. {reasons}")
    data = Data(
        name=plugin.name,
        selector=selector,
        preset=preset,
        users=numbered.ids["user"],
        bundles=numbered.ids["bundle"],
        items=numbered.ids["item"],
        titles=numbered.titles,
        splits={task: outcome.splits for task, outcome in prepared.items()},
        fingerprint=digest(numbered.fingerprint, plugin.sealed),
        notes={task: outcome.notes for task, outcome in prepared.items() if outcome.notes},
        synthetic=plugin.synthetic,
    )
    return Loaded(data, plugin, numbered, prepared, unsupported)


def load(dataset: Choice, data_dir: Path | None = None, columns: Mapping[str, str] | None = None) -> Data:
    """Load a registered dataset (fetching it if absent), a folder of tables, or a `Dataset` class.

    `columns` maps roles to the headers of a folder's tables, as in `{"item": "SKU"}`.
    """
    return prepare(dataset, data_dir, columns).data


def load_for_training(
    dataset: Choice, data_dir: Path | None = None, columns: Mapping[str, str] | None = None
) -> Data:
    """As `load`, but each task has one split that trains on all but a seeded 5%, and tests on nothing."""
    return prepare(dataset, data_dir, columns, final=True).data
