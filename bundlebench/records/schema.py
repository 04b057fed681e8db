"""The record of a trial: small, versioned JSON from which every board follows."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from bundlebench.interfaces import USUAL_METRICS

FORMAT = 2
BUCKETS = 32


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DatasetPart(_Part):
    name: str
    selector: str
    """What `--dataset` takes to load it again."""
    fingerprint: str
    """Of this task's training, validation and test content."""
    structure: str | None = None
    """Of the same without the items' texts, categories and features."""
    content: dict[str, str] = {}
    """Of each of those."""
    origin: str | None = None
    """For a user's own tables, what tells them from others of the same name."""
    reading: dict[str, Any] = {}
    """How they were read: any `columns`, `encoding`, `time_format` and `exclude`."""
    folds: int
    synthetic: bool
    notes: list[str]
    leaks: bool = False
    """Whether its feedback gives held-out labels away, and was not sealed."""


class PluginPart(_Part):
    name: str
    revision: str
    options: dict[str, Any]
    """All of them, resolved."""
    changed: dict[str, Any]
    """Those that differ from the dataset's preset."""
    summary: str
    control: Annotated[
        tuple[str, ...], BeforeValidator(lambda c: [c] if isinstance(c, str) else c or ())
    ] = ()
    """For an enhancer, the simpler ones that it is compared with."""
    judged_on: tuple[str, ...] = ()
    """For an enhancer, the scenarios that it is made for."""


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
    """For each metric that can be compared, its sum in each of 32 fixed hash buckets of the queries."""


def at(condition: str) -> str:
    """` at rho=-4`, to follow a name. The plain test needs no such words."""
    return {"all": "", "mean": " on average"}.get(condition, f" at {condition}")


def level(condition: str) -> tuple[str, float] | None:
    """The quantity and the number of a condition such as `rho=-4`."""
    found = re.fullmatch(r"([^=]+)=([-+]?[\d.]*\d(?:e[-+]?\d+)?)", condition)
    return (found[1], float(found[2])) if found else None


class Costs(_Part):
    """Means over folds, but for the peak. A cached fit reports what it cost when it was trained."""

    epochs: int
    epoch_seconds: float | None
    """The median, with sampling and augmentation and without validation. None if there are no epochs."""
    train_seconds: float
    evaluate_seconds: float
    """For all conditions."""
    peak_mib: float
    """The host's memory and the GPU's together."""


class Curves(_Part):
    """The first fold's training, by epoch."""

    losses: list[float] = []
    validated: list[int] = []
    """The epochs after which it was validated."""
    scores: dict[str, list[float]] = {}


class Layout(_Part):
    """How its scenario is shown, as `bundlebench.interfaces.Scenario` explains."""

    metrics: tuple[str, ...] = USUAL_METRICS
    averaged: bool = False
    shown: tuple[str, ...] = ()
    beside: str | None = None
    special: bool = False
    """Whether it has one condition `all`, as the default scenario does, and yet is not that."""


class Environment(_Part):
    packages: dict[str, str]
    processor: str
    device: str
    threads: int
    kernels: str = "torch"
    instructions: str = ""
    """Such as AVX2. Processors of one name may differ in it, and so in how they round."""


class Record(_Part):
    format: Literal[2] = 2
    key: str
    protocol: int
    """The revision of the harness's training and evaluation."""
    created: str
    restored: str = ""
    """When a run last found it current again, after an edit that had replaced it was undone."""
    described: str = ""
    """When a run last brought up to date what it says of its plugins, such as their marks and citations."""
    dataset: DatasetPart
    reads: list[str] | None = None
    """The content that its plugins read. None is all."""
    task: str
    scenario: PluginPart
    headline: str
    """The condition by which boards rank."""
    layout: Layout = Layout()
    backbone: PluginPart
    enhancers: list[PluginPart]
    seed: int
    epoch_cap: int | None
    select_by: str | None = None
    """The metric that chose its checkpoint, if not the usual ones."""
    deterministic: bool = False
    marks: list[str] = []
    """What a reader must know beside its figures, such as that it is a variant."""
    tuning_trials: int = 0
    """The trials of all the searches that chose the changed options."""
    budgets: dict[str, int] = {}
    """By plugin, the budget of its search, also where that kept the preset."""
    reference: bool = False
    """Whether it came with a package, and was not run here."""
    submitted: bool = False
    """Whether the rankings came from a file."""
    validation: dict[str, float]
    metrics: dict[str, str] = {}
    """The revision behind each `name@K` that was measured."""
    ties: Literal["shuffle", "id"] = "shuffle"
    """What ordered equal scores."""
    results: list[Result]
    published: list[PublishedPart]
    costs: Costs
    curves: Curves = Curves()
    environment: Environment

    @property
    def enhancer(self) -> str:
        return "+".join(enhancer.name for enhancer in self.enhancers) or "none"

    @property
    def parts(self) -> list[PluginPart]:
        return [self.scenario, self.backbone, *self.enhancers]

    def with_parts(self, parts: list[PluginPart]) -> Self:
        if all(new is old for new, old in zip(parts, self.parts, strict=True)):
            return self
        return self.model_copy(update={"scenario": parts[0], "backbone": parts[1], "enhancers": parts[2:]})
