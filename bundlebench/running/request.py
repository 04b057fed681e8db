"""A request: what the user asked `run`, `tune`, `train` or `study` to do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from bundlebench import data as datasets
from bundlebench import registry
from bundlebench.errors import UsageError, first_problem, unknown
from bundlebench.fitting.machine import FitEnvironment, choose_device
from bundlebench.fitting.method import ConfiguredMethod, ConfiguredPlugin, configure, sweep
from bundlebench.interfaces import Data, Task, View
from bundlebench.running.config import overridden, read_config
from bundlebench.running.scenario_data import board_name, distinct_name
from bundlebench.storage import atomic, cache_dir, digest

ONE = str | Path | type | pd.DataFrame | Mapping
Selection = Annotated[list[Any], BeforeValidator(lambda given: [given] if isinstance(given, ONE) else given)]
"""Names or classes: one, or several."""
MANY_TRIALS = ("all", "seeds", "metric", "k")
"""What `tune` and `train` have no use for."""


def _as_file(value: Any) -> Any:
    """Records hold options as JSON, so a frame that is given for a file becomes one, in the cache."""
    if not isinstance(value, pd.DataFrame):
        return value
    text = value.to_csv(index=any(value.index.names))
    with atomic(path := cache_dir("frames") / f"{digest(text)}.csv") as partial:
        partial.write_text(text, "utf-8")
    return str(path)


class Request(BaseModel):
    """Each field is a flag, a Python argument and a key of a config file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    all: bool = False
    dataset: Selection = []
    backbone: Selection = []
    enhancer: Selection = []
    """`a+b`, or a tuple of names or classes, is a stack."""
    scenario: Selection = []
    metric: Selection = []
    """Names, or `name@K`, that finished trials must have too."""
    k: Annotated[list[PositiveInt], BeforeValidator(lambda k: [k] if isinstance(k, int) else k)] = []
    """Further cut-offs for every metric."""
    select_by: str | None = None
    task: Task | None = None
    seeds: PositiveInt = 1
    epochs: PositiveInt | None = None
    baselines: bool = True
    options: dict[str, dict[str, Annotated[Any, BeforeValidator(_as_file)]]] = {}
    """By plugin, or by `backbone/enhancer`, then by option. A list of values is a sweep."""
    tuning_trials: dict[str, NonNegativeInt] = {}
    """By plugin, the budget of the search that chose its options. Boards show it."""

    columns: dict[str, str] = {}
    encoding: str | None = None
    time_format: str | None = None
    exclude: Any = None

    device: str = "auto"
    threads: PositiveInt | None = None
    kernels: Literal["torch", "dgl"] = "torch"
    workers: PositiveInt | None = None
    scheduler: str | None = None
    debug: bool = False
    out: Path = Path("leaderboards")
    data_dir: Path | None = None

    @classmethod
    def of(cls, config: str | Path | None = None, refused: Collection[str] = (), /, **arguments: Any) -> Self:
        """The config file's request, with the arguments over it. The `refused` may stand in the file only."""
        for name in arguments.keys() - (known := cls.model_fields.keys() - refused):
            raise unknown("setting", name, known)
        stored = read_config(Path(config), cls._checked, cls.model_fields) if config else {}
        request = cls._checked({n: v for n, v in overridden(stored, arguments).items() if n not in refused})
        if request.workers and request.scheduler:
            raise UsageError("Choose either --workers, for this machine, or --scheduler, for a cluster.")
        if not request.scheduler:
            choose_device(request.device)
        return request

    @classmethod
    def of_one_method(
        cls, config: str | Path | None, refused: Collection[str] = (), /, **arguments: Any
    ) -> Self:
        request = cls.of(config, (*MANY_TRIALS, *refused), **arguments)
        if len(request.dataset) != 1:
            raise UsageError("Name one dataset with --dataset.")
        if len(request.enhancer) > 1:
            raise UsageError("Name one enhancer with --enhancer, or one stack such as a+b.")
        return request

    @classmethod
    def _checked(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise UsageError(f"{first_problem(error)}.") from None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def environment(self) -> FitEnvironment:
        return FitEnvironment(self.device, self.threads, self.kernels)

    @property
    def reading(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "time_format": self.time_format, "exclude": self.exclude}

    def load(self, dataset: Any) -> Data:
        """The dataset, under the name of its board."""
        data = datasets.load(dataset, self.data_dir, self.columns, **self.reading)
        return replace(data, name=board_name(data, self.out))

    def load_all(self) -> list[Data]:
        """Each dataset once. Of two new ones with one name, the second goes on a board of its own too."""
        loaded: dict[tuple[str, str], Data] = {}
        for data in map(self.load, self.dataset or [registry.default("dataset")]):
            if (key := (data.selector, data.fingerprint)) not in loaded:
                taken = data.name in [other.name for other in loaded.values()]
                loaded[key] = replace(data, name=distinct_name(data, self.out)) if taken else data
        return list(loaded.values())

    def values(self, plugin: type[Any], on: str = "") -> dict[str, Any]:
        """The options that are set for a plugin, or for an enhancer `on` a backbone."""
        return self.options.get(plugin.name, {}) | self.options.get(f"{on}/{plugin.name}", {})

    def swept(self, plugin: type[Any], data: Data, view: View, on: str = "") -> list[ConfiguredPlugin]:
        return [configure(plugin, data.preset, view, each) for each in sweep(plugin, self.values(plugin, on))]

    def configured(self, plugin: type[Any], data: Data, view: View, on: str = "") -> ConfiguredPlugin:
        only, *others = self.swept(plugin, data, view, on)
        if others:
            raise UsageError(f"An option of {plugin.name} has a list of values, and only `run` sweeps.")
        return only

    def capped(self, backbone: ConfiguredPlugin, *enhancers: ConfiguredPlugin) -> ConfiguredMethod:
        if backbone.plugin.baseline:
            return ConfiguredMethod(backbone, enhancers)
        return ConfiguredMethod(backbone, enhancers, 0, self.epochs, self.select_by)

    def method(self, plugins: Sequence[type[Any]], data: Data, view: View) -> ConfiguredMethod:
        """The first plugin is the backbone, and the others are its enhancers."""
        return self.capped(*(self.configured(plugin, data, view, plugins[0].name) for plugin in plugins))

    @property
    def metrics(self) -> list[str]:
        """Those that finished trials must have too, with those that `k` asks for."""
        ranked = [name for name, plugin in registry.plugins("metric").items() if plugin.cutoffs]
        return [*self.metric, *(f"{name}@{k}" for k in self.k for name in ranked)]
