from torch import Tensor

from bundlebench.interfaces import Enhancer, Options, Range
from bundlebench_plugins.shared.option_types import Share


class ShrinkOptions(Options):
    delta: Share = 0.5
    """δ, the share of the vector that is taken away."""


class Shrink(Enhancer):
    """RDiffBR's control: scales item-level bundle vectors by 1 − δ at test time, and learns nothing."""

    name, revision = "shrink", 1
    reads = ()
    tasks = ("recommendation",)
    needs = ("item_level_bundles",)
    trains, deterministic = False, True
    options: ShrinkOptions
    space = {"delta": Range(0.0, 1.0)}

    def tap(self, name: str, values: Tensor, ids: Tensor | None) -> Tensor:
        return (1 - self.options.delta) * values
