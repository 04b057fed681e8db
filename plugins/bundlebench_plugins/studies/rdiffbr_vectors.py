"""The two studies that look at the item-level bundle vectors themselves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.metrics.pairwise import cosine_similarity

from bundlebench import UsageError
from bundlebench.interfaces import Array, Options, View, binary_matrix, row_counts
from bundlebench.studies import Chart, Fitted, Lab, Method, Panel, Point, Section, Series
from bundlebench_plugins.scenarios.changing_bundles import with_folds
from bundlebench_plugins.studies.common import RDiffBRStudy, item_name, rho, without_residual

TAP = "item_level_bundles"
LEVELS = (-3, 3)
SAMPLE = 300
NEAREST = 5


def filled_bundles(view: View) -> Array:
    """The bundles that keep an item at every level shown, in a seeded order."""
    filled = row_counts(with_folds(view, range(5 + min(LEVELS))).bundle_item) > 0
    return np.random.RandomState(0).permutation(np.flatnonzero(filled))


class VectorStudy(RDiffBRStudy):
    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return (
            None if len(filled_bundles(view)) > 2 else f"too few bundles keep an item at {rho(min(LEVELS))}"
        )

    def models(self, lab: Lab, backbone: str) -> Iterator[tuple[Method, Fitted]]:
        for method in (Method(backbone), Method(backbone, "rdiffbr"), without_residual(backbone)):
            yield method, next(lab.fitted(method))


def bundle_vectors(model: Fitted, level: int) -> Array:
    return model.tapped(TAP, model.conditions[f"rho={level}"].view)


def rms(rows: Array) -> float:
    return float(np.sqrt(np.square(rows, dtype=float).sum(1).mean()))


class Embeddings(VectorStudy):
    """RDiffBR's Figures 5 and 6: how item-level bundle vectors move when the bundles' items change."""

    name = "rdiffbr-embeddings"

    def sections(self, lab: Lab) -> Iterator[Section]:
        bundles = filled_bundles(lab.view)
        for backbone in lab.enhanced:
            rows, panels = [], []
            for method, model in self.models(lab, backbone):
                vectors = {level: bundle_vectors(model, level)[bundles] for level in sorted([0, *LEVELS])}
                spread = {level: rms(its - its.mean(0)) for level, its in vectors.items()}
                shift = {level: rms(vectors[level] - vectors[0]) / (spread[0] or np.nan) for level in LEVELS}
                rows.append(
                    {"Method": str(method)}
                    | {f"Spread, {rho(level)}": value for level, value in spread.items()}
                    | {f"Shift, {rho(level)}": value for level, value in shift.items()}
                )
                centre = vectors[0].mean(0)
                axes = np.linalg.svd(vectors[0] - centre, full_matrices=False).Vh[:2]
                clouds = {
                    level: Series(rho(level), style, [Point(*xy) for xy in flat.tolist()])
                    for style, level in zip((6, 1, 5), [0, *LEVELS], strict=True)
                    for flat in [(vectors[level][:SAMPLE] - centre) @ axes.T]
                }
                panels += [
                    Panel(str(method), "Component 1", "Component 2", [clouds[0], clouds[level]], scatter=True)
                    for level in LEVELS
                ]
            yield Section(
                backbone,
                f"Over the {len(bundles):,} bundles that keep an item at {rho(min(LEVELS))}. Spread is the "
                "vectors' root mean square distance from their centre. Shift is each bundle's distance from "
                "its own vector at ρ = 0, in units of the spread there: merely scaling all vectors lowers "
                "the spread, but not the shift.",
                pd.DataFrame(rows),
                f"{len(bundles[:SAMPLE])} random ones, on the first two principal components of each model's "
                "vectors at ρ = 0:",
                Chart(panels),
            )


def item_vectors(model: Fitted) -> Array:
    """Each item as a bundle that holds it alone, before any enhancer. So any backbone with the tap serves."""
    view, parts = model.headline.view, []
    bundles = np.arange(view.bundles)
    for first in range(0, view.items, view.bundles):
        alone = binary_matrix(bundles, (first + bundles) % view.items, view.bundle_item.shape)
        parts.append(model.tapped(TAP, replace(view, bundle_item=alone), enhanced=False))
    return np.concatenate(parts)[: view.items]


class CaseOptions(Options):
    bundle: str | None = None
    """The id of the bundle to show. Without one, it is drawn at random."""

    model_config = {"coerce_numbers_to_str": True}


class RDiffBRCase(VectorStudy):
    """RDiffBR's Figures 9 and 10: the items that are nearest to a bundle's item-level vector."""

    name = "rdiffbr-case"
    options: CaseOptions

    def shown(self, lab: Lab) -> int:
        if self.options.bundle is None:
            return int(filled_bundles(lab.view)[0])
        if self.options.bundle not in lab.data.bundles:
            raise UsageError(f"{lab.data.name} has no bundle '{self.options.bundle}'.")
        return list(lab.data.bundles).index(self.options.bundle)

    def sections(self, lab: Lab) -> Iterator[Section]:
        sample, shown = filled_bundles(lab.view)[:SAMPLE], self.shown(lab)
        bundles = np.append(sample, shown)
        # 0 is an outsider, 1 a member that training never showed, and 2 one that it did.
        membership = (lab.view.bundle_item + with_folds(lab.view, range(5)).bundle_item)[bundles]
        for backbone in lab.enhanced:
            lists: dict[int, dict[str, list[str]]] = {level: {} for level in LEVELS}
            shares = []
            for method, model in self.models(lab, backbone):
                items, share = item_vectors(model), {"Method": str(method)}
                for level in LEVELS:
                    cosines = cosine_similarity(bundle_vectors(model, level)[bundles], items)
                    nearest = np.argsort(-cosines, kind="stable")[:, :NEAREST]
                    kinds = membership[np.arange(len(bundles))[:, None], nearest].toarray().astype(int)
                    lists[level][str(method)] = [
                        f"{item_name(lab.data, item)} ({cosines[-1, item]:.2f}){('', ' ○', ' ●')[kind]}"
                        for item, kind in zip(nearest[-1], kinds[-1], strict=True)
                    ]
                    share[f"●, {rho(level)}"] = f"{(kinds[:-1] == 2).mean():.1%}"
                    share[f"○, {rho(level)}"] = f"{(kinds[:-1] == 1).mean():.1%}"
                shares.append(share)
            trained, whole = ((membership[[-1]].data >= kind).sum() for kind in (2, 1))
            how = "as asked" if self.options.bundle else "drawn at random"
            yield Section(
                f"{backbone}: bundle {lab.data.bundles[shown]}",
                f"This bundle, {how}, has {whole} items, of which training saw {trained}. ● marks one of "
                "those, and ○ one of the rest. In brackets is the cosine with the bundle's vector. An "
                "item's vector is that of a bundle which holds it alone.",
                *(part for level in LEVELS for part in (f"At {rho(level)}:", pd.DataFrame(lists[level]))),
                f"One bundle proves little. Over {len(sample)} random ones, the marks' shares of the "
                f"{NEAREST} nearest items are below. At ρ = −3 no ○ item is in the bundle, so finding one is "
                "generalisation; at ρ = 3 some have been added to it.",
                pd.DataFrame(shares),
            )
