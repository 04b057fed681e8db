"""The page that ties each row of a board to its records and to the command that checks them."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bundlebench.boards.formats import escape, one_line
from bundlebench.records.identity import overrides
from bundlebench.records.schema import DatasetPart
from bundlebench.records.store import record_path
from bundlebench.records.tables import Row, Table, methods
from bundlebench.storage import digest

PAGE = "runs.md"


def _anchor(table: Table, row: Row) -> str:
    return "run-" + digest(table.record.task, table.title, row.name, row.labels)[:8]


def link(table: Table, row: Row) -> str:
    return f"[{escape(row.name)}]({PAGE}#{_anchor(table, row)})"


def command_line(command: Sequence[str], flags: Iterable[tuple[str, object]]) -> str:
    """A flag with no value is left out."""
    return shlex.join(["bundlebench", *command, *(str(word) for flag in flags if flag[1] for word in flag)])


def dataset_flags(dataset: DatasetPart) -> Iterator[tuple[str, str]]:
    yield "--dataset", dataset.selector
    for name, value in dataset.reading.items():
        if name == "columns":
            yield from (("--column", f"{role}={header}") for role, header in value.items())
        else:
            yield f"--{name.replace('_', '-')}", value if isinstance(value, str) else "FILE"


def verify_command(row: Row) -> str:
    """What trains the row again and compares the new scores with its records."""
    record = row.record
    flags = [
        *dataset_flags(record.dataset),
        ("--task", record.task),
        ("--scenario", record.scenario.name),
        ("--backbone", record.backbone.name),
        ("--enhancer", record.enhancer if record.enhancers else None),
        *(("--set", each) for each in overrides(record.scenario, *methods(record))),
        ("--epochs", record.epoch_cap),
        ("--select-by", record.select_by),
        ("--seeds", max(row.records) + 1),
        ("--threads", record.environment.threads),
    ]
    return command_line(["run", "--verify"], flags)


def _entry(table: Table, row: Row) -> Iterator[str]:
    yield f'### <a id="{_anchor(table, row)}"></a>{escape("; ".join([row.name, *row.remarks]))}'
    files = {seed: record_path(Path(), record).name for seed, record in row.records.items()}
    records = ", ".join(f"[seed {seed}](records/{file})" for seed, file in files.items())
    revisions = ", ".join(f"{part.name} {part.revision}" for part in methods(row.record))
    yield f"Records: {records}. Revision: {escape(revisions)}."
    if row.record.submitted:
        yield "Scored from a file of rankings. BundleBench did not train it, and cannot verify it."
        return
    if row.superseded or table.superseded:
        yield "The command needs the code and data of that time."
    yield f"```sh\n{one_line(verify_command(row))}\n```"


def runs_page(tables: Sequence[Table]) -> Iterator[str]:
    yield f"# {escape(tables[0].record.dataset.name)}: the runs behind [the board](README.md)"
    yield (
        "Each command trains its row again, prints the stored and the new scores, and fails if they differ "
        "by more than the tolerance that it states. Add `--out` if this board is not in `leaderboards`."
    )
    for table in tables:
        record = table.record
        yield f"## {escape(f'{record.task.capitalize()}: {table.title}')}"
        yield escape(
            f"Data {record.dataset.fingerprint}, protocol {record.protocol}, "
            f"scenario revision {record.scenario.revision}."
        )
        for row in table.rows:
            yield from _entry(table, row)
