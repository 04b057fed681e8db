"""BundleRec: bundles that crowd workers marked in Amazon shopping sessions."""

import html
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bundlebench.data import PublicDataset
from bundlebench.interfaces import Tables
from bundlebench_plugins.datasets.pinned import CHECKSUMS, github

REPOSITORY = "BundleRec/bundle_recommendation"
SOURCE = github(REPOSITORY, "087da2e2b4d8738ef23f3f6f2005505e8685edde", "dataset")
PRETRAIN = "user_item_pretrain.csv"


def _category(paths: str) -> str:
    """`[[A,B],[A,C]]` becomes `A > B; A > C`. A comma inside a name is followed by a space."""
    return re.sub(r",(?! )", " > ", paths.strip("[]").replace("],[", "; "))


class BundleRec(PublicDataset):
    tasks = ("construction",)
    paper = (
        "Sun, Yang, Feng, Fang, Qu, Ong. Revisiting Bundle Recommendation: Datasets, Tasks, Challenges and "
        "Opportunities for Intent-Aware Product Bundling. SIGIR 2022."
    )

    def read(self, paths: Mapping[str, Path]) -> Tables:
        def table(file: str, *columns: str) -> pd.DataFrame:
            return pd.read_csv(paths[file], header=0, names=columns, usecols=[0, 1], keep_default_na=False)

        bundle_item = table("bundle_item.csv", "bundle", "item")
        items = bundle_item[["item"]].drop_duplicates()
        items = items.merge(table("item_titles.csv", "item", "title"), how="left")
        items = items.merge(table("item_categories.csv", "item", "category"), how="left")
        items["title"] = items["title"].map(html.unescape)
        items["category"] = items["category"].map(html.unescape).map(_category)
        # user_item.csv only restates the bundles, so independent feedback replaces it where there is any.
        feedback = table(PRETRAIN if PRETRAIN in paths and self.sealed else "user_item.csv", "user", "item")
        owners = table("user_bundle.csv", "user", "bundle")
        return Tables(bundle_item, owners, feedback[feedback["item"].isin(items["item"])], items)


class Food(BundleRec):
    """Grocery bundles from Amazon sessions, with titles and independent feedback."""

    name = "bundlerec-food"
    source = f"{SOURCE}/food"
    files = CHECKSUMS[name]
    elsewhere = {
        PRETRAIN: github(REPOSITORY, "14b3507014ae3c407b889ab78283cf83e7ba4f3a", f"dataset/food/{PRETRAIN}")
    }


class Clothing(BundleRec):
    """Clothing bundles from Amazon sessions, with titles."""

    name = "bundlerec-clothing"
    source = f"{SOURCE}/clothing"
    files = CHECKSUMS[name]


class Electronic(BundleRec):
    """Electronics bundles from Amazon sessions, with titles."""

    name = "bundlerec-electronic"
    source = f"{SOURCE}/electronic"
    files = CHECKSUMS[name]
