"""A study asks one question of a dataset, and answers it with a page."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from bundlebench.interfaces.plugin import Plugin

if TYPE_CHECKING:
    from bundlebench.studies import Lab, PaperTable, Section


class Study(Plugin, ABC):
    """Name one task in `tasks`. The first line of the docstring opens the page."""

    kind = "study"
    scenarios: ClassVar[tuple[str, ...]] = ()
    """All that it uses, if not just the default one. A dataset that one of them does not fit is refused."""
    backbones: ClassVar[tuple[str, ...]]
    """`--backbone` replaces them."""
    enhancer: ClassVar[str | None] = None
    """The enhancer that it is about. It must fit one of the backbones."""
    against: ClassVar[tuple[str, ...]] = ()
    """The enhancers that it is compared with."""
    any_enhancer: ClassVar[bool] = False
    """Whether `--enhancer` and `--against` may replace those two."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def sections(self, lab: Lab) -> Iterable[Section]:
        """One dataset's page."""

    def latex(self, labs: Sequence[Lab]) -> Iterable[PaperTable]:
        """Tables across all the datasets, made after their sections."""
        return ()
