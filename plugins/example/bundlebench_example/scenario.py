from pydantic import PositiveInt

from bundlebench.interfaces import Condition, Options, Scenario, Split, row_counts


class LightUsersOptions(Options):
    limits: tuple[PositiveInt, ...] = (2, 4, 8, 16)
    """Each condition tests the users who have at most so many training bundles."""


class LightUsers(Scenario):
    """Test only the users with few training bundles."""

    name = "light-users"
    tasks = ("recommendation",)
    headline = "bundles=8"
    options: LightUsersOptions

    # The training view is left as it is, so this scenario reuses the fits of `standard`.
    def conditions(self, split: Split) -> list[Condition]:
        known = row_counts(split.test.queries.known)
        return [
            Condition(
                f"bundles={limit}", split.train, split.test[known <= limit], "no user has so few bundles"
            )
            for limit in sorted(set(self.options.limits))
        ]
