"""The index of the boards: whether each enhancer helps, then each dataset's winners, then the detail."""

from collections.abc import Mapping, Sequence

from bundlebench.boards.formats import counted, escape, markdown_table
from bundlebench.boards.pages import PAGE, overview, page, slug
from bundlebench.boards.sections import small
from bundlebench.records.comparisons import Comparison, pooled_gains
from bundlebench.records.schema import Record, at
from bundlebench.records.statistics import Gain
from bundlebench.records.store import folder_name
from bundlebench.records.tables import Table, grouped, tables

VERDICTS = (
    "Each cell is an enhancer's mean gain over the backbones, with its 95% interval, on the scenario that it "
    "is made for. Below that stand any clear gains under single conditions, and then its gain over its best "
    "control: something simpler that could explain a gain. Negligible is surely within 3% of the base score. "
    "Unclear does not mean no effect."
)


def board_path(dataset: str, root: str = "") -> str:
    """`root` leads from the page that holds the link to the folder of boards."""
    return f"{root}{folder_name(dataset)}/{PAGE}"


def verdict_first(gain: Gain) -> str:
    verdict, comma, bound = gain.in_words.partition(",")
    return f"**{verdict}**: {gain}{comma}{bound}"


def _pooled(enhancer: str, table: Table) -> list[Comparison]:
    at_headline = (each for each in pooled_gains(table) if each.condition == table.headline.condition)
    return [each for each in at_headline if each.row.record.enhancer == enhancer]


def _verdict(enhancer: str, its: Sequence[Table], root: str) -> str:
    if not (found := {table: own for table in its if (own := _pooled(enhancer, table))}):
        return ""
    meant = next(iter(found.values()))[0].row.record.enhancers[0].judged_on
    table = next((t for name in meant for t in found if t.record.scenario.name == name), next(iter(found)))
    lines = [verdict_first(each.gain) for each in found[table] if not each.against.record.enhancers]
    # A mean over conditions can hide a clear gain under one of them.
    key = (each for each in pooled_gains(table) if each.condition in table.key_conditions[1:])
    clear = [each for each in key if each.title == enhancer and each.gain.is_clear]
    lines += [f"<sub>At {escape(each.condition)}, {verdict_first(each.gain)}</sub>" for each in clear]
    controls = [each for each in found[table] if each.against.record.enhancers]
    most = max(each.backbones for each in found[table])
    # A control that fewer backbones have is another mean, so it stands only where there is no fuller one.
    if best := min(controls, key=lambda each: (-each.backbones, each.gain.mean), default=None):
        fewer = f" on {counted(best.backbones, 'backbone', 'backbones')}" if best.backbones < most else ""
        lines.append(f"Against {escape(best.against.record.enhancer)}{fewer}, {verdict_first(best.gain)}")
    where = escape(table.title + at(table.headline.condition))
    facts = [
        f"[{where}]({board_path(table.record.dataset.name, root)}#{slug(table)})",
        counted(most, "backbone", "backbones"),
        counted(table.headline.queries, "query", "queries"),
        *sorted({escape(m) for r in table.rows if r.record.enhancer == enhancer for m in r.record.marks}),
    ]
    return "<br>".join([*lines, f"<sub>{', '.join(facts)}</sub>"])


def matrix(by_dataset: Mapping[str, Sequence[Table]], enhancers: Sequence[str] = (), root: str = "") -> str:
    """Datasets down, and across these enhancers, or else all that are no one's control."""
    rows = (row for its in by_dataset.values() for table in its for row in table.rows if not row.caveats)
    used = [row.record for row in rows if row.record.enhancers]
    controls = {name for record in used for part in record.enhancers for name in part.control}
    used.sort(key=lambda record: (record.task != "recommendation", record.enhancer))
    enhancers = enhancers or list(dict.fromkeys(r.enhancer for r in used if r.enhancer not in controls))
    lines = [
        [
            f"[{escape(name)}]({board_path(name, root)}){small(sorted({m for t in its for m in t.marks}))}",
            *cells,
        ]
        for name, its in by_dataset.items()
        if any(cells := [_verdict(enhancer, its, root) for enhancer in enhancers])
    ]
    header = ["Dataset", *map(escape, enhancers)]
    return markdown_table(header, lines, "l" * len(header)) if lines else ""


def main_tables(by_dataset: Mapping[str, Sequence[Record]]) -> dict[str, list[Table]]:
    """Synthetic datasets are left out, so that trying the suite changes no committed file."""
    shown = {}
    for name, records in sorted(by_dataset.items()):
        if not records[0].dataset.synthetic:
            current = [table for table in tables(records) if not table.superseded]
            shown[name] = [table for table in current if not table.labels] or current
    return shown


def index(shown: Mapping[str, Sequence[Table]]) -> str:
    blocks = ["# Leaderboards"]
    if verdicts := matrix(shown):
        blocks += ["## Does it help?", VERDICTS, verdicts]
    if firsts := [
        (f"{name}, {first.title}", board_path(name), first)
        for name, its in shown.items()
        for first, *_ in grouped(its, lambda table: table.record.task).values()
    ]:
        blocks += ["## Winners", overview(firsts, "Dataset"), "## Every scenario"]
    for name, its in shown.items():
        blocks += [
            f"### [{escape(name)}]({board_path(name)})",
            overview((t.title, board_path(name), t) for t in its),
        ]
    return page([*blocks, "A synthetic dataset's board is in its own folder, and is not listed here."])
