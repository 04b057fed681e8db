from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from bundlebench.interfaces import Array, Backbone, Context, View


class ChosenOnValidation(Backbone):
    """A baseline whose fit only picks, from a few settings, the one with the best validation recall."""

    baseline = deterministic = True
    setting: tuple[float, ...]

    @abstractmethod
    def settings(self, view: View) -> Sequence[tuple[float, ...]]: ...

    def fit(self, view: View, context: Context) -> None:
        def recall(setting: tuple[float, ...]) -> float:
            self.setting = setting
            return context.validate()["recall@20"]

        self.setting = max(self.settings(view), key=recall)

    def state(self) -> dict[str, Array]:
        return {"setting": np.array(self.setting, float)}

    def load_state(self, state: Mapping[str, Array]) -> None:
        self.setting = tuple(state["setting"].tolist())
