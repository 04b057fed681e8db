"""The index and each dataset's pages, as a pure function of the records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from bundlebench.boards import runs
from bundlebench.boards.charts import condition_chart, cost_chart
from bundlebench.boards.figures import Chart
from bundlebench.boards.formats import escape, markdown_table
from bundlebench.boards.sections import lead, section, tallies
from bundlebench.records.schema import Record, at
from bundlebench.records.store import folder_name
from bundlebench.records.tables import Table, grouped, tables

PAGE = "README.md"
MARK = "<!-- Drawn by BundleBench from the records. Do not edit: run `bundlebench leaderboard`. -->"
KEY = """\
## How to read this

- A **score** is the mean over seeds ± its 95% interval. A method's name leads to its records and to the \
command that verifies them.
- **Gap** is the paired difference in Recall@20 from the first row: ▼ is clearly behind, and ≈ is unclear.
- A **gain** is paired: the same backbone, seeds and queries, with and without the enhancer. Its 95% \
interval covers the variation of both seeds and queries.
- A **verdict** (helps, hurts or unclear) allows for all the comparisons of its scenario, so a gain can be \
unclear though its own interval excludes zero. Unclear does not mean no effect. One seed gives no verdict.
- Rows with changed or tuned options, or from an earlier form of a plugin, are labelled and not ranked. Runs \
with an epoch cap or on other data have their own tables.
- **Time** is one fit's training, and **MiB** its peak memory. In figures, bars are 95% intervals, \
hollow points have no clear verdict, and dashed methods train without epochs. Methods that score under a \
quarter of the best are not drawn.
- `bundlebench results` gives every metric and condition, and with `--gains` every comparison."""


def _page(blocks: Iterable[str]) -> str:
    return "\n\n".join([MARK, *blocks]) + "\n"


def _slug(table: Table) -> str:
    return folder_name(f"{table.record.task}-{table.title}".lower())


def _overview(shown: Sequence[Table], page: str) -> Iterator[str]:
    lines = []
    for table in shown:
        first = table.ranked[0] if table.ranked else None
        where = escape(at(table.headline.condition))
        scenario = f"[{escape(table.title)}]({page}#{_slug(table)})"
        score = first and first.score()
        name = (
            " ".join([f"**{escape(first.name)}**", *(f"({label})" for label in first.labels)])
            if first
            else "–"
        )
        best = f"{score.mean:.4f}" if score else "–"
        enhancers = "<br>".join(f"<sub>{line}</sub>" for line in tallies(table))
        lines.append(
            [
                f"{scenario}<br><sub>{escape(table.record.task)}{where}</sub>",
                name,
                best,
                lead(table),
                enhancers,
            ]
        )
    header = ["Scenario", "First", "Recall@20", "Lead", "Enhancers"][: 5 if any(x[4] for x in lines) else 4]
    yield markdown_table(header, [line[: len(header)] for line in lines], "llrll"[: len(header)])


def _machines(records: Iterable[Record]) -> str:
    used = sorted(
        {(e.processor, e.device, e.threads) for r in records if not r.submitted for e in [r.environment]}
    )
    names = "; ".join(f"{processor} ({device}, threads: {threads})" for processor, device, threads in used)
    mixed = " Times from different set-ups are not comparable." if len(used) > 1 else ""
    return f"Timed on {escape(names)}.{mixed}" if used else ""


def _task(its: Sequence[Table], show: Callable[[str, str, Chart], str]) -> Iterator[str]:
    yield f"## {escape(its[0].record.task.capitalize())}"
    # A method keeps its colour throughout the task.
    names = dict.fromkeys(row.record.backbone.name for table in its for row in table.rows)
    styles = {name: number for number, name in enumerate(names)}
    for table in its:
        charts = {
            ("", "Recall@20 under each condition"): None
            if table.superseded
            else condition_chart(table, styles),
            ("-cost", "Recall@20 against training time"): cost_chart(table, styles)
            if table.record.scenario == its[0].record.scenario and not table.superseded
            else None,
        }
        yield f'### <a id="{_slug(table)}"></a>{escape(table.title)}'
        yield from section(table, [show(_slug(table) + end, alt, c) for (end, alt), c in charts.items() if c])


def dataset_files(records: Sequence[Record], studies: Sequence[str] = ()) -> dict[Path, str | Chart]:
    """A dataset's pages and figures, by their paths in its folder. `studies` names pages to link."""
    files: dict[Path, str | Chart] = {}
    found = tables(records)
    dataset = found[0].record.dataset

    def show(name: str, alt: str, chart: Chart) -> str:
        files[Path("figures", f"{name}.svg")] = chart
        return f"![{alt}](figures/{name}.svg)"

    blocks = [f"# {escape(dataset.name)}"]
    if dataset.synthetic:
        blocks.append("This data is synthetic. It shows that the methods run, not which of them is better.")
    by_task = grouped(found, lambda table: table.record.task)
    notes = [
        f"> - **{task.capitalize()}.** {escape(n)}"
        for task, its in by_task.items()
        for n in its[0].record.dataset.notes
    ]
    blocks += ["\n".join(notes), *_overview([table for table in found if not table.superseded], "")]
    if studies:
        links = (f"[{escape(Path(name).stem)}](studies/{quote(name)})" for name in studies)
        blocks.append(f"Studies: {', '.join(links)}.")
    for its in by_task.values():
        blocks += _task(its, show)
    files[Path(runs.PAGE)] = _page(runs.runs_page(found))
    return files | {Path(PAGE): _page(filter(None, [*blocks, KEY, _machines(records)]))}


def index(by_dataset: Mapping[str, Sequence[Record]]) -> str:
    """Synthetic datasets are left out, so that trying the suite changes no committed file."""
    blocks = [
        "# Leaderboards",
        "Each scenario's best backbone by Recall@20, whether its lead is clear, and on how many backbones "
        "each enhancer helps. Unclear does not mean no effect, and one seed gives no verdict. A synthetic "
        "dataset's board is in its own folder and is not listed here.",
    ]
    for name, records in sorted(by_dataset.items()):
        if not records[0].dataset.synthetic:
            page, current = f"{folder_name(name)}/{PAGE}", [t for t in tables(records) if not t.superseded]
            blocks += [
                f"## [{escape(name)}]({page})",
                *_overview([t for t in current if not t.labels] or current, page),
            ]
    return _page(blocks)
