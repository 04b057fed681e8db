"""Tables from the records inside a page that is otherwise written by hand.

    <!-- bundlebench pooled enhancer=mine scenario=standard dataset=shop,other-shop -->
    <!-- end -->

The first mark names a kind of table and what it selects. All that stands between the two is replaced.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from bundlebench.boards.formats import counted, escape, markdown_table, metric_title
from bundlebench.boards.index import board_path, matrix, verdict_first
from bundlebench.boards.pages import slug
from bundlebench.boards.sections import small
from bundlebench.errors import UsageError, unknown
from bundlebench.interfaces import USUAL_METRICS
from bundlebench.records.comparisons import Comparison, enhancer_gains, pooled_gains
from bundlebench.records.schema import at
from bundlebench.records.tables import Row, Table, grouped

END = "<!-- end -->"
_START = re.compile(r"<!-- bundlebench (.*)-->")
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
Line = dict[str, str]
"""A table's row, by column."""


@dataclass(frozen=True)
class Selection:
    """Each selector lists names. One that is absent takes all, but only the headline and the preset track."""

    by_dataset: Mapping[str, Sequence[Table]]
    wanted: Mapping[str, Sequence[str]]
    root: str
    """Leads from the page to the folder of boards."""

    def __post_init__(self) -> None:
        tables = [table for its in self.by_dataset.values() for table in its]
        records = [row.record for table in tables for row in table.rows]
        known = {
            "dataset": set(self.by_dataset),
            "task": {record.task for record in records},
            "scenario": {record.scenario.name for record in records},
            "condition": {name for t in tables for name in (t.headline.condition, *t.conditions)},
            "backbone": {record.backbone.name for record in records},
            "enhancer": {"none", *(record.enhancer for record in records)},
            "track": {"preset", "tuned"},
        }
        for selector, names in self.wanted.items():
            for name in (name for name in names if name not in known[selector]):
                raise unknown(selector, name, known[selector])

    def takes(self, selector: str, name: str) -> bool:
        return name in self.wanted.get(selector, [name])

    @property
    def tables(self) -> list[Table]:
        return [
            table
            for dataset in self.wanted.get("dataset", self.by_dataset)
            for scenario in self.wanted.get("scenario", [""])
            for table in self.by_dataset[dataset]
            if scenario in ("", table.record.scenario.name) and self.takes("task", table.record.task)
        ]

    def has(self, row: Row) -> bool:
        record = row.record
        named = self.takes("backbone", record.backbone.name) and self.takes("enhancer", record.enhancer)
        tracks = {"preset": not row.caveats, "tuned": bool(row.budgets) and not row.superseded}
        return named and any(tracks[name] for name in self.wanted.get("track", ["preset"]))

    def conditions(self, table: Table) -> Sequence[str]:
        return self.wanted.get("condition", [table.headline.condition])

    def place(self, table: Table, condition: str) -> str:
        dataset = table.record.dataset.name
        link = f"[{escape(dataset)}]({board_path(dataset, self.root)}#{slug(table)})"
        queries = counted(table.queries(condition), "query", "queries")
        return link + small([f"{table.title}{at(condition)}, {queries}", *table.marks])


def _table(lines: Sequence[Line]) -> str:
    header = list(dict.fromkeys(name for line in lines for name in line))
    rows = [[line.get(name, "–") for name in header] for line in lines]
    return markdown_table(header, rows, "l" * len(header)) if lines else ""


def _seeds(counts: Sequence[int]) -> str:
    fewest, most = min(counts), max(counts)
    return ("" if fewest == most else f"{fewest} to ") + counted(most, "seed", "seeds")


def _against(comparisons: Sequence[Comparison], table: Table) -> Line:
    """The plain score and the gain over it, then the gain over each control."""
    line = {}
    for each in sorted(comparisons, key=lambda each: [part.name for part in each.against.record.enhancers]):
        if each.against.record.enhancers:
            # A control that fewer backbones have is another mean, which a reader must not subtract.
            fewer = each.backbones < max(other.backbones for other in comparisons)
            note = small([counted(each.backbones, "backbone", "backbones")] if fewer else [])
            line[f"Gain over {escape(each.against.record.enhancer)}"] = verdict_first(each.gain) + note
        else:
            line[f"Plain {escape(metric_title(table.metrics[0]))}"] = f"{each.base:.4f}"
            line["Gain"] = verdict_first(each.gain)
    return line


def _verdicts(selection: Selection) -> str:
    """The index's matrix of datasets and enhancers."""
    by_dataset = grouped(selection.tables, lambda table: table.record.dataset.name)
    return matrix(by_dataset, selection.wanted.get("enhancer", ()), selection.root)


def _pooled(selection: Selection) -> str:
    """Each enhancer's mean gain over the backbones."""
    lines = []
    for table in selection.tables:
        for condition in selection.conditions(table):
            found = (c for c in pooled_gains(table) if c.condition == condition and selection.has(c.row))
            for name, its in sorted(grouped(found, lambda each: each.row.record.enhancer).items()):
                rows = [row for row in table.rows if row.record.enhancer == name and not row.caveats]
                on = rows[0].record.backbone.name if len(rows) == 1 else f"{len(rows)} backbones"
                marks = sorted({mark for row in rows for mark in row.record.marks})
                method = escape(name) + small([f"on {on}, {_seeds([len(r.records) for r in rows])}", *marks])
                lines.append({"Data": selection.place(table, condition), "Enhancer": method})
                lines[-1] |= _against(its, table)
    return _table(lines)


def _gains(selection: Selection) -> str:
    """Each enhancer's gain on each backbone."""
    lines = []
    for table in selection.tables:
        for condition in selection.conditions(table):
            found = (c for c in enhancer_gains(table) if c.condition == condition and selection.has(c.row))
            for row, its in sorted(grouped(found, lambda each: each.row).items(), key=lambda p: p[0].name):
                method = escape(row.name) + small([_seeds([c.gain.seeds for c in its]), *row.remarks])
                lines.append({"Data": selection.place(table, condition), "Method": method})
                lines[-1] |= _against(its, table)
    return _table(lines)


def _scores(selection: Selection) -> str:
    """Methods down, best first in the first column, and a column for each table and condition."""
    lines: dict[str, Line] = {}
    for table in selection.tables:
        for condition in selection.conditions(table):
            column = selection.place(table, condition) + small([metric_title(table.metrics[0])])
            scores = {r: s for r in table.rows if selection.has(r) and (s := r.score(None, condition))}
            for row, score in sorted(scores.items(), key=lambda pair: -pair[1].mean):
                once = ["1 seed"] if score.margin is None and not row.record.deterministic else []
                method = escape(row.name) + small(row.caveats)
                notes = [note for note in row.remarks if note not in row.caveats]
                lines.setdefault(method, {"Method": method})[column] = str(score) + small([*once, *notes])
    return _table(list(lines.values()))


def _published(selection: Selection) -> str:
    """Each published recall beside the one that was measured."""
    lines = []
    for table in (table for table in selection.tables if not table.labels):
        for row in filter(selection.has, table.rows):
            for figure in row.record.published:
                score = row.score(USUAL_METRICS[0], figure.condition)
                if score and figure.recall and selection.takes("condition", figure.condition):
                    source = small([figure.source, *["second-hand"] * figure.second_hand])
                    lines.append(
                        {
                            "Data": selection.place(table, figure.condition),
                            "Method": escape(row.name) + small([_seeds([len(row.records)]), *row.remarks]),
                            metric_title(USUAL_METRICS[0]): str(score),
                            "Published": f"{figure.recall:.4f}{source}",
                            "Reached": f"{score.mean / figure.recall:.0%}",
                        }
                    )
    return _table(lines)


def _decided(selection: Selection) -> str:
    """The pooled verdicts at the headline of the scenarios that each enhancer is made for, counted."""
    asked = [
        each
        for table in selection.tables
        for each in pooled_gains(table)
        if each.condition in selection.conditions(table) and selection.has(each.row)
        if table.record.scenario.name in each.row.record.enhancers[0].judged_on
    ]
    lines = []
    for title, its in [*sorted(grouped(asked, lambda each: each.title).items()), ("All", asked)]:
        counts = Counter(each.gain.verdict for each in its)
        line = {name.capitalize(): str(counts[name]) for name in ("helps", "hurts", "negligible", "unclear")}
        decided = len(its) - counts["unclear"] - counts[None]
        share = {"No verdict": str(counts[None]), "Decided": f"{decided} of {len(its)}"}
        lines.append({"Question": escape(title), **line, **share})
    return _table(lines) if asked else ""


_WHERE = "dataset", "task", "scenario", "enhancer"
KINDS: dict[str, tuple[Callable[[Selection], str], tuple[str, ...]]] = {
    "verdicts": (_verdicts, _WHERE),
    "pooled": (_pooled, (*_WHERE, "condition")),
    "decided": (_decided, (*_WHERE, "condition")),
    "gains": (_gains, (*_WHERE, "condition", "backbone", "track")),
    "scores": (_scores, (*_WHERE, "condition", "backbone", "track")),
    "published": (_published, (*_WHERE, "condition", "backbone")),
}
"""What draws each kind of table, and the selectors that it takes."""


def _excerpt(request: str, by_dataset: Mapping[str, Sequence[Table]], root: str) -> str:
    kind, *words = request.split() or [""]
    if kind not in KINDS:
        raise unknown("kind of table", kind, KINDS)
    draw, selectors = KINDS[kind]
    wanted: dict[str, list[str]] = {}
    for selector, _, names in (word.partition("=") for word in words):
        if selector not in selectors:
            raise unknown(f"selector of {kind}", selector, selectors)
        wanted[selector] = list(dict.fromkeys([*wanted.get(selector, ()), *names.split(",")]))
    if not (table := draw(Selection(by_dataset, wanted, root))):
        raise UsageError("No record matches this table.")
    return table


def _skip_old_table(lines: Iterator[tuple[int, str]]) -> None:
    # Only a table is ever dropped, so a forgotten mark costs no prose.
    ending = next((line for _, line in lines if line.strip() and not line.startswith("|")), "")
    if ending.strip() != END:
        raise UsageError(f"Only a table may stand between this mark and its {END}.")


def refilled(page: Path, by_dataset: Mapping[str, Sequence[Table]], out: Path) -> str:
    """The page's text with its marked tables drawn anew. A mark in a code block is only an example."""
    try:
        lines = enumerate(page.read_text("utf-8").split("\n"), 1)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{page} cannot be read as a page: {error}.") from None
    root = quote(Path(os.path.relpath(out, page.parent)).as_posix()) + "/"
    text, fence = [], ""
    for number, line in lines:
        text.append(line)
        if (found := _FENCE.match(line)) and found[1].startswith(fence):
            fence = "" if fence else found[1]
        elif not fence and (mark := _START.fullmatch(line.strip())):
            try:
                _skip_old_table(lines)
                text += ["", _excerpt(mark[1], by_dataset, root), "", END]
            except UsageError as error:
                raise UsageError(f"{page}, line {number}: {error}") from None
    return "\n".join(text)
