"""A study's methods, and their records on one scenario."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bundlebench.boards.sections import published
from bundlebench.records.comparisons import Comparison, compare
from bundlebench.records.schema import Record, Result, level
from bundlebench.records.statistics import Estimate
from bundlebench.records.tables import Row, Table, result_at
from bundlebench.studies.page import Markdown


@dataclass(frozen=True)
class Method:
    backbone: str
    enhancer: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The enhancer's, or without one the backbone's. They win over the user's."""
    label: str = field(default="", compare=False)
    """Follows the names on a page."""

    @property
    def plain(self) -> Method:
        return Method(self.backbone)

    def __str__(self) -> str:
        return f"{' + '.join(filter(None, [self.backbone, self.enhancer]))} {self.label}".strip()


class Runs:
    """The records of several methods on one scenario, for every seed."""

    def __init__(self, records: Mapping[Method, list[Record]]) -> None:
        self.records = records
        self.methods = list(records)
        """Those that fit the dataset, in the order in which they were asked for."""
        first = next(iter(records.values()))[0]
        self.headline = (result_at(first, first.headline) or first.results[0]).condition
        ranked_by = first.layout.metrics[0], self.headline
        self._rows = {m: Row(its[0], {r.seed: r for r in its}, (), ranked_by) for m, its in records.items()}
        self._table = Table(list(self._rows.values()), False, first)
        self.scenario = self._table.record.scenario.name
        self.conditions: dict[str, Result] = self._table.conditions
        self.levels = {name: found[1] for name in self.conditions if (found := level(name))}
        """The number in each condition that is named `quantity=number`."""

    def score(
        self, method: Method, metric: str | None = None, condition: str | None = None
    ) -> Estimate | None:
        """The mean over seeds. None for a method that did not fit, or a condition without queries."""
        return self._rows[method].score(metric, condition) if method in self._rows else None

    def gains(
        self, pairs: Iterable[tuple[Method, Method]], metric: str | None = None
    ) -> dict[tuple[Method, Method, str], Comparison]:
        """Each pair's first minus its second, by condition. The verdicts allow for them all."""
        rows = {
            (self._rows[ours], self._rows[theirs]): (ours, theirs)
            for ours, theirs in pairs
            if ours in self._rows and theirs in self._rows
        }
        found = compare(list(rows), list(self.conditions), metric or self._table.metrics[0])
        return {(*rows[each.row, each.against], each.condition): each for each in found}

    def published(self) -> list[Markdown]:
        """The boards' table of published against reproduced figures, if there are any for these runs."""
        return [Markdown(block) for block in published(self._table)]
