from typing import Any

from bundlebench.interfaces import Backbone, Explainer, Scorer, View
from bundlebench_plugins.shared.evidence import StrongestEvidence
from bundlebench_plugins.shared.similarity import InnerProducts, has_words, tfidf


class TFIDF(Backbone):
    """The mean cosine of an item's text with those of the query's items, under sublinear TF-IDF."""

    name, revision = "tfidf", 2
    reads = ("texts",)
    tasks = ("construction",)
    baseline = deterministic = True

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return None if has_words(view.texts) else "it needs item titles"

    def scorer(self, view: View) -> Scorer:
        texts = InnerProducts(tfidf(view.texts or ()))
        return lambda queries: texts.with_sets(queries.known)

    def explainer(self, view: View) -> Explainer:
        return StrongestEvidence.among(view, "words")
