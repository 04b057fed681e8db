"""Where records lie under `--out`, and how they are read and written."""

import json
import re
from pathlib import Path

from pydantic import ValidationError

from bundlebench import registry
from bundlebench.errors import DataError, first_problem
from bundlebench.records.migration import from_format_1
from bundlebench.records.schema import FORMAT, Record
from bundlebench.storage import atomic, digest


def folder_name(name: str) -> str:
    """A name as one harmless part of a path. Different names stay different."""
    safe = re.sub(r"[^A-Za-z0-9_+-]+", "-", name).strip("-")[:60]
    return name if safe == name and name else f"{safe or 'x'}-{digest(name)[:6]}"


def record_path(out: Path, record: Record) -> Path:
    name = f"{folder_name(record.backbone.name)}-{record.key}.json"
    return out / folder_name(record.dataset.name) / "records" / name


def write_record(out: Path, record: Record) -> None:
    # Thousands are committed, so they leave out what they do not use.
    unset = {name for name, field in Record.model_fields.items() if getattr(record, name) == field.default}
    unset -= {"format"}
    with atomic(record_path(out, record)) as path:
        path.write_text(record.model_dump_json(exclude=unset) + "\n", encoding="utf-8", newline="\n")


def read_record(path: Path) -> Record:
    try:
        stored = json.loads(path.read_bytes())
        if (found := stored.get("format", 1)) not in range(1, FORMAT + 1):
            newest = f"this release reads formats up to {FORMAT}"
            raise DataError(f"{path} has format {found}, and {newest}. Upgrade BundleBench.")
        return Record.model_validate(from_format_1(stored, path.parents[2]) if found == 1 else stored)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = first_problem(error) if isinstance(error, ValidationError) else repr(error)
        raise DataError(f"{path} is damaged ({cause}). Restore it, or delete it and run again.") from None


def read_records(out: Path, folder: str = "*") -> list[Record]:
    """A copy of a board's folder is the user's own, and is passed over."""
    found = {path: read_record(path) for path in sorted(out.glob(f"{folder}/records/*.json"))}
    at_home = {path: each for path, each in found.items() if path.parent == record_path(out, each).parent}
    for path, record in found.items():
        if path not in at_home and not (home := record_path(out, record).parent).is_dir():
            raise DataError(
                f"{path} is about {record.dataset.name}, whose records go in {home}. Move it there."
            )
    return list(at_home.values())


def read_references(dataset: str) -> list[Record]:
    """The records of a dataset that packages ship."""
    shipped = (r for folder in registry.record_folders() for r in read_records(folder, folder_name(dataset)))
    return [record.model_copy(update={"reference": True}) for record in shipped]
