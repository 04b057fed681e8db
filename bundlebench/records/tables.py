"""Which records may be averaged (a row), and which rows may be ranked together (a table)."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from bundlebench.records.identity import identity, overrides, same_data, without_added_options
from bundlebench.records.schema import Costs, DatasetPart, PluginPart, Record, Result, level
from bundlebench.records.statistics import Estimate, estimate
from bundlebench.storage import digest

MEAN = "mean"
"""Stands for a condition: the mean over all of them."""
LEAST_QUERIES = 30
"""Fewer name no winner."""


def grouped[T, K: Hashable](values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


def methods(record: Record) -> list[PluginPart]:
    return [record.backbone, *record.enhancers]


def result_at(record: Record, condition: str) -> Result | None:
    if condition != MEAN or any(each.condition == MEAN for each in record.results):
        return next((each for each in record.results if each.condition == condition), None)
    first, *_ = results = record.results
    if any(
        (each.bucket_queries, each.metrics.keys()) != (first.bucket_queries, first.metrics.keys())
        for each in results
    ):
        return None
    metrics = {name: fmean(each.metrics[name] for each in results) for name in first.metrics}
    sums = {
        name: list(map(fmean, zip(*(each.bucket_sums[name] for each in results), strict=True)))
        for name in first.bucket_sums
    }
    return first.model_copy(update={"condition": MEAN, "metrics": metrics, "bucket_sums": sums})


def headline(record: Record) -> Result:
    """The result that ranks. The first serves where a scenario's options leave its headline out."""
    mean = result_at(record, MEAN) if record.layout.averaged else None
    return mean or result_at(record, record.headline) or record.results[0]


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
    ranked_by: tuple[str, str]
    """Its table's metric and condition."""
    _results: dict[str, dict[int, Result]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return " + ".join(part.name for part in methods(self.record))

    @cached_property
    def budgets(self) -> tuple[int, ...]:
        """The trials that each of its searches had. One number, if all had the same."""
        found = {count for record in self.records.values() for count in record.budgets.values()}
        return tuple(sorted(found or filter(None, [self.record.tuning_trials])))

    @cached_property
    def caveats(self) -> list[str]:
        """Why the row is not in the main ranking."""
        counts = " and ".join(map(str, self.budgets))
        tuned = [f"tuned in {counts} trials"] if self.record.tuning_trials else []
        earlier = [f"earlier {part.name} {digest(identity(part))[:6]}" for part in self.superseded]
        return [*tuned, *overrides(*methods(self.record)), *earlier]

    @property
    def labels(self) -> list[str]:
        shipped, seeds = sum(each.reference for each in self.records.values()), len(self.records)
        reference = "reference" if shipped == seeds else f"reference for {shipped} of {seeds} seeds"
        origin = ["submitted"] if self.record.submitted else [reference] if shipped else []
        return [*origin, *self.caveats]

    @property
    def remarks(self) -> list[str]:
        """All that stands beside its name."""
        return [*self.record.marks, *self.labels]

    def at(self, condition: str) -> dict[int, Result]:
        """By seed."""
        if condition not in self._results:
            found = {seed: result_at(record, condition) for seed, record in self.records.items()}
            self._results[condition] = {seed: result for seed, result in found.items() if result}
        return self._results[condition]

    def score(self, metric: str | None = None, condition: str | None = None) -> Estimate | None:
        metric, results = metric or self.ranked_by[0], self.at(condition or self.ranked_by[1]).values()
        values = [result.metrics[metric] for result in results if metric in result.metrics]
        return estimate(values[:1] if self.record.deterministic else values) if values else None

    @property
    def _cpu_costs(self) -> list[Costs]:
        """A method without epochs trains on the CPU, whatever the device."""
        records = self.records.values()
        return [each.costs for each in records if each.environment.device == "cpu" or not each.costs.epochs]

    @property
    def _costs(self) -> list[Costs]:
        """A GPU's are never averaged with a CPU's."""
        return self._cpu_costs or [each.costs for each in self.records.values()]

    @property
    def timed_on(self) -> list[str]:
        return [] if self._cpu_costs else ["GPU"]

    @property
    def train_seconds(self) -> float:
        return fmean(costs.train_seconds for costs in self._costs)

    @property
    def peak_mib(self) -> float:
        return max(costs.peak_mib for costs in self._costs)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows with the same data, task, scenario, protocol, epoch cap and rule for checkpoints."""

    rows: list[Row]
    """Best first, with the unranked ones last."""
    superseded: bool
    """Whether there are later runs on other data, or under another protocol or form of the scenario."""

    record: Record
    """The one that was described last, which says how the scenario is shown."""

    @property
    def title(self) -> str:
        return ", ".join([self.record.scenario.name, *self.labels])

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.record.layout.metrics

    @cached_property
    def headline(self) -> Result:
        return headline(self.record)

    @cached_property
    def key_conditions(self) -> list[str]:
        """The headline, then those that the scenario names, or else all that are no point on an axis."""
        shown = self.record.layout.shown or [name for name in self.conditions if not level(name)]
        return list(
            dict.fromkeys([self.headline.condition, *(name for name in shown if name in self.conditions)])
        )

    def queries(self, condition: str) -> int:
        return self.conditions.get(condition, self.headline).queries

    @property
    def marks(self) -> list[str]:
        return ["leaking data"] if self.record.dataset.leaks else []

    @property
    def has_winner(self) -> bool:
        return self.headline.queries >= LEAST_QUERIES

    @cached_property
    def conditions(self) -> dict[str, Result]:
        """Each condition's queries, which all rows share."""
        return {result.condition: result for result in self.record.results}

    @cached_property
    def ranked(self) -> list[Row]:
        """The plain backbones that compete."""
        return [row for row in self.rows if not row.record.enhancers and not row.caveats and row.score()]

    @cached_property
    def tuned(self) -> dict[tuple[int, ...], list[Row]]:
        """The tuned tracks: by budget, the methods that had it, best first."""
        rows = [row for row in self.rows if row.budgets and not row.superseded and row.score()]
        return dict(sorted(grouped(sorted(rows, key=_merit), lambda row: row.budgets).items()))

    @property
    def labels(self) -> list[str]:
        """How the table differs from the scenario's main one."""
        record = self.record
        capped = [] if record.epoch_cap is None else [f"epoch cap {record.epoch_cap}"]
        capped += [f"selected by {record.select_by}"] if record.select_by else []
        earlier = f"earlier setting {digest(_protocol(record))[:6]}"
        return [*capped, *overrides(record.scenario), *([earlier] if self.superseded else [])]


def _merit(row: Row) -> tuple[float, str, list[str]]:
    score = row.score()
    return -score.mean if score else 0, row.name, row.labels


def _described(record: Record) -> str:
    return max(record.created, record.described)


def _table(records: list[Record], is_superseded: bool) -> Table:
    about = max(records, key=_described)
    ranked_by = about.layout.metrics[0], headline(about).condition
    uses = sorted(((part, record) for record in records for part in methods(record)), key=lambda u: _age(*u))
    latest = {(part.name, *overrides(part)): part for part, _ in uses}
    revisions = {part.name: part.revision for part, _ in uses}

    def superseded(part: PluginPart) -> bool:
        preset_changed = part.options != latest[part.name, *overrides(part)].options
        return preset_changed or part.revision != revisions[part.name]

    def method(record: Record) -> Hashable:
        return *map(identity, methods(record)), record.tuning_trials, record.submitted

    rows = []
    for group in grouped(records, method).values():
        # A seed that ran twice, as it does when a metric is installed, counts once: the later run made here.
        by_seed = {record.seed: record for record in sorted(group, key=lambda each: not each.reference)}
        earlier = tuple(filter(superseded, methods(group[-1])))
        rows.append(Row(max(group, key=_described), dict(sorted(by_seed.items())), earlier, ranked_by))
    return Table(sorted(rows, key=lambda row: (bool(row.caveats), *_merit(row))), is_superseded, about)


def tables(records: Iterable[Record]) -> list[Table]:
    """Every table that the records make, in the order of the boards."""

    def place(table: Table) -> tuple[object, ...]:
        record = table.record
        # The plain test, whose headline is `all`, comes before the scenarios that vary something.
        scenario = record.headline != "all", record.layout.special, record.scenario.name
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
        for (own, *_), members in grouped(group, lambda r: (its[r.key], r.epoch_cap, r.select_by)).items():  # noqa: B023
            found.append(_table(members, own != current))
    return sorted(found, key=place)
