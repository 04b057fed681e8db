"""What all kinds of plugin share: a name, typed options and a revision."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from bundlebench.interfaces.view import TASKS, Task, View


class Options(BaseModel):
    """A plugin's settings. Unknown names and values out of range are refused before any training."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


@dataclass(frozen=True)
class Range:
    """Values for `tune` to try: whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False


type Space = Mapping[str, Range | list[Any]]


@dataclass(frozen=True)
class Published:
    """A figure from a paper. Boards show it beside runs on the same data and protocol, and never rank it."""

    dataset: str
    recall: float
    """Recall@20."""
    ndcg: float | None
    """NDCG@20."""
    source: str
    second_hand: bool = False
    """Whether the figure was taken from someone's account of the paper."""
    scenario: str | None = None
    """None is the default one."""
    condition: str = "all"
    backbone: str | None = None
    """For an enhancer's figure, the backbone that it was attached to."""


class Plugin:
    """The first line of a plugin's docstring is its summary in `list`."""

    kind: ClassVar[str]
    name: ClassVar[str]
    tasks: ClassVar[tuple[Task, ...]] = TASKS
    paper: ClassVar[str] = ""
    revision: ClassVar[int | None] = None
    """Raised when the plugin's numbers change. Without one, a hash of the plugin's code serves."""

    deterministic: ClassVar[bool] = False
    """True if the seed changes nothing, so that all seeds share one fit and boards show no interval."""

    options: Options
    """Annotate this with the plugin's own options class."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Options by dataset name."""
    space: ClassVar[Space] = {}
    published: ClassVar[tuple[Published, ...]] = ()

    reads: ClassVar[Collection[str] | Mapping[Task, Collection[str]] | None] = None
    """Those of `texts`, `categories` and the features that it reads; by default all. It is not inherited."""

    @classmethod
    def uses(cls, options: Any, view: View) -> Collection[type[Plugin]]:
        """Other plugins that its numbers rest on, such as a teacher. Their revisions join its own."""
        return ()

    @classmethod
    def defaults(cls, view: View) -> Mapping[str, Any]:
        """Options for a dataset that has no preset, scaled to its size."""
        return {}

    @classmethod
    def variant(cls, options: Any, view: View) -> str | None:
        """A few words for the boards, where these options or data make it less than the published method."""
        return None

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        """Why the plugin cannot run on this data, or None."""
        return None
