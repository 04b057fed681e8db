"""A dataset gives tables in its own ids. The harness numbers, splits and audits them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pandas as pd

from bundlebench.interfaces.plugin import Plugin
from bundlebench.interfaces.view import Array, Split, Task


@dataclass(frozen=True, eq=False)
class Tables:
    """A dataset as it was published or exported. Ids are text or whole numbers."""

    bundle_item: pd.DataFrame | None = None
    """`bundle, item`. A released construction split adds `split`, and `hidden` to mark the targets."""
    user_bundle: pd.DataFrame | None = None
    """`user, bundle`, and perhaps `split` (train, valid or test) or `timestamp`."""
    user_item: pd.DataFrame | None = None
    """`user, item`."""
    items: pd.DataFrame | None = None
    """`item`, and perhaps `title`, `description` and `category`."""
    features: Mapping[str, Array] = field(default_factory=dict)
    """`text`, `media` or `feedback`, each with a row per row of `items`."""
    orders: pd.DataFrame | None = None
    """`order, item`, and perhaps `user` and `timestamp`. They are the bundles if there are no others."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """For ids that are already 0, 1, 2, …: how many there are of `user`, `bundle` and `item`."""


class Dataset(Plugin, ABC):
    kind = "dataset"
    synthetic: ClassVar[bool] = False
    sealed: ClassVar[bool] = True
    """Whether feedback that gives held-out labels away is removed."""
    presets_of: ClassVar[str | None] = None
    """A similar dataset whose presets the methods are to use here."""
    source: ClassVar[str] = ""
    licence: ClassVar[str] = ""

    @classmethod
    def at_hand(cls, data_dir: Path) -> bool:
        """Whether `run --all` takes this dataset unasked. It must then load without the network."""
        return True

    @abstractmethod
    def load(self, data_dir: Path) -> Tables:
        """Read the tables. `data_dir` holds a folder for each dataset, and may be read-only."""


@dataclass(frozen=True, eq=False)
class Data:
    """A dataset, ready to run."""

    name: str
    selector: str
    """What `--dataset` takes to load it again: a name or a folder."""
    preset: str | None
    """The key of the plugins' presets for it. A user's folder has none."""
    users: Array
    bundles: Array
    items: Array
    """The original ids as text, in the order of the internal ones."""
    titles: tuple[str, ...] | None
    splits: Mapping[Task, tuple[Split, ...]]
    """For each task that it supports, one split or several folds. Folds share their validation set."""
    fingerprint: str
    notes: Mapping[Task, tuple[str, ...]] = field(default_factory=dict)
    """What the run and the board must say about the data, such as what was removed from it."""
    synthetic: bool = False
