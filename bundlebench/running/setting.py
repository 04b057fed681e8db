"""A setting: a scenario applied to one task of a dataset. It is all the data that a trial needs."""

import sys
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from bundlebench.data.lookup import Ids
from bundlebench.interfaces import Array, Condition, Data, Holdout, Task, View
from bundlebench.reporting.records import DatasetPart
from bundlebench.running.choice import Choice
from bundlebench.storage import digest


def _listed_items(data: Data, path: Path) -> Array:
    notes: list[str] = []
    items = Ids("item", data.items).listed(path, data.columns, None, notes)
    for note in notes:
        print(note, file=sys.stderr)
    return items


@dataclass(frozen=True, eq=False)
class Fold:
    view: View
    valid: Holdout
    conditions: list[Condition]


@dataclass(frozen=True, eq=False)
class Setting:
    dataset: DatasetPart
    preset: str | None
    task: Task
    scenario: Choice
    folds: list[Fold]

    @classmethod
    def of(cls, data: Data, task: Task, scenario: Choice) -> "Setting":
        splits = data.splits[task]
        content = [
            [split.train.fingerprint, split.valid.fingerprint, split.test.fingerprint] for split in splits
        ]
        dataset = DatasetPart(
            name=data.name,
            selector=data.selector,
            fingerprint=digest(content),
            folds=len(splits),
            synthetic=data.synthetic,
            notes=list(data.notes.get(task, ())),
        )
        plugin = scenario.plugin(scenario.options)
        plugin.listed_items = partial(_listed_items, data)
        folds = [
            Fold(plugin.training_view(own.train), split.valid, plugin.conditions(own))
            for split, own in zip(splits, deepcopy(splits), strict=True)
        ]
        return cls(dataset, data.preset, task, scenario, folds)

    @cached_property
    def training_key(self) -> str:
        """Equal for the scenarios that share their fits."""
        return digest([[fold.view.fingerprint, fold.valid.fingerprint] for fold in self.folds])

    @cached_property
    def key(self) -> str:
        conditions = [condition for fold in self.folds for condition in fold.conditions]
        tests = [[test.name, test.view.fingerprint, test.holdout.fingerprint] for test in conditions]
        return digest(self.dataset.name, self.scenario.identity, self.training_key, tests)
