from bundlebench.interfaces import Condition, Scenario, Split


class Standard(Scenario):
    """The dataset's own test queries, with nothing changed."""

    name, revision = "standard", 1
    default = True
    reads = ()

    def conditions(self, split: Split) -> list[Condition]:
        return [Condition("all", split.train, split.test)]
