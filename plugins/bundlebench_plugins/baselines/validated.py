from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from bundlebench.interfaces import Array, Backbone, Context, View


class PickedOnValidation(Backbone):
    """A baseline whose fit only picks, from a few settings, the best on validation data."""

    baseline = deterministic = True
    setting: tuple[float, ...]

    @abstractmethod
    def settings(self, view: View) -> Sequence[tuple[float, ...]]: ...

    def fit(self, view: View, context: Context) -> None:
        # Twenty items may be most of a shop's catalogue, and recall would then not tell settings apart.
        metric = "ndcg@20" if view.orders else "recall@20"

        def score(setting: tuple[float, ...]) -> float:
            self.setting = setting
            return context.validate()[metric]

        self.setting = max(self.settings(view), key=score)

    def state(self) -> dict[str, Array]:
        return {"setting": np.array(self.setting, float)}

    def load_state(self, state: Mapping[str, Array]) -> None:
        self.setting = tuple(state["setting"].tolist())
