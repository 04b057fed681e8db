"""The recommendation benchmarks that are published in the pair layout."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bundlebench.data import PublicDataset, read_pair_layout
from bundlebench.interfaces import Tables
from bundlebench_plugins.datasets.pinned import CHECKSUMS, github

MULTICBR = github("HappyPointer/MultiCBR", "744cec8e22f193631d8bdd84050f00edf6f11184", "datasets")
MEALREC = github("WUT-IDEA/MealRecPlus", "8bd7d7d7effb505be4a7d2074b28abad802fe0f7", "MealRec+/MealRec+")


class PairDataset(PublicDataset):
    def read(self, paths: Mapping[str, Path]) -> Tables:
        return read_pair_layout(paths)


class Youshu(PairDataset):
    """Book lists."""

    name = "youshu"
    source = f"{MULTICBR}/Youshu"
    files = CHECKSUMS[name]
    paper = (
        "Chen, Liu, He, Gao, Zheng. Matching User with Item Set: Collaborative Bundle Recommendation "
        "with Deep Attention Network. IJCAI 2019."
    )


class YoushuCold(Youshu):
    """Youshu as CoHeat divides it: no validation or test bundle has a user in training."""

    name, presets_of = "youshu-cold", "youshu"
    tasks = ("recommendation",)
    source = github("snudatalab/CoHeat", "f1879d502302228c5ad4f3b09a9024e8f549f7ce", "data/cold/Youshu")
    files = CHECKSUMS[name]
    paper = f"{Youshu.paper} Divided by Jeon, Lee, Yun, Kang for CoHeat. WWW 2024."


class NetEase(PairDataset):
    """Music playlists."""

    name = "netease"
    source = f"{MULTICBR}/NetEase"
    files = CHECKSUMS[name]
    paper = (
        "Cao et al. Embedding Factorization Models for Jointly Recommending Items and User Generated Lists. "
        "SIGIR 2017."
    )


class IFashion(PairDataset):
    """Fashion outfits."""

    name = "ifashion"
    source = f"{MULTICBR}/iFashion"
    files = CHECKSUMS[name]
    paper = "Chen et al. POG. KDD 2019. Prepared by Ma et al. CrossCBR. KDD 2022."


class Steam(PairDataset):
    """Video game bundles."""

    name = "steam"
    source = github("tzoof/BRUCE", "2d704b7e3dc03adf24c7dc2b9ff728bee55239fe", "Data/Steam")
    files = CHECKSUMS[name]
    paper = (
        "Pathak, Gupta, McAuley. Generating and Personalizing Bundle Recommendations on Steam. SIGIR 2017."
    )


class MealRec(PairDataset):
    paper = (
        "Li, Li, Tao, Huang. MealRec+: A Meal Recommendation Dataset with Meal-Course Affiliation for "
        "Personalization and Healthiness. SIGIR 2024."
    )

    def read(self, paths: Mapping[str, Path]) -> Tables:
        items = pd.read_csv(paths["course_category.txt"], sep="\t", names=["item", "category"])
        items["category"] = items["category"].map({0: "appetizer", 1: "main", 2: "dessert"})
        return replace(read_pair_layout(paths), items=items.drop_duplicates())


class MealRecH(MealRec):
    """Three-course meals, the denser set of MealRec+."""

    name = "mealrec-h"
    source = f"{MEALREC}H"
    files = CHECKSUMS[name]


class MealRecHCold(MealRecH):
    """MealRec+H with its meals divided 70/10/20, so that no validation or test meal has a training user."""

    name, files_of, presets_of = "mealrec-h-cold", "mealrec-h", "mealrec-h"
    tasks = ("recommendation",)

    def read(self, paths: Mapping[str, Path]) -> Tables:
        tables = super().read(paths)
        assert tables.user_bundle is not None
        meals = tables.user_bundle["bundle"]
        tenths = np.random.RandomState(0).permutation(meals.max() + 1)[meals] * 10 // (meals.max() + 1)
        sides = np.select([tenths < 7, tenths < 8], ["train", "valid"], "test")
        return replace(tables, user_bundle=tables.user_bundle.assign(split=sides))


class MealRecL(MealRec):
    """Three-course meals, the sparser set of MealRec+."""

    name = "mealrec-l"
    source = f"{MEALREC}L"
    files = CHECKSUMS[name]
