from collections.abc import Iterator, Sequence

import pandas as pd

from bundlebench.studies import Cell, Lab, Method, PaperTable, Runs, Section
from bundlebench_plugins.studies.common import (
    ABSENT,
    METRICS,
    DieTStudy,
    contest,
    contest_pairs,
    judged,
    marked,
    mean,
    queries,
    relative,
    score_table,
)

TABLE_5 = ("standard", "lt-to-pop", "pop-to-pop", "pop-to-lt", "lt-to-lt")
TITLES = {"pop-to-lt": "Table 2", "standard": "Table 3"}


def host(lab: Lab) -> str:
    """The one backbone that carries the enhancers."""
    return "clhe" if "clhe" in lab.enhanced else lab.enhanced[0]


def compared(lab: Lab) -> list[Method]:
    return [*map(Method, lab.backbones), *contest(lab, host(lab))[1:]]


def across_scenarios(lab: Lab) -> tuple[Method, Method, list[Runs]]:
    ours = Method(host(lab), lab.enhancer)
    return ours.plain, ours, lab.run([ours.plain, ours], TABLE_5)


def over_the_best(runs: Runs, ours: Method, metric: str) -> str:
    """The paper's #Improv."""
    scores = {method: score.mean for method in runs.methods if (score := runs.score(method, metric))}
    own, best = scores.pop(ours, None), max(scores.values(), default=0)
    return f"{own / best - 1:+z.1%}" if own is not None and best else ABSENT


class DieTMain(DieTStudy):
    """DieT's Tables 2, 3 and 5: the enhancer against its rivals, on long-tail targets and overall."""

    name = "diet-main"
    scenarios = TABLE_5
    backbones = ("multidae", "multivae", "bilstm", "hypergraph", "transformer", "clhe")
    against = ("iid", "pid", "discount")
    any_enhancer = True

    def sections(self, lab: Lab) -> Iterator[Section]:
        methods = contest(lab, host(lab))
        pairs = contest_pairs(methods)
        for runs in lab.run(compared(lab), list(TITLES)):
            yield Section(
                f"{TITLES[runs.scenario]}: {runs.scenario}",
                f"{queries(runs)} Gains are over the plain {host(lab)}, unless they say otherwise.",
                score_table(runs, pairs),
                *runs.published(),
            )
        plain, ours, scenarios = across_scenarios(lab)
        rows = [
            {
                "Scenario": runs.scenario,
                "Queries": runs.conditions[runs.headline].queries,
                **{
                    str(m): " / ".join(mean(runs, m, x) for x in ("recall@20", "ndcg@20"))
                    for m in (plain, ours)
                },
                "Gain in R@20": judged(gain),
                "%": relative(gain),
            }
            for runs in scenarios
            for gain in [runs.gains(pairs).get((ours, plain, runs.headline))]
        ]
        yield Section("Table 5", "Recall@20 / NDCG@20. The paper has no lt-to-lt row.", pd.DataFrame(rows))

    def latex(self, labs: Sequence[Lab]) -> Iterator[PaperTable]:
        enhancer, seeds = labs[0].enhancer, f"Seeds: {labs[0].seeds}."
        methods = sorted(
            dict.fromkeys(m for lab in labs for m in compared(lab)), key=lambda m: bool(m.enhancer)
        )
        for scenario in TITLES:
            blocks: list[list[list[Cell | str]]] = [[["Dataset", "Metric", *map(str, methods), "#Improv."]]]
            for lab in labs:
                (runs,) = lab.run(compared(lab), [scenario])
                blocks.append(
                    [
                        [
                            lab.data.name * (metric == "recall@20"),
                            title,
                            *marked(runs, methods, metric, underline=True),
                            over_the_best(runs, Method(host(lab), enhancer), metric),
                        ]
                        for metric, title in METRICS.items()
                    ]
                )
            yield PaperTable(
                f"The {scenario} scenario. {seeds} The best is bold and the second underlined. #Improv. is "
                f"of {enhancer} over the best of the others.",
                blocks,
                labels=2,
            )
        for lab in labs:
            *pair, scenarios = across_scenarios(lab)
            blocks = [[["Scenario", "Model", *METRICS.values()]]]
            for runs in scenarios:
                columns = [marked(runs, pair, metric) for metric in METRICS]
                blocks.append(
                    [list(row) for row in zip([runs.scenario, ""], map(str, pair), *columns, strict=True)]
                )
            yield PaperTable(f"Every scenario on {lab.data.name}. {seeds}", blocks, labels=2)
