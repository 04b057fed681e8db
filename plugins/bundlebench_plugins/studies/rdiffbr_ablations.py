from collections.abc import Iterator
from statistics import fmean

import pandas as pd
from pydantic import NonNegativeFloat

from bundlebench.interfaces import Options
from bundlebench.studies import Chart, Lab, Method, Panel, Runs, Section, estimate
from bundlebench_plugins.shared.option_types import Share, Some
from bundlebench_plugins.studies.common import (
    ABSENT,
    AT_20,
    RDiffBRStudy,
    curve,
    judged,
    mean,
    rho,
    without_residual,
)

TABLE_3 = ("bgcn", "crosscbr", "bundlegt")
LEVELS = {"rho=-3": rho(-3), "rho=3": rho(3)}


class Residual(RDiffBRStudy):
    """RDiffBR's Table 3: the model without its residual connection, and two controls."""

    name = "rdiffbr-residual"
    backbones = TABLE_3
    against = ("shrink",)

    def sections(self, lab: Lab) -> Iterator[Section]:
        variants = {
            Method(backbone, "rdiffbr"): [
                Method(backbone),
                without_residual(backbone),
                Method(backbone, "rdiffbr", {"denoise": False}, "in training only"),
                Method(backbone, "shrink"),
            ]
            for backbone in lab.enhanced
        }
        (runs,) = lab.run(
            method for whole, (plain, *rest) in variants.items() for method in (plain, whole, *rest)
        )
        pairs = [(m, m.plain) for m in runs.methods if m.enhancer]
        pairs += [(whole, other) for whole, others in variants.items() for other in others[1:]]
        gains = runs.gains(pairs)
        yield Section(
            "The variants",
            "w/o R lets the denoiser's output stand alone. The controls take the model apart: in training "
            "only keeps the diffusion loss but tests without the denoiser, and shrink scales the plain "
            "backbone's item-level vectors by 1 − δ and learns nothing. Gains are in Recall@20.",
        )
        for condition, title in LEVELS.items():
            rows = [
                {
                    "Method": str(method),
                    **{name: mean(runs, method, metric, condition) for metric, name in AT_20.items()},
                    "Its gain over plain": judged(gains.get((method, method.plain, condition))),
                    "rdiffbr's gain over it": judged(
                        gains.get((Method(method.backbone, "rdiffbr"), method, condition))
                    ),
                }
                for method in runs.methods
            ]
            yield Section(f"Table 3 at {title}", pd.DataFrame(rows))


class SensitivityOptions(Options):
    weights: Some[NonNegativeFloat] = (0.5, 1, 2, 4)
    """The values of λ."""
    deltas: Some[Share] = (0.1, 0.3, 0.5, 0.8)
    """The values of δ."""


class Sensitivity(RDiffBRStudy):
    """RDiffBR's Figures 7 and 8: the loss weight λ and the residual weight δ, one at a time."""

    name = "rdiffbr-sensitivity"
    against = ("shrink",)
    options: SensitivityOptions

    def sections(self, lab: Lab) -> Iterator[Section]:
        sweeps = {("λ", "weight"): sorted(self.options.weights), ("δ", "delta"): sorted(self.options.deltas)}
        for backbone in lab.enhanced:
            plain, usual = Method(backbone), lab.options(Method(backbone, "rdiffbr")).model_dump()
            lines = {
                (symbol, enhancer): {value: Method(backbone, enhancer, {option: value}) for value in values}
                for (symbol, option), values in sweeps.items()
                for enhancer in ("rdiffbr", "shrink")[: 2 if option == "delta" else 1]
            }
            swept = [method for line in lines.values() for method in line.values()]
            (runs,) = lab.run([plain, *swept])
            gains = runs.gains((method, plain) for method in swept)
            rows = [
                {
                    "Gain in R@20 over plain": f"{enhancer}, {symbol} = {value:g}",
                    **{title: judged(gains.get((method, plain, c))) for c, title in LEVELS.items()},
                }
                for (symbol, enhancer), line in lines.items()
                for value, method in line.items()
            ]
            panels = []
            for symbol, _ in sweeps:
                shown = {backbone: dict.fromkeys(lines[symbol, "rdiffbr"], plain)}
                shown |= {enhancer: line for (its, enhancer), line in lines.items() if its == symbol}
                for condition, title in LEVELS.items():
                    series = [
                        curve(runs, name, [(x, method, condition) for x, method in line.items()])
                        for name, line in shown.items()
                    ]
                    panels.append(Panel(f"{symbol} at {title}", symbol, "Recall@20", series))
            yield Section(
                backbone,
                f"While one varies, the other stays at λ = {usual['weight']:g} or δ = {usual['delta']:g}. "
                "These are test scores: to choose a value, use bundlebench tune, which sees only validation "
                "data.",
                Chart(panels),
                pd.DataFrame(rows),
            )


def _epoch_seconds(runs: Runs, method: Method) -> list[float]:
    return [seconds for record in runs.records[method] if (seconds := record.costs.epoch_seconds)]


def _set_ups(runs: Runs, method: Method) -> set[str]:
    used = (record.environment for record in runs.records[method])
    return {
        f"{e.processor} ({e.device}, threads: {e.threads}, torch {e.packages.get('torch')})" for e in used
    }


class Overhead(RDiffBRStudy):
    """RDiffBR's Table 4: the time of a training epoch, with and without the enhancer."""

    name = "rdiffbr-overhead"
    backbones = TABLE_3

    def sections(self, lab: Lab) -> Iterator[Section]:
        (runs,) = lab.run(Method(backbone, name) for backbone in lab.enhanced for name in (None, "rdiffbr"))
        rows = []
        for method in runs.methods:
            own, plain = _epoch_seconds(runs, method), _epoch_seconds(runs, method.plain)
            alike = len(_set_ups(runs, method) | _set_ups(runs, method.plain)) == 1
            extra = f"{fmean(own) / fmean(plain) - 1:+z.1%}" if alike else "other set-up"
            rows.append(
                {
                    "Method": str(method),
                    "Seconds an epoch": str(estimate(own)),
                    "Extra cost": extra if method.enhancer else ABSENT,
                    "Timed on": "; ".join(sorted(_set_ups(runs, method))),
                }
            )
        yield Section(
            "Table 4",
            "Each run's median epoch, with sampling and without validation, as it was timed when it was "
            "trained. Whatever else the machine did then is in these times, and times from different "
            "set-ups are not compared.",
            pd.DataFrame(rows),
        )
