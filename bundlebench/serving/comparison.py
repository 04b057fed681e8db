"""Sets a model beside the baselines on validation data, before it is fitted for use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from bundlebench.boards.formats import render
from bundlebench.evaluation import validate
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod
from bundlebench.fitting.training import Rehearsal, train_model
from bundlebench.interfaces import Split
from bundlebench.running.progress import Bars, console

LEAST_QUERIES = 10


@dataclass(frozen=True, eq=False)
class Contender:
    method: ConfiguredMethod
    rehearsal: Rehearsal
    scores: dict[str, float]

    @property
    def merit(self) -> float:
        """Twenty items may be most of a small catalogue, so their places count as much as their recall."""
        return round(self.scores["recall@20"] + self.scores["ndcg@20"], 6)

    @classmethod
    def of(cls, method: ConfiguredMethod, split: Split, environment: FitEnvironment) -> Contender:
        model, report = train_model(method, split.train, split.valid, environment)
        scores = report.validation
        if method.training.enhancers != method.enhancers:
            with environment.entered(), model.scoring(model.private(split.train), "valid") as scorer:
                scores = validate(scorer, split.valid, split.train)
        return cls(method, Rehearsal(split.train, split.valid, report), scores)


@dataclass(frozen=True, eq=False)
class Comparison:
    own: Contender
    """The method that was named, or else the default one."""
    ranked: list[Contender]
    """All of them, best first."""
    queries: int

    @classmethod
    def of(
        cls,
        own: ConfiguredMethod,
        rivals: Sequence[ConfiguredMethod],
        split: Split,
        environment: FitEnvironment,
        bars: Bars,
    ) -> Comparison:
        contenders = []
        for method in (own, *rivals):
            try:
                contenders.append(Contender.of(method, split, environment))
            except Exception as error:
                if method is own:
                    raise
                console.print(f"{method.label} failed, and is not compared: {error}")
            bars.fit_done(f"{method.label} ({split.train.task}, for validation)")
        ranked = sorted(contenders, key=lambda contender: -contender.merit)
        return cls(contenders[0], ranked, len(split.valid.answerable))

    @property
    def best(self) -> Contender:
        """On a handful of queries, the highest score is luck."""
        return self.ranked[0] if self.queries >= LEAST_QUERIES else self.own

    def in_words(self, chosen: Contender) -> Iterator[str]:
        task = chosen.rehearsal.view.task
        yield f"{task.capitalize()}, on {self.queries:,} validation queries:"
        rows = [
            {"method": each.method.label, **each.scores, "": "saved" if each is chosen else ""}
            for each in self.ranked
        ]
        yield render(pd.DataFrame(rows).round(4), "plain")
        if self.queries < LEAST_QUERIES and len(self.ranked) > 1:
            yield f"Fewer than {LEAST_QUERIES} queries cannot tell methods apart."
        elif chosen is not self.best:
            ahead = f"{self.best.method.label} is ahead of {chosen.method.label}"
            yield f"{ahead}. With no --backbone, the best is saved."
