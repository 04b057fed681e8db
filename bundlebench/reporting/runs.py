"""The page that ties each row of a board to its records and to the command that checks them."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from bundlebench.reporting.formats import escape, one_line
from bundlebench.reporting.records import record_path
from bundlebench.reporting.tables import Row, Table, methods, settings
from bundlebench.storage import digest

PAGE = "runs.md"


def _anchor(table: Table, row: Row) -> str:
    return "run-" + digest(table.record.task, table.title, row.name, row.labels)[:8]


def link(table: Table, row: Row) -> str:
    return f"[{escape(row.name)}]({PAGE}#{_anchor(table, row)})"


def verify_command(row: Row) -> str:
    """What trains the row again and compares the new scores with its records."""
    record = row.record
    flags = [
        ("--dataset", record.dataset.selector),
        ("--task", record.task),
        ("--scenario", record.scenario.name),
        ("--backbone", record.backbone.name),
        *[("--enhancer", record.enhancer)] * bool(record.enhancers),
        *(("--set", setting) for setting in settings(record.scenario, *methods(record))),
        *[("--epochs", str(record.epoch_cap))] * (record.epoch_cap is not None),
        ("--seeds", str(max(row.records) + 1)),
        ("--threads", str(record.environment.threads)),
    ]
    return shlex.join(["bundlebench", "run", "--verify", *(word for flag in flags for word in flag)])


def _entry(table: Table, row: Row) -> Iterator[str]:
    yield f'### <a id="{_anchor(table, row)}"></a>{escape("; ".join([row.name, *row.labels]))}'
    name = row.record.dataset.name
    files = {seed: record_path(Path(), name, r.backbone.name, r.key).name for seed, r in row.records.items()}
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
