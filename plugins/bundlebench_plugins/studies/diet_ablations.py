from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from bundlebench.nn import TrainingOptions
from bundlebench.studies import Chart, Lab, Method, Panel, Point, Runs, Section, Series
from bundlebench_plugins.construction.parts.tower import TowerOptions
from bundlebench_plugins.enhancers.diet import Teacher
from bundlebench_plugins.studies.common import (
    DieTStudy,
    Pair,
    by_condition,
    curve,
    judged,
    mean,
    over_plain,
    queries,
    relative,
    score_table,
)


def tables(scenarios: Sequence[Runs], pairs: Sequence[Pair] = ()) -> Iterator[Section]:
    labels = {base.label for _, base in pairs if base.label}
    against = f"the backbone with {labels.pop()}" if labels else "the plain backbone"
    for runs in scenarios:
        text = f"{queries(runs)} Gains are over {against}."
        yield Section(runs.scenario, text, score_table(runs, pairs or over_plain(runs)))


def dots(scenarios: Sequence[Runs], places: Sequence[str], series: Mapping[str, Sequence[Method]]) -> Chart:
    """A panel for each scenario. Each series has a method for each place."""
    panels = []
    for runs in scenarios:
        curves = [
            curve(runs, name, [(x, method, runs.headline) for x, method in enumerate(methods)])
            for name, methods in series.items()
        ]
        panels.append(Panel(runs.scenario, "", "Recall@20", curves, categories=tuple(places)))
    return Chart(panels)


class Distillation(DieTStudy):
    """DieT's Table 4: distilling the teacher's logits, its features or both, and the teacher alone."""

    name = "diet-distillation"

    def sections(self, lab: Lab) -> Iterator[Section]:
        methods, pairs = [], []
        for backbone in lab.enhanced:
            plain = Method(backbone)
            students = [Method(backbone, "diet", {"distil": x}, x) for x in ("logits", "feature", "both")]
            # With the student's schedule, this is the very fit that taught it.
            schedule = lab.options(plain).model_dump(include=set(TrainingOptions.model_fields))
            teacher = Method(Teacher.name, options=schedule, label="alone")
            methods += [plain, *students, teacher]
            pairs += [(method, plain) for method in (*students, teacher)]
        # Backbones with one schedule share a teacher, which is compared with the first of them.
        pairs = [pair for n, pair in enumerate(pairs) if pair[0] not in dict(pairs[:n])]
        yield from tables(lab.run(methods), pairs)


class Ratios(DieTStudy):
    """DieT's Figure 5: long-tail targets, as the popular and the long-tail shares of the items narrow."""

    name = "diet-ratios"
    scenarios = ("pop-to-lt",)

    def sections(self, lab: Lab) -> Iterator[Section]:
        (runs,) = lab.run(Method(backbone, name) for backbone in lab.enhanced for name in (None, "diet"))
        gains = runs.gains(over_plain(runs))
        for ours, plain in over_plain(runs):
            found = {x: gains.get((ours, plain, name)) for x, _, name in by_condition(runs, ours)}
            rows = [
                {
                    "Ratio": f"{x:g}",
                    "Queries": runs.conditions[name].queries,
                    **{str(method): mean(runs, method, "recall@20", name) for method in (plain, ours)},
                    "Gain": judged(found[x]),
                    "%": relative(found[x]),
                }
                for x, _, name in by_condition(runs, ours)
            ]
            scores = [curve(runs, str(m), by_condition(runs, m)) for m in (plain, ours)]
            points = [Point(x, c.gain.mean, c.gain.margin, c.gain.is_clear) for x, c in found.items() if c]
            panels = [
                Panel("Scores", "Ratio", "Recall@20", scores),
                Panel(
                    "Gain",
                    "Ratio",
                    "Gain in Recall@20",
                    [Series(str(ours), scores[1].style, points)],
                    zero_line=True,
                ),
            ]
            yield Section(
                plain.backbone,
                "Recall@20 on pop-to-lt. The ratio is the share of the items that counts as popular, and as "
                "long tail. Each ratio has its own queries, and a hollow point has no clear verdict.",
                pd.DataFrame(rows),
                *([Chart(panels)] if points else []),
            )


class Modalities(DieTStudy):
    """DieT's Figure 3: a backbone trained without feedback (ui), content (mm) or free item vectors (bi)."""

    name = "diet-modalities"
    enhancer = None
    views = {"w/o ui": "feedback", "w/o mm": "content", "w/o bi": "id"}

    def methods(self, lab: Lab, backbone: str) -> list[Method]:
        """The backbone with all three views, whatever its preset says, and then without each."""
        whole = dict.fromkeys(self.views.values(), True)
        ablations = (
            Method(backbone, options=whole | {view: False}, label=label) for label, view in self.views.items()
        )
        return [Method(backbone, options=whole, label="all views"), *ablations]

    def runnable(self, lab: Lab, backbone: str) -> Iterator[Method]:
        if not isinstance(lab.options(Method(backbone)), TowerOptions):
            lab.skipped[backbone] = "it has no such views"
            return
        whole, *ablations = self.methods(lab, backbone)
        present = TowerOptions().uses_feedback(lab.view), TowerOptions().uses_content(lab.view), True
        yield whole
        for method, is_present in zip(ablations, present, strict=True):
            if is_present and sum(present) > 1:
                yield method
            else:
                lab.skipped[str(method)] = (
                    "it has no other view" if is_present else "it has no such view here"
                )

    def sections(self, lab: Lab) -> Iterator[Section]:
        scenarios = lab.run(method for name in lab.backbones for method in self.runnable(lab, name))
        series = {name: self.methods(lab, name) for name in lab.backbones}
        yield Section("Figure 3", dots(scenarios, ["whole", *self.views], series))
        pairs = [(ablation, whole) for whole, *ablations in series.values() for ablation in ablations]
        yield from tables(scenarios, pairs)


class Backbones(DieTStudy):
    """DieT's Figure 6: the enhancer on other backbones than CLHE."""

    name = "diet-backbones"
    backbones = ("transformer", "hypergraph")

    def sections(self, lab: Lab) -> Iterator[Section]:
        scenarios = lab.run(Method(backbone, name) for backbone in lab.enhanced for name in (None, "diet"))
        series = {name or "plain": [Method(b, name) for b in lab.enhanced] for name in (None, "diet")}
        yield Section("Figure 6", dots(scenarios, lab.enhanced, series))
        yield from tables(scenarios)
