"""A dataset gives tables in its own ids. The harness numbers, splits and audits them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bundlebench.interfaces.plugin import Plugin
from bundlebench.interfaces.view import Array, Split, Task, View


@dataclass(frozen=True, eq=False)
class Tables:
    """A dataset as it was published or exported. Ids are text or whole numbers."""

    bundle_item: pd.DataFrame | None = None
    """`bundle, item`. A released construction split adds `split`, and `hidden` to mark the targets."""
    user_bundle: pd.DataFrame | None = None
    """`user, bundle`, and perhaps `split` (train, valid or test) and `timestamp`."""
    user_item: pd.DataFrame | None = None
    """`user, item`, and perhaps `timestamp`. The timestamps of all tables must be comparable."""
    items: pd.DataFrame | None = None
    """`item`, and perhaps `title`, `description`, `category` and the flag `withdrawn`."""
    features: Mapping[str, Array] = field(default_factory=dict)
    """`text`, `media` or `feedback`, each with a row per row of `items`."""
    orders: pd.DataFrame | None = None
    """`order, item`, and perhaps `user`, `timestamp` and `split`. The bundles, if there are no others."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """For ids that are already 0, 1, 2, …: how many there are of `user`, `bundle` and `item`."""
    report: list[str] = field(default_factory=list)
    """Lines that say what was read, skipped, merged or suspected. They are printed on loading."""


class Dataset(Plugin, ABC):
    kind = "dataset"
    synthetic: ClassVar[bool] = False
    sealed: ClassVar[bool] = True
    """Whether feedback that gives held-out labels away is removed."""
    presets_of: ClassVar[str | None] = None
    """A similar dataset whose presets the methods are to use here."""
    default: ClassVar[bool] = False
    """True if commands take it when no dataset is named. It has both tasks, and every kind of content."""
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
    leaking: tuple[Task, ...] = ()
    """The tasks whose feedback gives held-out labels away, and is not sealed."""
    published_as: Mapping[Task, str] = field(default_factory=dict)
    """For each task that no seal has changed, the name by which papers' figures refer to the data."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """How a user's own tables were read: any `columns`, `encoding`, `time_format` and `exclude`."""
    possible_fees: Mapping[str, float] = field(default_factory=dict)
    """In a user's own tables, the items that may be no product, with their shares of the bundles."""
    guests: Array = field(default_factory=lambda: np.zeros(0, int))
    """The users that only stand in for an order's unnamed customer."""
    withdrawn: Array = field(default_factory=lambda: np.zeros(0, int))
    """The items that are not on sale, which a saved model never suggests."""
    everything: Mapping[Task, View] = field(default_factory=dict)
    """From `load_for_training`: all the data, with nothing held out, cut or sealed."""
