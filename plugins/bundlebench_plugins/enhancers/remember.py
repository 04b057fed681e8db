from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bundlebench.interfaces import Enhancer, View


class Remember(Enhancer):
    """A control for RDiffBR: scores each bundle with the items that it held in training added back."""

    name, revision = "remember", 1
    reads = ()
    tasks = ("recommendation",)
    trains, deterministic = False, True

    def __init__(self, options: Any, view: View, widths: Mapping[str, int]) -> None:
        super().__init__(options, view, widths)
        self.former = view.bundle_item

    def view(self, view: View) -> View:
        return replace(view, bundle_item=view.bundle_item.maximum(self.former))
