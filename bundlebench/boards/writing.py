"""Writes the boards, and checks that they follow from the records."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from bundlebench.boards import runs
from bundlebench.boards.figures import STAMP, Chart
from bundlebench.boards.formats import one_line, render
from bundlebench.boards.pages import MARK, PAGE, dataset_files, index
from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.records.frames import summary_frame
from bundlebench.records.schema import Record
from bundlebench.records.store import folder_name, read_records
from bundlebench.records.tables import grouped
from bundlebench.storage import atomic

Files: TypeAlias = Mapping[Path, str | Chart | None]
"""What each path should hold. None is no file."""


def summary(records: Iterable[Record]) -> str:
    """Plain tables of the headline scores, one for each dataset, task and scenario."""
    where = ["dataset", "task", "scenario"]
    blocks = []
    for names, rows in summary_frame(records).groupby(where, sort=False):
        filled = rows.loc[:, rows.ne("").any()].drop(columns=where)
        blocks.append(f"{one_line(', '.join(names))}\n{render(filled, 'plain')}")
    return "\n\n".join(blocks)


def _read(path: Path) -> str | None:
    try:
        return path.read_text("utf-8", errors="replace")
    except FileNotFoundError:
        return None


def _is_ours(path: Path) -> bool:
    text = _read(path) or ""
    return MARK in text or STAMP in text


def figures_of(page: Path) -> list[Path]:
    """Those that a page of ours shows. No other file is ever removed, not even a copy of one."""
    names = re.findall(r"\]\((figures/[^/)]+\.svg)\)", _read(page) or "") if _is_ours(page) else []
    return [page.parent / name for name in names if _is_ours(page.parent / name)]


def stale(files: Files) -> list[Path]:
    """The paths that do not hold what they should."""
    return [
        path
        for path, wanted in files.items()
        if not (wanted.is_drawn_in(_read(path) or "") if isinstance(wanted, Chart) else _read(path) == wanted)
    ]


def update(files: Files) -> None:
    """Bring the stale files up to date, each in one step. Someone else's page is never replaced."""
    changes = {path: files[path] for path in stale(files)}
    for path, wanted in changes.items():
        if isinstance(wanted, str) and _read(path) and not _is_ours(path):
            raise UsageError(f"{path} is not a board, so it is not replaced. Move it, or use another --out.")
    for path, wanted in changes.items():
        if wanted is None:
            path.unlink(missing_ok=True)
            continue
        with atomic(path) as partial:
            partial.write_text(wanted.svg() if isinstance(wanted, Chart) else wanted, "utf-8", newline="\n")


def _by_dataset(out: Path, folder: str = "*") -> dict[str, list[Record]]:
    return grouped(read_records(out, folder), lambda record: record.dataset.name)


def _files(
    out: Path, by_dataset: Mapping[str, list[Record]], folders: Iterable[str]
) -> dict[Path, str | Chart | None]:
    """The datasets' boards, and the end of whatever else was once drawn in `folders`."""
    files: dict[Path, str | Chart | None] = {}
    for name, records in by_dataset.items():
        home = out / folder_name(name)
        studies = sorted(path.name for path in home.glob("studies/*.md"))
        files |= {home / path: content for path, content in dataset_files(records, studies).items()}
    for page in (path for folder in folders for path in sorted(out.glob(f"{folder}/{PAGE}"))):
        # A copy of a board has another folder's name in its title. The index of other boards has no runs.
        title = re.search("^# (.*)", _read(page) or "", re.MULTILINE)
        is_home = title and page.parent.name in (title[1].replace("\\", ""), *map(folder_name, by_dataset))
        if is_home and _is_ours(page.with_name(runs.PAGE)):
            files = dict.fromkeys([page, page.with_name(runs.PAGE), *figures_of(page)]) | files
    return files


def write_boards(out: Path, datasets: Iterable[str]) -> list[Path]:
    """Redraw these datasets' boards and the index. Returns the page of each one that has records."""
    folders = [folder_name(name) for name in dict.fromkeys(datasets)]
    by_dataset = {name: its for folder in folders for name, its in _by_dataset(out, folder).items()}
    files = _files(out, by_dataset, folders)
    if not (out / PAGE).exists() or not all(its[0].dataset.synthetic for its in by_dataset.values()):
        files[out / PAGE] = index(_by_dataset(out))
    update(files)
    return [out / folder_name(name) / PAGE for name in by_dataset]


def leaderboard(out: Path | str = "leaderboards", check: bool = False) -> list[Path]:
    """Draw every board from the records in `out`, and return the index and the datasets' pages.

    With `check`, write nothing, and raise if a board does not follow from its records.
    """
    out = Path(out)
    by_dataset = _by_dataset(out)
    files = _files(out, by_dataset, ["*"])
    if by_dataset or _is_ours(out / PAGE):
        files[out / PAGE] = index(by_dataset)
    if not check:
        update(files)
    elif wrong := stale(files):
        listed = "".join(f"\n  {path}" for path in wrong)
        raise BundleBenchError(
            f"These do not follow from the records. Run `bundlebench leaderboard`.{listed}"
        )
    return [out / PAGE, *(out / folder_name(name) / PAGE for name in by_dataset)] if by_dataset else []
