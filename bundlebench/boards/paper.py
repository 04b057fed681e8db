"""`compare`: a paper's table of methods on one or more datasets, as Markdown or LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bundlebench.boards.formats import counted, escape, markdown_table, metric_title
from bundlebench.boards.latex import Cell, PaperTable
from bundlebench.errors import UsageError, unknown
from bundlebench.records import comparisons
from bundlebench.records.frames import dataset_name
from bundlebench.records.schema import Record, at
from bundlebench.records.store import read_records, read_references
from bundlebench.records.tables import Row, Table, grouped, tables

type Names = str | Sequence[str]
SIGNS = {"helps": "†", "hurts": "‡"}
CAPTION = (
    "Means over seeds ± 95% intervals, with the best in bold. † is clearly ahead of the method compared "
    "with, and ‡ clearly behind, by paired tests over seeds and queries with Holm's correction at 5%. A "
    "method that no seed changes has no interval. One with a single seed has none either, and is not tested."
)


def _listed(names: Names) -> list[str]:
    """A method is named as boards do, however it was spaced."""
    return [" + ".join(map(str.strip, n.split("+"))) for n in ([names] if isinstance(names, str) else names)]


@dataclass(frozen=True, eq=False)
class _Columns:
    """One dataset's part of the table."""

    table: Table
    rows: dict[str, Row]
    notes: dict[str, list[str]]
    """For each row, what stands beside its name."""
    against: Row
    condition: str
    metrics: Sequence[str]


def _scenario_tables(
    records: list[Record], ours: Sequence[str], task: str | None, scenario: str | None
) -> list[Table]:
    """The current tables of one task and scenario: by default the first scenario that has our methods."""
    found = [table for table in tables(records) if not table.superseded and not table.record.scenario.changed]
    for kind, name in (("task", task), ("scenario", scenario)):
        known = grouped(found, lambda t: t.record.task if kind == "task" else t.record.scenario.name)  # noqa: B023
        if name and name not in known:
            raise unknown(f"{kind} on {records[0].dataset.name}:", name, known)
        found = known[name] if name else found
    groups = list(grouped(found, lambda table: (table.record.task, table.record.scenario.name)).values())
    groups = [its for its in groups if set(ours) <= {row.name for t in its for row in t.rows}] or groups[:1]
    if len({its[0].record.task for its in groups}) > 1:
        raise UsageError(f"{records[0].dataset.name} has records for both tasks. Choose one with --task.")
    return groups[0] if groups else []


def _rows(its: Sequence[Table], ours: Sequence[str], tuned: bool) -> Iterator[tuple[Row, Table]]:
    """The ranked rows. A method of ours that has none stands with its only other one."""
    pairs = [(row, table) for table in its for row in table.rows if not row.superseded]
    for name, own in grouped(pairs, lambda pair: pair[0].name).items():
        usual = [(row, table) for row, table in own if (row.budgets if tuned else not row.caveats)]
        if usual:
            yield max(usual, key=lambda pair: pair[0].budgets if tuned else ())
        elif name in ours and not tuned and len(own) > 1:
            raise UsageError(f"{name} has only rows with changed options. Run it without, or give --tuned.")
        elif name in ours and not tuned:
            yield own[0]


def _columns(
    its: Sequence[Table],
    ours: Sequence[str],
    others: Sequence[str],
    against: str | None,
    condition: str | None,
    metrics: Sequence[str],
    tuned: bool,
) -> _Columns:
    table, named = its[0], [*ours, *([against] if against else [])]
    found = {row.name: (row, own) for row, own in _rows(its, named, tuned)}
    where = f"on {table.record.dataset.name}, {table.record.scenario.name}:"
    condition = condition or table.headline.condition
    if not table.rows[0].at(condition):
        raise unknown(f"condition {where}", condition, table.conditions)
    for name in (name for name in (*named, *others) if name not in found):
        raise unknown(f"{'tuned ' if tuned else ''}method {where}", name, found)
    rows = {
        n: row
        for n, (row, _) in found.items()
        if n in (*named, *others) or not (others or row.record.enhancers)
    }
    measured = {
        name for row in rows.values() for result in row.at(condition).values() for name in result.metrics
    }
    for name in (name for name in metrics or table.metrics if name not in measured):
        raise unknown(f"metric {where}", name, measured)
    metrics = metrics or table.metrics
    rivals = {
        n: s.mean for n, row in rows.items() if n not in ours and (s := row.score(metrics[0], condition))
    }
    if not against and not rivals:
        raise UsageError(f"There is no other method to compare with {where[:-1]}.")
    notes = {name: [*found[name][1].labels, *row.record.marks, *row.caveats] for name, row in rows.items()}
    return _Columns(
        table, rows, notes, rows[against or max(rivals, key=rivals.__getitem__)], condition, metrics
    )


def _body(groups: Sequence[_Columns], ours: Sequence[str]) -> list[list[list[Cell]]]:
    """The other methods, worst first; then ours; then their improvement."""
    columns = [(group, metric) for group in groups for metric in group.metrics]
    found = [
        ((group, metric, each.row.name), each)
        for group, metric in columns
        for each in comparisons.compare(
            [(row, group.against) for row in group.rows.values() if row is not group.against],
            [group.condition],
            metric,
        )
    ]
    judged = comparisons.judged([each for _, each in found])
    signs = {
        key: SIGNS.get(each.gain.verdict or "", "") for (key, _), each in zip(found, judged, strict=True)
    }
    scores = {
        (g, m): {n: s for n, row in g.rows.items() if (s := row.score(m, g.condition))} for g, m in columns
    }

    def score(name: str, group: _Columns, metric: str) -> Cell:
        if not (own := scores[group, metric].get(name)):
            return Cell("–")
        best = group.table.has_winner and own.mean == max(
            each.mean for each in scores[group, metric].values()
        )
        return Cell(f"{own}{signs.get((group, metric, name), '')}", bold=best)

    def improvement(name: str, group: _Columns, metric: str) -> Cell:
        own, base = (scores[group, metric].get(each) for each in (name, group.against.name))
        shown = own and base and base.mean and f"{own.mean / base.mean - 1:+z.1%}".replace("-", "−")
        return Cell(f"{shown}{signs.get((group, metric, name), '')}" if shown else "–")

    first = scores[columns[0]]
    others = dict.fromkeys(name for group in groups for name in group.rows if name not in ours)
    ordered = sorted(others, key=lambda name: first[name].mean if name in first else 0)
    blocks = [[[Cell(n), *(score(n, *each) for each in columns)] for n in names] for names in (ordered, ours)]
    titles = {name: "Improvement" if len(ours) == 1 else f"Improvement of {name}" for name in ours}
    blocks.append(
        [[Cell(title), *(improvement(n, *each) for each in columns)] for n, title in titles.items()]
    )
    return [block for block in blocks if block]


def _about(group: _Columns) -> Iterator[str]:
    table, rows = group.table, group.rows.values()
    seeds = sorted({len(row.records) for row in rows if not row.record.deterministic})
    facts = [table.record.scenario.name + at(group.condition), *table.marks]
    facts.append(counted(table.queries(group.condition), "query", "queries"))
    facts += [f"{' or '.join(map(str, seeds))} {'seed' if seeds == [1] else 'seeds'}"] if seeds else []
    yield f"{table.record.dataset.name}: {', '.join(facts)}; compared with {group.against.name}."
    for note, names in grouped(group.notes, lambda name: "; ".join(group.notes[name])).items():
        yield f"There, {', '.join(names)}: {note}." if note else ""
    results = [result for row in rows for result in row.at(group.condition).values()]
    if untested := [name for name in group.metrics if any(name not in each.bucket_sums for each in results)]:
        yield f"Some records there allow no test of {', '.join(untested)}."


def compare(
    dataset: Names,
    backbone: Names = (),
    *,
    enhancer: Names = (),
    against: str | None = None,
    beside: Names = (),
    task: str | None = None,
    scenario: str | None = None,
    condition: str | None = None,
    metric: Names = (),
    tuned: bool = False,
    format: str = "markdown",
    out: Path | str = "leaderboards",
) -> str:
    """A paper's table from the records in `out` and those that packages ship, as `markdown` or `latex`.

    `backbone` names your methods. They stand last, with their improvement over `against`, which by default is
    the best of the others. With `enhancer`, yours are those backbones with it. `beside` limits the rest.
    """
    if format not in ("markdown", "latex"):
        raise unknown("format", format, ["markdown", "latex"])
    stored, backbones, enhancers = read_records(Path(out)), _listed(backbone), _listed(enhancer)
    ours = [f"{each} + {added}" for each in backbones for added in enhancers] or backbones
    others = [*_listed(beside), *backbones] if beside and enhancers else _listed(beside)
    groups = []
    for name in dict.fromkeys(
        dataset_name(n, stored, Path(out)) for n in ([dataset] if isinstance(dataset, str) else dataset)
    ):
        own = [record for record in stored if record.dataset.name == name]
        if not (records := list({each.key: each for each in read_references(name) + own}.values())):
            raise unknown(f"dataset in the records of {out}:", name, {each.dataset.name for each in stored})
        if not (its := _scenario_tables(records, ours, task, scenario)):
            raise UsageError(f"{name} has records only of scenarios with changed options.")
        groups.append(
            _columns(its, ours, others, against and _listed(against)[0], condition, _listed(metric), tuned)
        )
    if not groups:
        raise UsageError("Name a dataset with --dataset.")
    body, caption = (
        _body(groups, ours),
        " ".join([CAPTION, *(line for group in groups for line in _about(group) if line)]),
    )
    titles = [
        (
            " ".join([g.table.record.dataset.name, *(f"({m})" for m in g.table.marks)]),
            list(map(metric_title, g.metrics)),
        )
        for g in groups
    ]
    if format == "latex":
        header = [
            ["", *(Cell(name, len(its)) for name, its in titles)],
            ["Method", *(m for _, its in titles for m in its)],
        ]
        return f"% Needs \\usepackage{{booktabs,graphicx}}.\n{PaperTable(caption, [header, *body], wide=4)}"  # type: ignore[list-item]
    flat = ["Method", *(escape(f"{name} {each}") for name, its in titles for each in its)]
    lines = [
        [f"**{escape(c.text)}**" if c.bold else escape(c.text) for c in row]
        for block in body
        for row in block
    ]
    return f"{markdown_table(flat, lines, 'l' + 'r' * (len(flat) - 1))}\n\n{escape(caption)}"
