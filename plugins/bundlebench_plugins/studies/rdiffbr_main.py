from collections.abc import Iterator, Sequence
from itertools import product

import pandas as pd

from bundlebench.studies import Cell, Chart, Lab, Method, Panel, PaperTable, Runs, Section
from bundlebench_plugins.studies.common import (
    AT_20,
    RDiffBRStudy,
    by_condition,
    contest,
    contest_pairs,
    curve,
    judged,
    marked,
    mean,
    relative,
    rho,
    versus,
)

LEVELS = {f"rho={level}": rho(level) for level in range(-4, 5, 2)}


class RDiffBRMain(RDiffBRStudy):
    """RDiffBR's Table 2 and Figure 4: each backbone with and without the enhancer, as bundles change."""

    name = "rdiffbr-main"
    backbones = ("bgcn", "midgn", "hypermbr", "crosscbr", "multicbr", "bundlegt")
    against = ("shrink",)
    any_enhancer = True

    def runs(self, lab: Lab) -> Runs:
        return lab.run(method for backbone in lab.enhanced for method in contest(lab, backbone))[0]

    def sections(self, lab: Lab) -> Iterator[Section]:
        runs, contests = self.runs(lab), [contest(lab, backbone) for backbone in lab.enhanced]
        pairs = [pair for methods in contests for pair in contest_pairs(methods)]
        gains = {metric: runs.gains(pairs, metric) for metric in AT_20}
        rows = []
        for methods in contests:
            for method in methods:
                rows.append(
                    [_short(method), *(" / ".join(mean(runs, method, m, c) for m in AT_20) for c in LEVELS)]
                )
            ours = methods[-1], methods[0]
            rows.append(
                ["%improv.", *(" / ".join(relative(gains[m].get((*ours, c))) for m in AT_20) for c in LEVELS)]
            )
        yield Section(
            "Table 2",
            f"Recall@20 / NDCG@20 over {runs.conditions['rho=0'].queries:,} users. Models train on half of "
            f"the bundle-item pairs and are tested with (5 + ρ) tenths. %improv. is of {lab.enhancer} over "
            "the plain backbone.",
            pd.DataFrame(rows, columns=["Method", *LEVELS.values()]),
        )
        rows = [
            [versus(pair), *(judged(gains["recall@20"].get((*pair, c))) for c in LEVELS)] for pair in pairs
        ]
        yield Section(
            "Paired gains in Recall@20", pd.DataFrame(rows, columns=["Comparison", *LEVELS.values()])
        )
        panels = [
            Panel(
                methods[0].backbone,
                "ρ",
                title,
                [
                    curve(runs, m.enhancer or "plain", by_condition(runs, m), metric)
                    for m in [methods[0], *methods[:0:-1]]
                ],
            )
            for methods in contests
            for metric, title in (("recall@40", "Recall@40"), ("ndcg@40", "NDCG@40"))
        ]
        yield Section("Figure 4", Chart(panels), *runs.published())

    def latex(self, labs: Sequence[Lab]) -> Iterator[PaperTable]:
        """Two datasets abreast, as in the paper."""
        for some in (labs[start : start + 2] for start in range(0, len(labs), 2)):
            header: list[list[Cell | str]] = [
                ["Dataset", *(Cell(lab.data.name, len(LEVELS) * len(AT_20)) for lab in some)],
                ["", *[Cell(level, len(AT_20)) for level in LEVELS.values()] * len(some)],
                ["Metric", *list(AT_20.values()) * len(LEVELS) * len(some)],
            ]
            backbones = dict.fromkeys(backbone for lab in some for backbone in lab.enhanced)
            blocks = [_block(contest(some[0], name), [self.runs(lab) for lab in some]) for name in backbones]
            caption = (
                f"Recall@20 and NDCG@20 as bundles lose (ρ < 0) or gain items. Seeds: {some[0].seeds}. The "
                f"best is bold. %improv. is of {some[0].enhancer} over the plain backbone."
            )
            yield PaperTable(caption, [header, *blocks])


def _short(method: Method) -> str:
    return f"+{method.enhancer}" if method.enhancer else method.backbone


def _block(methods: Sequence[Method], datasets: Sequence[Runs]) -> list[list[Cell | str]]:
    columns: list[list[Cell | str]] = [[*map(_short, methods), "%improv."]]
    for runs, condition, metric in product(datasets, LEVELS, AT_20):
        gain = runs.gains([(methods[-1], methods[0])], metric).get((methods[-1], methods[0], condition))
        columns.append([*marked(runs, methods, metric, condition), relative(gain)])
    return [list(row) for row in zip(*columns, strict=True)]
