"""The two studies that look at the rankings themselves."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.special import log_softmax

from bundlebench.evaluation import rank
from bundlebench.interfaces import Array, Options, View, column_counts
from bundlebench.studies import Chart, Lab, Method, Panel, Point, Section, Series
from bundlebench_plugins.scenarios.popularity import PopToLT, head_and_tail
from bundlebench_plugins.studies.common import ABSENT, DieTStudy, item_name

BLOCK = 64
BINS = 20
TOP, LISTED = 10, 5


class ScoresOptions(Options):
    ratio: Annotated[float, Field(gt=0, le=0.5)] = 0.3
    """The share of the items that counts as popular, and as long tail."""


class Scores(DieTStudy):
    """DieT's Figure 2: the probability that a backbone gives to popular and to long-tail targets."""

    name = "diet-scores"
    scenarios = ("standard",)
    enhancer = None
    options: ScoresOptions

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return PopToLT.skip(options, view)

    def targets(self, lab: Lab, backbone: str) -> Iterator[pd.DataFrame]:
        """A row for each target of each test query."""
        for model in lab.fitted(Method(backbone)):
            view, holdout = model.headline.view, model.headline.holdout.answerable
            group = np.select(head_and_tail(view, self.options.ratio), ["popular", "long-tail"], "")
            seen = column_counts(view.bundle_item) > 0
            with model.scorer(view) as scorer:
                for start in range(0, len(holdout), BLOCK):
                    block = holdout[start : start + BLOCK]
                    top, scores = rank(scorer, block.queries, view.items)
                    hits = np.nonzero(np.take_along_axis(block.targets.toarray(), top, 1) * (top >= 0))
                    logarithm = log_softmax(scores, 1)[hits] / np.log(10)
                    columns = {"group": group[top[hits]], "seen": seen[top[hits]], "place": hits[1] + 1}
                    yield pd.DataFrame(columns | {"logarithm": logarithm})

    def sections(self, lab: Lab) -> Iterator[Section]:
        for backbone in lab.backbones:
            targets = pd.concat(self.targets(lab, backbone))
            edges = np.histogram_bin_edges(targets.logarithm, BINS)
            rows, series = [], []
            for style, group in enumerate(("popular", "long-tail")):
                its = targets[targets.group == group]
                if its.empty:
                    lab.skipped[f"{group} targets"] = "the test queries have none"
                    continue
                rows.append(
                    {
                        "Targets": group,
                        "Count": f"{len(its):,}",
                        "In a training bundle": f"{its.seen.mean():.1%}",
                        "Median probability": f"{10 ** its.logarithm.median():.2g}",
                        "Median rank": f"{its.place.median():,.0f}",
                        "In the top 20": f"{(its.place <= 20).mean():.1%}",
                    }
                )
                shares = np.histogram(its.logarithm, edges)[0] / len(its)
                series.append(
                    Series(group, style, list(map(Point, (edges[1:] + edges[:-1]) / 2, shares, strict=True)))
                )
            panel = Panel(backbone, "log₁₀ of the target's probability", "Share of the targets", series)
            yield Section(
                backbone,
                f"The targets of all standard test queries that are among the {self.options.ratio:.0%} of "
                "items with the most users, or the fewest. A probability is the softmax of the scores over "
                f"a query's candidates, so chance is about {1 / lab.view.items:.2g}.",
                *([pd.DataFrame(rows), Chart([panel])] if rows else []),
            )


class Answer(NamedTuple):
    known: Array
    targets: Array
    top: Array
    scores: Array
    users: Array
    """Each item's, in the query's fold."""


def answers(lab: Lab, method: Method) -> Iterator[Answer]:
    for model in lab.fitted(method):
        view, holdout = model.headline.view, model.headline.holdout
        with model.scorer(view) as scorer:
            ranked = rank(scorer, holdout.queries, TOP)
        users = column_counts(view.user_item)
        for query, (top, scores) in enumerate(zip(*ranked, strict=True)):
            known, targets = (sets[[query]].indices for sets in (holdout.queries.known, holdout.targets))
            yield Answer(known, targets, top[top >= 0], scores[top >= 0], users)


class CaseOptions(Options):
    queries: PositiveInt = 2
    """How many to show."""


class DieTCase(DieTStudy):
    """DieT's Figure 7: how popular the suggestions are when long-tail items are wanted, with examples."""

    name = "diet-case"
    scenarios = ("pop-to-lt",)
    options: CaseOptions

    def sections(self, lab: Lab) -> Iterator[Section]:
        for backbone in lab.enhanced:
            found = {str(m): list(answers(lab, m)) for m in (Method(backbone), Method(backbone, "diet"))}
            count = len(found[backbone])
            if not count:
                lab.skipped[backbone] = "no test bundle has both a popular and a long-tail item"
                continue
            yield self.popularity(backbone, found)
            for query in np.random.RandomState(0).permutation(count)[: self.options.queries]:
                yield self.example(lab, backbone, {name: its[query] for name, its in found.items()})

    def popularity(self, backbone: str, found: dict[str, list[Answer]]) -> Section:
        users = {name: np.concatenate([a.users[a.top] for a in its]) for name, its in found.items()}
        users["targets"] = np.concatenate([a.users[a.targets] for a in found[backbone]])
        users["all items"] = found[backbone][0].users
        hits = {name: np.mean([np.isin(a.top, a.targets).any() for a in its]) for name, its in found.items()}
        rows = [
            {
                "Items": f"top {TOP} of {name}" if name in found else name,
                "Median users": f"{np.median(counts):g}",
                "Queries with a hit": f"{hits[name]:.1%}" if name in found else ABSENT,
            }
            for name, counts in users.items()
        ]
        tenths = np.arange(1, 11) / 10
        limits = np.quantile(users["all items"], tenths, method="inverted_cdf")
        series = [
            Series(
                name,
                style,
                list(map(Point, tenths, (counts[:, None] <= limits).mean(0), strict=True)),
                name not in found,
            )
            for style, (name, counts) in enumerate(users.items())
        ]
        return Section(
            f"{backbone}: the popularity of the top {TOP}",
            f"Over all {len(found[backbone]):,} pop-to-lt queries. A higher curve means less popular items.",
            pd.DataFrame(rows),
            Chart(
                [Panel(backbone, "Quantile of popularity among all items", "Share at or below it", series)]
            ),
        )

    def example(self, lab: Lab, backbone: str, found: dict[str, Answer]) -> Section:
        query = found[backbone]

        def named(items: Array) -> str:
            names = [item_name(lab.data, item) for item in items[:LISTED]]
            return "; ".join(names) + (f"; and {len(items) - LISTED} more" if len(items) > LISTED else "")

        lists = [
            pd.DataFrame(
                {
                    name: [
                        item_name(lab.data, item) + (" ●" if item in query.targets else "")
                        for item in answer.top
                    ],
                    "Score": [f"{score:.2f}" for score in answer.scores],
                    "Users": query.users[answer.top],
                }
            )[:LISTED]
            for name, answer in found.items()
        ]
        return Section(
            f"{backbone}: a query drawn at random",
            f"Given: {named(query.known)}",
            f"Wanted (●): {named(query.targets)}",
            pd.concat(lists, axis=1),
        )
