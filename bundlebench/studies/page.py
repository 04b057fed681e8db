"""A study's page, with its figures and LaTeX."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from bundlebench.boards.figures import STAMP, Chart
from bundlebench.boards.formats import escape, one_line, render
from bundlebench.boards.latex import PaperTable
from bundlebench.boards.writing import Files, figures_of
from bundlebench.records.store import folder_name

MARK = f"{STAMP}do not edit, but run the study again. -->"


class Markdown(str):
    """Text that the harness has formatted, and so does not escape."""


type Part = str | pd.DataFrame | Chart


class Section:
    """A title over paragraphs, tables and figures. Text and cells are shown exactly as they are given."""

    def __init__(self, title: str, *parts: Part) -> None:
        self.title, self.parts = title, parts


def page_path(out: Path, dataset: str, study: str) -> Path:
    return out / folder_name(dataset) / "studies" / f"{folder_name(study)}.md"


def page_files(
    path: Path,
    opening: Section,
    command: str,
    sections: Iterable[Section],
    tables: Iterable[PaperTable],
    skipped: Mapping[str, str],
) -> Files:
    """What each of the study's paths should hold, and the end of the figures that it no longer has."""
    figures: dict[Path, Chart] = {}

    def block(part: Part) -> str:
        if isinstance(part, Chart):
            name = f"figures/{path.stem}.{len(figures) + 1}.svg"
            figures[path.parent / name] = part
            return f"![{escape('; '.join(panel.title for panel in part.panels))}]({name})"
        if isinstance(part, str):
            return part if isinstance(part, Markdown) else escape(part)
        return render(part, "markdown")

    blocks = [MARK, f"# {escape(opening.title)}", *map(block, opening.parts)]
    blocks.append(f"```sh\n{one_line(command)}\n```")
    for section in sections:
        blocks += [f"## {escape(section.title)}", *map(block, section.parts)]
    if skipped:
        blocks += ["## Left out", "\n".join(f"- {escape(f'{n}: {why}.')}" for n, why in skipped.items())]
    files: dict[Path, str | Chart | None] = dict.fromkeys(figures_of(path))
    links = ["[The dataset's board](../README.md)"] if any(path.parents[1].glob("records/*.json")) else []
    if latex := [str(table) for table in tables]:
        header = f"% {MARK}\n% {one_line(command)}\n% Needs \\usepackage{{booktabs,graphicx}}."
        files[path.with_suffix(".tex")] = "\n\n".join([header, *latex]) + "\n"
        links.append(f"[These tables in LaTeX]({path.stem}.tex)")
    return files | figures | {path: "\n\n".join(filter(None, [*blocks, " · ".join(links)])) + "\n"}
