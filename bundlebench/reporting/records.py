"""The record of a trial: small, versioned JSON from which every board follows."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from bundlebench.errors import DataError
from bundlebench.storage import atomic, digest

FORMAT = 1
BUCKETS = 32
PAIRED_METRICS = ("recall@20", "ndcg@20")


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DatasetPart(_Part):
    name: str
    selector: str
    """What `--dataset` takes to load it again."""
    fingerprint: str
    """Of this task's training, validation and test content."""
    folds: int
    synthetic: bool
    notes: list[str]


class PluginPart(_Part):
    name: str
    revision: str
    options: dict[str, Any]
    """All of them, resolved."""
    changed: dict[str, Any]
    """Those that differ from the dataset's preset."""
    summary: str
    control: str | None = None
    """For an enhancer, the simpler one that it is compared with."""


class PublishedPart(_Part):
    condition: str
    recall: float
    ndcg: float | None
    source: str
    second_hand: bool


class Result(_Part):
    """One condition's scores, pooled over folds."""

    condition: str
    queries: int
    metrics: dict[str, float]
    """Means over queries. Empty where the condition has no query."""
    partial: dict[str, int]
    """The number of queries behind each metric that leaves some out."""
    empty: str | None = None
    """Why there is no query."""
    bucket_queries: list[int]
    bucket_sums: dict[str, list[float]]
    """For each of `PAIRED_METRICS`, its sum in each of 32 fixed hash buckets of the queries."""


class Costs(_Part):
    """Means over folds, but for the peak. A cached fit reports what it cost when it was trained."""

    epochs: int
    epoch_seconds: float | None
    """The median, with sampling and augmentation and without validation. None if there are no epochs."""
    train_seconds: float
    evaluate_seconds: float
    """For all conditions."""
    peak_mib: float


class Environment(_Part):
    packages: dict[str, str]
    processor: str
    device: str
    threads: int


class Record(_Part):
    format: Literal[1] = 1
    key: str
    protocol: int
    """The revision of the harness's training and evaluation."""
    created: str
    dataset: DatasetPart
    task: str
    scenario: PluginPart
    headline: str
    """The condition by which boards rank."""
    backbone: PluginPart
    enhancers: list[PluginPart]
    seed: int
    epoch_cap: int | None
    tuning_trials: int = 0
    """The budget of the search that chose the changed options."""
    submitted: bool = False
    """Whether the rankings came from a file."""
    validation: dict[str, float]
    results: list[Result]
    published: list[PublishedPart]
    costs: Costs
    environment: Environment

    @property
    def enhancer(self) -> str:
        return "+".join(enhancer.name for enhancer in self.enhancers) or "none"


def folder_name(name: str) -> str:
    """A name as one harmless part of a path. Different names stay different."""
    safe = re.sub(r"[^A-Za-z0-9_+-]+", "-", name).strip("-")[:60]
    return name if safe == name and name else f"{safe or 'x'}-{digest(name)[:6]}"


def record_path(out: Path, dataset: str, backbone: str, key: str) -> Path:
    return out / folder_name(dataset) / "records" / f"{folder_name(backbone)}-{key}.json"


def write_record(out: Path, record: Record) -> None:
    with atomic(record_path(out, record.dataset.name, record.backbone.name, record.key)) as path:
        path.write_text(record.model_dump_json() + "\n", encoding="utf-8", newline="\n")


def read_record(path: Path) -> Record:
    content = path.read_bytes()
    try:
        return Record.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            found = json.loads(content)["format"]
            raise DataError(
                f"{path} has format {found}, and this release reads format {FORMAT}. Upgrade BundleBench."
            ) from None
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise DataError(f"{path} is damaged ({cause}). Restore it, or delete it and run again.") from None


def read_records(out: Path, folder: str = "*") -> list[Record]:
    return [read_record(path) for path in sorted(out.glob(f"{folder}/records/*.json"))]
