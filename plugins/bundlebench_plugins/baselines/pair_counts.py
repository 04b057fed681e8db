from bundlebench.interfaces import Backbone, Explainer, Scorer, View
from bundlebench_plugins.shared.evidence import StrongestEvidence
from bundlebench_plugins.shared.similarity import InnerProducts


class PairCounts(Backbone):
    """How many training bundles an item shares with each of the query's items, summed."""

    name, revision = "pair-counts", 1
    reads = ()
    tasks = ("construction",)
    baseline = deterministic = True

    def scorer(self, view: View) -> Scorer:
        items = InnerProducts(view.bundle_item.T.tocsr())
        return lambda queries: items.summed(queries.known)

    def explainer(self, view: View) -> Explainer:
        return StrongestEvidence.among(view, "pairs")
