"""A search over a plugin's space. What it proposes follows from the trials so far, so it can resume."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from bundlebench.interfaces import Range, Space

GUIDED_DRAWS, DRAWS = 10, 300
"""After so many refused proposals, draw at random; and after so many, the space has nothing new."""
WARM_UP_TRIALS, WARM_UP_SHARE = 4, 0.25


class Pruned(Exception):
    """The fit lags behind the earlier ones."""


@dataclass(frozen=True)
class Proposal:
    point: dict[str, Any]
    lags: Callable[[int, float], bool]
    """Takes an epoch and its validation score, and says whether to give up."""


@contextmanager
def silent() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)


class Search:
    def __init__(self, space: Space, spared: float) -> None:
        """A fit goes on while it is among the best `spared` percent at its epoch."""
        self.space, self.spared = space, spared
        self.distributions = {name: _distribution(values) for name, values in space.items()}

    def values(self, point: dict[str, Any]) -> dict[str, Any]:
        """The options at a point. Three digits keep them readable on boards."""

        def value(values: Range | list[Any], at: Any) -> Any:
            if not isinstance(values, Range):
                return values[at]
            return at if isinstance(at, int) else min(max(float(f"{at:.3g}"), values.low), values.high)

        return {name: value(self.space[name], at) for name, at in point.items()}

    def propose(
        self, history: Sequence[FrozenTrial], usable: Callable[[dict[str, Any]], bool]
    ) -> Proposal | None:
        """The next point that is `usable`. Those that are not cost nothing."""
        longest = max((max(earlier.intermediate_values, default=0) for earlier in history), default=0)
        pruner = optuna.pruners.PercentilePruner(self.spared, WARM_UP_TRIALS, int(WARM_UP_SHARE * longest))
        sampler = optuna.samplers.TPESampler(seed=len(history))
        with silent():
            study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
            study.add_trials(history)
            for draw in range(DRAWS):
                if draw == GUIDED_DRAWS:
                    study.sampler = optuna.samplers.RandomSampler(seed=len(history))
                trial = study.ask(self.distributions)
                if usable(trial.params):
                    break
                study.tell(trial, state=TrialState.FAIL)
            else:
                return None

        def lags(epoch: int, score: float) -> bool:
            trial.report(score, epoch)
            return trial.should_prune()

        return Proposal(trial.params, lags)
