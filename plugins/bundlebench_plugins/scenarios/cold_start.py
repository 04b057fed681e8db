from typing import Any

from bundlebench.interfaces import Condition, Scenario, Split, View, column_counts


class ColdStart(Scenario):
    """Rank only the bundles that no user has in training. It shares the standard fit."""

    name, revision = "cold-start", 1
    reads = ()
    tasks = ("recommendation",)

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return "every bundle has a training user" if column_counts(view.user_bundle).all() else None

    def conditions(self, split: Split) -> list[Condition]:
        cold = split.test.among(column_counts(split.train.user_bundle) == 0)
        return [Condition("all", split.train, cold, "every test bundle has a training user")]
