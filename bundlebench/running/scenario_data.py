"""A scenario applied to one task of a dataset. It is all the data that a trial needs."""

import sys
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from bundlebench import registry
from bundlebench.data.lookup import Ids
from bundlebench.fitting.method import ConfiguredPlugin
from bundlebench.interfaces import (
    Array,
    Condition,
    Data,
    Holdout,
    Queries,
    Scenario,
    Split,
    Task,
    View,
    binary_matrix,
)
from bundlebench.records.paths import origin, shown
from bundlebench.records.schema import DatasetPart
from bundlebench.records.store import folder_name, read_records
from bundlebench.storage import digest


def _origin(data: Data, out: Path) -> str | None:
    return origin(Path(data.selector), out) if Path(data.selector).is_absolute() else None


def describe(data: Data, task: Task, out: Path) -> DatasetPart:
    splits = data.splits[task]

    def fingerprint(content: tuple[str, ...] | None) -> str:
        return digest(
            [[s.train.only(content).fingerprint, s.valid.fingerprint, s.test.fingerprint] for s in splits]
        )

    return DatasetPart(
        name=data.name,
        selector=shown(data.selector, Path.cwd()),
        fingerprint=fingerprint(None),
        structure=fingerprint(()),
        content={name: digest(values) for name, values in splits[0].train.content.items()},
        origin=_origin(data, out),
        reading=shown(data.reading, Path.cwd()),
        folds=len(splits),
        synthetic=data.synthetic,
        leaks=task in data.leaking,
        notes=list(data.notes.get(task, ())),
    )


def distinct_name(data: Data, out: Path) -> str:
    return f"{data.name}-{(_origin(data, out) or data.fingerprint)[:6]}"


def board_name(data: Data, out: Path) -> str:
    """A user's tables go by their own name, unless a plugin or another folder has a board of that name."""
    if data.preset is not None:
        return data.name
    if data.name not in registry.plugins("dataset"):
        others = [record.dataset for record in read_records(out, folder_name(data.name))]
        ours = [describe(data, task, out) for task in data.splits] if others else []
        if not others or any(
            a.origin == b.origin or a.fingerprint == b.fingerprint for a in ours for b in others
        ):
            return data.name
    return distinct_name(data, out)


def _listed_items(data: Data, path: Path) -> Array:
    notes: list[str] = []
    items = Ids("item", data.items).listed(path, data.reading.get("columns", {}), None, notes)
    for note in notes:
        print(note, file=sys.stderr)
    return items


@dataclass(frozen=True, eq=False)
class Fold:
    view: View
    valid: Holdout
    conditions: list[Condition]

    @classmethod
    def of(cls, scenario: Scenario, split: Split) -> Fold:
        own = deepcopy(split)
        view = scenario.training_view(own.train)

        def forgetting(holdout: Holdout, seen: View) -> Holdout:
            """No query knows a pair that training lost, unless its own view gives that back."""
            whole = split.train.user_bundle
            if (
                view.task == "construction"
                or not whole.shape == view.user_bundle.shape == seen.examples.shape
            ):
                return holdout
            if not (lost := whole > view.user_bundle + seen.user_bundle).nnz:
                return holdout
            ids, known = holdout.queries.ids, holdout.queries.known
            rows, bundles = (known > lost[ids]).nonzero()
            return replace(holdout, queries=Queries(ids, binary_matrix(rows, bundles, known.shape)))

        valid = forgetting(scenario.validation(own), view)
        return cls(
            view, valid, [replace(c, holdout=forgetting(c.holdout, c.view)) for c in scenario.conditions(own)]
        )


@dataclass(frozen=True, eq=False)
class ScenarioData:
    dataset: DatasetPart
    preset: str | None
    published_as: str | None
    task: Task
    scenario: ConfiguredPlugin
    folds: list[Fold]

    @classmethod
    def of(cls, data: Data, task: Task, scenario: ConfiguredPlugin, out: Path) -> ScenarioData:
        splits = data.splits[task]
        plugin = scenario.plugin(scenario.options)
        plugin.listed_items = partial(_listed_items, data)
        folds = [Fold.of(plugin, split) for split in splits]
        return cls(describe(data, task, out), data.preset, data.published_as.get(task), task, scenario, folds)

    @cached_property
    def training_key(self) -> str:
        """Equal for the scenarios that share their fits."""
        return digest([[fold.view.fingerprint, fold.valid.fingerprint] for fold in self.folds])

    @cached_property
    def key(self) -> str:
        conditions = [condition for fold in self.folds for condition in fold.conditions]
        tests = [[test.name, test.view.fingerprint, test.holdout.fingerprint] for test in conditions]
        tests += [[test.name, test.asks] for test in conditions if test.asks != "ranking"]
        return digest(
            self.dataset.name, self.dataset.fingerprint, self.scenario.identity, self.training_key, tests
        )
