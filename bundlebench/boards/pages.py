"""Each dataset's pages, as a pure function of the records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from bundlebench.boards import runs
from bundlebench.boards.charts import condition_chart, cost_chart, learning_chart, trade_off_chart
from bundlebench.boards.figures import Chart
from bundlebench.boards.formats import escape, markdown_table, metric_title
from bundlebench.boards.sections import section, small, winner
from bundlebench.records.schema import Record, at
from bundlebench.records.store import folder_name
from bundlebench.records.tables import Table, grouped, tables

PAGE = "README.md"
MARK = "<!-- Drawn by BundleBench from the records. Do not edit: run `bundlebench leaderboard`. -->"
KEY = """\
## How to read this

- A **score** is the mean over seeds ± its 95% interval. A method that no seed changes has neither. A \
method's name leads to its records and to the command that verifies them.
- **Gap** is the score minus the first row's. By a paired test, ▼ is clearly behind, and ≈ is not.
- A **gain** is paired: the same backbone, seeds and queries, with and without the enhancer, or with a \
control in its place. Its 95% interval covers the variation of both seeds and queries. A **pooled** gain \
is the mean over the backbones.
- A **verdict** is helps, hurts, negligible (surely within 3% of the base score) or unclear. It allows \
for all the comparisons of its table, so a gain can be unclear though its own interval excludes zero. \
Unclear does not mean no effect, so the top of the interval is given. One seed gives no verdict.
- Rows with changed options, or from an earlier form of a plugin, are labelled and not ranked. Tuned \
methods, and runs with an epoch cap or on other data, have their own tables. A **reference** row came \
with the package.
- **Time** is one fit's training, and **MiB** its peak memory. In figures, bars are 95% intervals, \
hollow points have no clear verdict, and dashed methods train without epochs. Methods that score under a \
quarter of the best are not drawn.
- `bundlebench results` gives every metric and condition, and with `--gains` every comparison."""


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join([MARK, *blocks]) + "\n"


def slug(table: Table) -> str:
    return folder_name(f"{table.record.task}-{table.title}".lower())


def overview(shown: Iterable[tuple[str, str, Table]], first_column: str = "Scenario") -> str:
    """A line for each table, which is given with its name and the page that it is on."""
    lines = []
    for name, path, table in shown:
        about = f"{table.record.task}, {metric_title(table.metrics[0])}{at(table.headline.condition)}"
        place = f"[{escape(name)}]({path}#{slug(table)}){small([about, *table.marks])}"
        lines.append([place, f"{table.headline.queries:,}", *winner(table)])
    return markdown_table([first_column, "Queries", "First", "Score", "Lead"], lines, "lrlrl")


def _machines(records: Iterable[Record]) -> str:
    used = sorted(
        {(e.processor, e.device, e.threads) for r in records if not r.submitted for e in [r.environment]}
    )
    names = "; ".join(f"{processor} ({device}, threads: {threads})" for processor, device, threads in used)
    mixed = " Times from different set-ups are not comparable." if len(used) > 1 else ""
    return f"Timed on {escape(names)}.{mixed}" if used else ""


def _task(its: Sequence[Table], show: Callable[[str, Chart], str]) -> Iterator[str]:
    yield f"## {escape(its[0].record.task.capitalize())}"
    for table in its:
        first = table.record.scenario == its[0].record.scenario
        charts = {
            "": condition_chart(table),
            "-trade-off": trade_off_chart(table, its),
            "-cost": cost_chart(table) if first else None,
            "-curves": learning_chart(table) if first else None,
        }
        yield f'### <a id="{slug(table)}"></a>{escape(table.title)}'
        figures = [show(slug(table) + end, c) for end, c in charts.items() if c and not table.superseded]
        yield from section(table, figures)


def dataset_files(records: Sequence[Record], studies: Sequence[str] = ()) -> dict[Path, str | Chart]:
    """A dataset's pages and figures, by their paths in its folder. `studies` names pages to link."""
    files: dict[Path, str | Chart] = {}
    found = tables(records)
    dataset = found[0].record.dataset

    def show(name: str, chart: Chart) -> str:
        files[Path("figures", f"{name}.svg")] = chart
        return f"![{escape(chart.panels[0].title)}](figures/{name}.svg)"

    blocks = [f"# {escape(dataset.name)}"]
    if dataset.synthetic:
        blocks.append("This data is synthetic. It shows that the methods run, not which of them is better.")
    by_task = grouped(found, lambda table: table.record.task)
    notes = [
        f"> - **{task.capitalize()}.** {escape(n)}"
        for task, its in by_task.items()
        for n in its[0].record.dataset.notes
    ]
    blocks += ["\n".join(notes), overview((each.title, "", each) for each in found if not each.superseded)]
    if studies:
        links = (f"[{escape(Path(name).stem)}](studies/{quote(name)})" for name in studies)
        blocks.append(f"Studies: {', '.join(links)}.")
    for its in by_task.values():
        blocks += _task(its, show)
    files[Path(runs.PAGE)] = page(runs.runs_page(found))
    return files | {Path(PAGE): page(filter(None, [*blocks, KEY, _machines(records)]))}
