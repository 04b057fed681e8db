"""An experiment: what the user asked to run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from bundlebench import data as datasets
from bundlebench.errors import UsageError, unknown
from bundlebench.interfaces import Data, Task
from bundlebench.storage import atomic, cache_dir, digest

ONE = str | Path | type | pd.DataFrame | Mapping
Selection = Annotated[list[Any], BeforeValidator(lambda given: [given] if isinstance(given, ONE) else given)]
"""Names or classes: one, or several."""


def _as_file(value: Any) -> Any:
    """Records hold options as JSON, so a frame that is given for a file becomes one, in the cache."""
    if not isinstance(value, pd.DataFrame):
        return value
    text = value.to_csv(index=any(value.index.names))
    with atomic(path := cache_dir("frames") / f"{digest(text)}.csv") as partial:
        partial.write_text(text, "utf-8")
    return str(path)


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
    options: dict[str, dict[str, Annotated[Any, BeforeValidator(_as_file)]]] = {}
    """By plugin, then by option. A list of values is a sweep."""
    columns: dict[str, str] = {}
    encoding: str | None = None
    time_format: str | None = None
    exclude: Any = None
    tuning_trials: dict[str, NonNegativeInt] = {}
    """By plugin, the budget of the search that chose its options. Boards show it."""

    @property
    def reading(self) -> datasets.ReadArguments:
        return {"encoding": self.encoding, "time_format": self.time_format, "exclude": self.exclude}

    def load(self, dataset: Any, data_dir: Path | None) -> Data:
        return datasets.load(dataset, data_dir, self.columns, **self.reading)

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
