"""An experiment: what the user asked to run."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from bundlebench.errors import UsageError, unknown
from bundlebench.interfaces import Task

Selection = Annotated[
    list[Any], BeforeValidator(lambda given: [given] if isinstance(given, str | Path | type) else given)
]
"""Names or classes: one, or several."""


class Experiment(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    all: bool = False
    dataset: Selection = []
    backbone: Selection = []
    enhancer: Selection = []
    """`a+b`, or a tuple of names or classes, is a stack."""
    scenario: Selection = []
    task: Task | None = None
    seeds: PositiveInt = 1
    epochs: PositiveInt | None = None
    baselines: bool = True
    options: dict[str, dict[str, Any]] = {}
    """By plugin, then by option. A list of values is a sweep."""
    columns: dict[str, str] = {}
    tuning_trials: dict[str, NonNegativeInt] = {}
    """By plugin, the budget of the search that chose its options. Boards show it."""

    @classmethod
    def checked(cls, **values: Any) -> Self:
        for name in values.keys() - cls.model_fields.keys():
            raise unknown("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise UsageError(f"{where}={problem['input']}: {problem['msg']}.") from None
