"""Finds a user's own tables: the files of a folder, a single file, or frames."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from bundlebench.data.read.layouts import in_usual_words, read_clhe_layout, read_pair_layout
from bundlebench.data.read.options import ReadOptions
from bundlebench.data.read.own import read_own_tables
from bundlebench.data.read.schemas import FILE_NAMES, TABLES
from bundlebench.data.read.tables import Source
from bundlebench.errors import DataError, UsageError, unknown
from bundlebench.interfaces import Dataset, Tables

type Own = Path | pd.DataFrame | Mapping[str, Source]
"""A folder, one table, or tables by name."""
FORMATS = (".csv", ".tsv", ".txt", ".parquet")
UNREAD_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".json", ".jsonl", ".gz", ".zip")


def _suffix(path: Path) -> str:
    """Spark and others write one table as a folder of parts."""
    return ".parquet" if path.is_dir() and any(path.rglob("*.parquet")) else path.suffix.lower()


def _readable(named: Sequence[Path]) -> list[Path]:
    readable = [path for path in named if _suffix(path) in FORMATS]
    if not readable and (unread := [path for path in named if _suffix(path) in UNREAD_FORMATS]):
        raise DataError(f"{unread[0]} is in a format that is not read. Save it as CSV, TSV or Parquet.")
    return readable


def _find(files: Sequence[Path]) -> dict[str, list[Path]]:
    """The files of each table. One that stands alone holds orders, unless it has a table's name."""

    def named(pattern: str) -> list[Path]:
        stems = (re.sub("[- ]", "_", path.name.lower().split(".")[0]) for path in files)
        return [path for path, stem in zip(files, stems, strict=True) if re.fullmatch(pattern, stem)]

    found = {}
    for table in TABLES:
        if len(own := _readable(named(table))) > 1:
            raise DataError(f"Both {own[0]} and {own[1]} could be the table {table}. Keep one.")
        others = [path for path in named(FILE_NAMES.get(table, table)) if _suffix(path) in FORMATS]
        if own or others:
            found[table] = own or others
    if not found.keys() & {"orders", "bundle_item", "user_bundle"}:
        taken = [path for paths in found.values() for path in paths]
        rest = [p for p in files if p not in taken and not re.match("(?i)readme|licen[cs]e", p.name)]
        if len(rest := _readable(rest)) == 1:
            found["orders"] = rest
    return found


def _read_files(where: Path, files: Sequence[Path], options: ReadOptions, excluded: Sequence[str]) -> Tables:
    by_name = {path.name.lower(): path for path in files}
    if "user_bundle_train.txt" in in_usual_words(by_name) or "bi_train.txt" in by_name:
        if excluded:
            raise UsageError(f"--exclude is for tables with headers, and {where} has a research layout.")
        return read_clhe_layout(by_name) if "bi_train.txt" in by_name else read_pair_layout(by_name)
    sources = _find(files)
    arrays = {name: by_name[f"{name}.npy"] for name in ("text", "media") if f"{name}.npy" in by_name}
    read = {*arrays.values(), *(path for paths in sources.values() for path in paths)}
    like_data = *FORMATS, *UNREAD_FORMATS, ".npy", ".pt"
    unread = [path.name for path in files if path not in read and _suffix(path) in like_data]
    tables = read_own_tables(str(where), sources, arrays, options, excluded)
    if unread:
        tables.report.append(f"Ignored files: {', '.join(unread)}. The tables are named {', '.join(TABLES)}.")
    return tables


def own_dataset(given: Own, options: ReadOptions, excluded: Sequence[str]) -> type[Dataset]:
    class OwnTables(Dataset):
        """A user's own tables."""

        name = (given.stem if given.is_file() else given.name) if isinstance(given, Path) else "tables"
        source = str(given) if isinstance(given, Path) else "frames"

        def load(self, data_dir: Path) -> Tables:
            if isinstance(given, Path):
                one = given.is_file() or given.suffix.lower() == ".parquet"
                files = [given] if one else sorted(p for p in given.iterdir() if not p.name.startswith("."))
                return _read_files(given, files, options, excluded)
            if isinstance(given, pd.DataFrame):
                sources = {"bundle_item" if "bundle" in (*given, *options.columns) else "orders": given}
            else:
                sources = dict(given)
            for name in sources.keys() - TABLES.keys():
                raise unknown("table", name, TABLES)
            return read_own_tables("The dataset", {n: [s] for n, s in sources.items()}, {}, options, excluded)

    return OwnTables
