"""What the built-in studies share: each paper's set-up, and the cells and curves of their pages."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import pandas as pd

from bundlebench.interfaces import Data, Study
from bundlebench.studies import Cell, Comparison, Lab, Method, Point, Runs, Series, style_of
from bundlebench_plugins.papers import DIET, RDIFFBR

AT_20 = {"recall@20": "R@20", "ndcg@20": "N@20"}
METRICS = AT_20 | {"recall@40": "R@40", "ndcg@40": "N@40"}
ABSENT = "–"
type Pair = tuple[Method, Method]


class RDiffBRStudy(Study):
    paper = RDIFFBR
    tasks = ("recommendation",)
    scenarios = ("variability",)
    backbones: ClassVar[tuple[str, ...]] = ("crosscbr",)
    enhancer = "rdiffbr"


class DieTStudy(Study):
    paper = DIET
    tasks = ("construction",)
    scenarios: ClassVar[tuple[str, ...]] = ("pop-to-lt", "standard")
    backbones: ClassVar[tuple[str, ...]] = ("clhe",)
    enhancer: ClassVar[str | None] = "diet"


def without_residual(backbone: str) -> Method:
    return Method(backbone, "rdiffbr", {"residual": False}, "w/o R")


def contest(lab: Lab, backbone: str) -> list[Method]:
    """The plain backbone, the rivals, and last the enhancer under study."""
    return [Method(backbone, name) for name in (None, *lab.against, lab.enhancer)]


def contest_pairs(methods: Sequence[Method]) -> list[Pair]:
    """Each enhancer with the plain backbone, then the last with each rival."""
    plain, *rivals, ours = methods
    return [(method, plain) for method in (*rivals, ours)] + [(ours, rival) for rival in rivals]


def versus(pair: Pair) -> str:
    ours, theirs = pair
    return f"{ours} vs {theirs.enhancer or 'plain'}"


def rho(value: int) -> str:
    return f"ρ = {value}".replace("-", "−")


def item_name(data: Data, item: int) -> str:
    title = data.titles[item] if data.titles else ""
    return (title if len(title) <= 48 else f"{title[:47]}…") or f"item {data.items[item]}"


def mean(runs: Runs, method: Method, metric: str, condition: str | None = None) -> str:
    score = runs.score(method, metric, condition)
    return f"{score.mean:.4f}" if score else ABSENT


def judged(each: Comparison | None) -> str:
    return f"{each.gain} {each.gain.in_words if each.gain.verdict else ''}".strip() if each else ABSENT


def relative(each: Comparison | None) -> str:
    """The papers' %improv., which a base of zero does not have."""
    return f"{each.gain.mean / each.base:+z.1%}" if each and each.base else ABSENT


def queries(runs: Runs) -> str:
    result = runs.conditions[runs.headline]
    where = "" if runs.headline == "all" else f" at {runs.headline}"
    return f"Empty{where}: {result.empty}." if result.empty else f"{result.queries:,} queries{where}."


def score_table(runs: Runs, pairs: Sequence[Pair]) -> pd.DataFrame:
    """Every method's scores and its gain in its first pair. Each further pair has a row of its own."""
    gains = runs.gains(pairs)

    def gain(pair: Pair | None) -> list[str]:
        each = pair and gains.get((*pair, runs.headline))
        return [judged(each), relative(each)]

    first = {pair[0]: pair for pair in reversed(pairs)}
    rows = [
        [
            str(method),
            str(runs.score(method) or ABSENT),
            *(mean(runs, method, metric) for metric in list(METRICS)[1:]),
            *gain(first.get(method)),
        ]
        for method in runs.methods
    ]
    rows += [[versus(pair), *[""] * len(METRICS), *gain(pair)] for pair in pairs if pair != first[pair[0]]]
    return pd.DataFrame(rows, columns=["Method", *METRICS.values(), "Gain in R@20", "%"])


def over_plain(runs: Runs) -> list[Pair]:
    return [(method, method.plain) for method in runs.methods if method != method.plain]


def curve(
    runs: Runs, name: str, along: Iterable[tuple[float, Method, str]], metric: str = "recall@20"
) -> Series:
    """`along` gives each point's place, method and condition."""
    scores = [(x, runs.score(method, metric, condition)) for x, method, condition in along]
    return Series(
        name,
        style_of(name.rpartition(" + ")[2]),
        [Point(x, score.mean, score.margin) for x, score in scores if score],
    )


def by_condition(runs: Runs, method: Method) -> list[tuple[float, Method, str]]:
    return [(level, method, name) for name, level in runs.levels.items()]


def marked(
    runs: Runs, methods: Sequence[Method], metric: str, condition: str | None = None, underline: bool = False
) -> list[Cell]:
    """The best in bold, and perhaps the second underlined. Where all show as equal, none is the best."""
    scores = {m: round(score.mean, 4) for m in methods if (score := runs.score(m, metric, condition))}
    best, second = ranked[:2] if len(ranked := sorted(set(scores.values()), reverse=True)) > 1 else (-1, -1)
    return [
        Cell(
            mean(runs, m, metric, condition), 1, scores.get(m) == best, underline and scores.get(m) == second
        )
        for m in methods
    ]
