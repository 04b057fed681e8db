"""Writes the boards, and checks that they follow from the records."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from bundlebench.boards import runs
from bundlebench.boards.excerpts import refilled
from bundlebench.boards.figures import STAMP, Chart
from bundlebench.boards.formats import counted, one_line, render
from bundlebench.boards.index import index, main_tables
from bundlebench.boards.pages import MARK, PAGE, dataset_files
from bundlebench.errors import BundleBenchError, UsageError
from bundlebench.records.comparisons import enhancer_gains, pooled_gains
from bundlebench.records.schema import Record, at
from bundlebench.records.store import folder_name, read_records
from bundlebench.records.tables import Table, grouped, tables
from bundlebench.storage import atomic, cache_dir, digest, locked

type Files = Mapping[Path, str | Chart | None]
"""What each path should hold. None is no file."""


def _summary(table: Table, cutoffs: Sequence[int]) -> str:
    record, (metric, *_), (condition, *others) = table.record, table.metrics, table.key_conditions
    at_k = [f"{name.partition('@')[0]}@{k}" for k in cutoffs for name in table.metrics if "@" in name]
    gains = {
        each.row: f"{each.gain} {each.gain.in_words if each.gain.verdict else ''}".strip()
        for each in enhancer_gains(table)
        if each.condition == condition and not each.against.record.enhancers
    }
    lines = [
        {
            "method": row.name,
            **{name: str(row.score(name) or "") for name in (*table.metrics, *at_k)},
            **{
                f"at {name}": f"{score.mean:.4f}" if (score := row.score(metric, name)) else ""
                for name in others
            },
            "seeds": "–" if row.record.deterministic else str(len(row.records)),
            f"gain in {metric}": gains.get(row, ""),
            "note": "; ".join(filter(None, [*table.labels, *row.remarks, table.headline.empty])),
        }
        for row in table.rows
    ]
    frame, queries = pd.DataFrame(lines), counted(table.headline.queries, "query", "queries")
    where = [record.dataset.name, record.task, record.scenario.name + at(condition), queries, *table.marks]
    pooled = [
        f"{each.title}, pooled over {each.backbones} backbones: {each.gain} {each.gain.in_words}"
        for each in pooled_gains(table)
        if each.condition == condition and each.backbones > 1
    ]
    return "\n".join(
        [
            one_line(", ".join(where)),
            render(frame.loc[:, frame.ne("").any()], "plain"),
            *map(one_line, pooled),
        ]
    )


def summary(records: Iterable[Record], cutoffs: Sequence[int] = ()) -> str:
    """Plain tables of the headline scores, and of the same metrics at these further cut-offs."""
    return "\n\n".join(_summary(table, cutoffs) for table in tables(records))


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


def _write(files: Files) -> None:
    for path, wanted in files.items():
        if wanted is None:
            path.unlink(missing_ok=True)
            continue
        with atomic(path) as partial:
            partial.write_text(wanted.svg() if isinstance(wanted, Chart) else wanted, "utf-8", newline="\n")


def update(files: Files) -> None:
    """Bring the stale files up to date, each in one step. Someone else's page is never replaced."""
    changes = {path: files[path] for path in stale(files)}
    for path, wanted in changes.items():
        if isinstance(wanted, str) and _read(path) and not _is_ours(path):
            raise UsageError(f"{path} is not a board, so it is not replaced. Move it, or use another --out.")
    _write(changes)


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
    # Of two runs that share a folder, the later to draw must have read the other's records.
    with locked(cache_dir("boards") / f"{digest(str(out.resolve()))}.lock"):
        by_dataset = {name: its for folder in folders for name, its in _by_dataset(out, folder).items()}
        files = _files(out, by_dataset, folders)
        if not (out / PAGE).exists() or not all(its[0].dataset.synthetic for its in by_dataset.values()):
            files[out / PAGE] = index(main_tables(_by_dataset(out)))
        update(files)
    return [out / folder_name(name) / PAGE for name in by_dataset]


def leaderboard(
    out: Path | str = "leaderboards", check: bool = False, page: Path | str | Sequence[Path | str] = ()
) -> list[Path]:
    """Draw every board from the records in `out`, and return the index and the datasets' pages.

    `page` names Markdown files of your own, whose marked tables are filled in too.
    With `check`, write nothing, and raise if a board or such a table does not follow from its records.
    """
    out = Path(out)
    by_dataset = _by_dataset(out)
    files, shown = _files(out, by_dataset, ["*"]), main_tables(by_dataset)
    if by_dataset or _is_ours(out / PAGE):
        files[out / PAGE] = index(shown)
    own = {
        path: refilled(path, shown, out)
        for path in map(Path, [page] if isinstance(page, str | Path) else page)
    }
    if not check:
        update(files)
        _write({path: own[path] for path in stale(own)})
    elif wrong := stale(files | own):
        listed = "".join(f"\n  {path}" for path in wrong)
        command = shlex.join(["bundlebench", "leaderboard", *(f"--page={path}" for path in own)])
        raise BundleBenchError(f"These do not follow from the records. Run `{command}`.{listed}")
    return [out / PAGE, *(out / folder_name(name) / PAGE for name in by_dataset)] if by_dataset else []
