"""Sets a model beside the baselines on validation data, before it is fitted for use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from bundlebench.evaluation import validate
from bundlebench.interfaces import Split
from bundlebench.reporting.formats import render
from bundlebench.running.fitting import Bench, Rehearsal, fit
from bundlebench.running.model import Recipe
from bundlebench.running.progress import Bars, console

LEAST_QUERIES = 30


@dataclass(frozen=True, eq=False)
class Contender:
    recipe: Recipe
    rehearsal: Rehearsal
    scores: dict[str, float]

    @property
    def merit(self) -> float:
        """Twenty items may be most of a small catalogue, so their places count as much as their recall."""
        return round(self.scores["recall@20"] + self.scores["ndcg@20"], 6)

    @classmethod
    def of(cls, recipe: Recipe, split: Split, bench: Bench) -> "Contender":
        model, facts = fit(recipe, split.train, split.valid, bench)
        scores = facts.validation
        if recipe.training.enhancers != recipe.enhancers:
            model.attach(recipe.enhancers)
            with model.scoring(model.view, "valid") as scorer:
                scores = validate(scorer, split.valid, split.train)
        return cls(recipe, Rehearsal(split.train, split.valid, facts), scores)


@dataclass(frozen=True, eq=False)
class Comparison:
    own: Contender
    """The method that was named, or else the default one."""
    ranked: list[Contender]
    """All of them, best first."""
    queries: int

    @classmethod
    def of(
        cls, own: Recipe, rivals: Sequence[Recipe], split: Split, bench: Bench, bars: Bars
    ) -> "Comparison":
        contenders = []
        for recipe in (own, *rivals):
            try:
                contenders.append(Contender.of(recipe, split, bench))
            except Exception as error:
                if recipe is own:
                    raise
                console.print(f"{recipe.label} failed, and is not compared: {error}")
            bars.fit_done(f"{recipe.label} ({split.train.task}, for validation)")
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
            {"method": each.recipe.label, **each.scores, "": "saved" if each is chosen else ""}
            for each in self.ranked
        ]
        yield render(pd.DataFrame(rows).round(4), "plain")
        if self.queries < LEAST_QUERIES and len(self.ranked) > 1:
            yield f"Fewer than {LEAST_QUERIES} queries cannot tell methods apart."
        elif chosen is not self.best:
            ahead = f"{self.best.recipe.label} is ahead of {chosen.recipe.label}"
            yield f"{ahead}. With no --backbone, the best is saved."
