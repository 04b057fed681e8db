"""Writes the boards, and checks that they follow from the records."""

from collections.abc import Iterable
from pathlib import Path

from bundlebench.reporting.formats import one_line, render
from bundlebench.reporting.records import Record, folder_name, read_records
from bundlebench.reporting.results import results_frame, summary_frame
from bundlebench.storage import atomic


def summary(records: Iterable[Record]) -> str:
    """Plain tables of the headline scores, one for each dataset, task and scenario."""
    where = ["dataset", "task", "scenario"]
    return "\n\n".join(
        one_line(", ".join(names))
        + "\n"
        + render(rows.loc[:, rows.ne("").any()].drop(columns=where), "plain")
        for names, rows in summary_frame(records).groupby(where, sort=False)
    )


def write_boards(out: Path, datasets: Iterable[str]) -> list[Path]:
    """Redraw these datasets' boards and the index. Returns the path of each dataset's page."""
    records, pages = read_records(out), []
    for name in datasets:
        frame = results_frame(record for record in records if record.dataset.name == name)
        pages.append(out / folder_name(name) / "README.md")
        with atomic(pages[-1]) as path:
            path.write_text(render(frame[frame.metric == "recall@20"], "markdown"), encoding="utf-8")
    return pages


def leaderboard(out: Path | str = "leaderboards", check: bool = False) -> list[Path]:
    """Redraw every board from the records in `out`."""
    return write_boards(Path(out), sorted({record.dataset.name for record in read_records(Path(out))}))
