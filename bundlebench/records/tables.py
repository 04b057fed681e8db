"""Which records may be averaged (a row), and which rows may be ranked together (a table)."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TypeVar

from bundlebench.records.identity import identity, overrides, same_data, without_added_options
from bundlebench.records.schema import PAIRED_METRICS, DatasetPart, PluginPart, Record, Result
from bundlebench.records.statistics import Estimate, estimate
from bundlebench.storage import digest

RANKED_BY = PAIRED_METRICS[0]
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


def methods(record: Record) -> list[PluginPart]:
    return [record.backbone, *record.enhancers]


def headline(record: Record) -> Result:
    """The result that ranks. The first serves where a scenario's options leave its headline out."""
    return next((each for each in record.results if each.condition == record.headline), record.results[0])


def _protocol(record: Record, dataset: DatasetPart | None = None) -> Hashable:
    return (dataset or record.dataset).fingerprint, record.protocol, identity(record.scenario)


def _age(part: PluginPart, record: Record) -> tuple[str, int, str, str]:
    # A revision that is a hash of code has no order but that of its runs.
    declared = re.match(r"(\d{1,5})(\+|$)", part.revision)
    return record.restored, int(declared[1]) if declared else 0, record.created, record.key


@dataclass(frozen=True, eq=False)
class Row:
    """One method with one set of options."""

    record: Record
    """The latest, which describes them all."""
    records: dict[int, Record]
    """By seed, in rising order."""
    superseded: tuple[PluginPart, ...]
    """Those of its plugins that the table also holds in a later form."""

    @property
    def name(self) -> str:
        return " + ".join(part.name for part in methods(self.record))

    @cached_property
    def caveats(self) -> list[str]:
        """Why the row is not ranked."""
        tuned = [f"tuned in {self.record.tuning_trials} trials"] if self.record.tuning_trials else []
        earlier = [f"earlier {part.name} {digest(identity(part))[:6]}" for part in self.superseded]
        return [*tuned, *overrides(*methods(self.record)), *earlier]

    @property
    def labels(self) -> list[str]:
        return ["submitted", *self.caveats] if self.record.submitted else self.caveats

    @cached_property
    def results(self) -> dict[str, dict[int, Result]]:
        """By condition, then seed."""
        found: dict[str, dict[int, Result]] = defaultdict(dict)
        for seed, record in self.records.items():
            for result in record.results:
                found[result.condition][seed] = result
        return dict(found)

    def score(self, metric: str = RANKED_BY, condition: str | None = None) -> Estimate | None:
        results = self.results.get(condition or headline(self.record).condition, {}).values()
        values = [result.metrics[metric] for result in results if metric in result.metrics]
        return estimate(values) if values else None

    @property
    def train_seconds(self) -> float:
        return fmean(record.costs.train_seconds for record in self.records.values())

    @property
    def peak_mib(self) -> float:
        return max(record.costs.peak_mib for record in self.records.values())


@dataclass(frozen=True, eq=False)
class Table:
    """Rows with the same data, task, scenario, protocol and epoch cap."""

    rows: list[Row]
    """Best first, with the unranked ones last."""
    superseded: bool
    """Whether there are later runs on other data, or under another protocol or form of the scenario."""

    @property
    def record(self) -> Record:
        return self.rows[0].record

    @property
    def title(self) -> str:
        return ", ".join([self.record.scenario.name, *self.labels])

    @property
    def headline(self) -> Result:
        return headline(self.record)

    @cached_property
    def conditions(self) -> dict[str, Result]:
        """Each condition's queries, which all rows share."""
        return {result.condition: result for result in self.record.results}

    @cached_property
    def ranked(self) -> list[Row]:
        """The plain backbones that compete."""
        return [row for row in self.rows if not row.record.enhancers and not row.caveats and row.score()]

    @property
    def labels(self) -> list[str]:
        """How the table differs from the scenario's main one."""
        record = self.record
        capped = [] if record.epoch_cap is None else [f"epoch cap {record.epoch_cap}"]
        earlier = f"earlier setting {digest(_protocol(record))[:6]}"
        return [*capped, *overrides(record.scenario), *([earlier] if self.superseded else [])]


def _rows(records: list[Record]) -> list[Row]:
    uses = sorted(((part, record) for record in records for part in methods(record)), key=lambda u: _age(*u))
    latest = {(part.name, *overrides(part)): part for part, _ in uses}
    revisions = {part.name: part.revision for part, _ in uses}

    def superseded(part: PluginPart) -> bool:
        preset_changed = part.options != latest[part.name, *overrides(part)].options
        return preset_changed or part.revision != revisions[part.name]

    def method(record: Record) -> Hashable:
        return *map(identity, methods(record)), record.tuning_trials, record.submitted

    def place(row: Row) -> tuple[bool, float, str, list[str]]:
        score = row.score()
        return bool(row.caveats), -score.mean if score else 0, row.name, row.labels

    rows = []
    for group in grouped(records, method).values():
        # A seed that ran twice, as it does when a metric is installed, counts once: the later run.
        by_seed = {record.seed: record for record in group}
        earlier = tuple(filter(superseded, methods(group[-1])))
        rows.append(Row(group[-1], dict(sorted(by_seed.items())), earlier))
    return sorted(rows, key=place)


def tables(records: Iterable[Record]) -> list[Table]:
    """Every table that the records make, in the order of the boards."""

    def place(table: Table) -> tuple[object, ...]:
        record = table.record
        # The plain test, whose headline is `all`, comes before the scenarios that vary something.
        scenario = record.headline != "all", record.scenario.name
        main = record.dataset.name, record.task != "recommendation", table.superseded
        return *main, *scenario, table.labels

    found = []
    ordered = without_added_options(sorted(records, key=lambda record: (record.created, record.key)))
    for group in grouped(
        ordered, lambda r: (r.dataset.name, r.task, r.scenario.name, *overrides(r.scenario))
    ).values():
        latest = max(group, key=lambda record: (record.protocol, _age(record.scenario, record)))
        current = _protocol(latest)
        # A record is on today's data if that has changed in nothing that it read.
        its = {r.key: _protocol(r, latest.dataset if same_data(r, latest.dataset) else None) for r in group}
        for (own, _), members in grouped(group, lambda r: (its[r.key], r.epoch_cap)).items():  # noqa: B023
            found.append(Table(_rows(members), superseded=own != current))
    return sorted(found, key=place)
