"""Shops' baskets, at the scale of DieT's data. Small baskets are the bundles, and the others the feedback."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bundlebench.data import PublicDataset
from bundlebench.interfaces import Tables
from bundlebench_plugins.datasets.pinned import CHECKSUMS, github


def _sizes(lines: pd.DataFrame) -> pd.Series:
    return lines.groupby("bundle")["item"].transform("nunique")


def _tables(bundled: pd.DataFrame, feedback: pd.DataFrame, items: pd.DataFrame) -> Tables:
    sold = items["item"].isin(bundled["item"]) | items["item"].isin(feedback["item"])
    return Tables(
        bundle_item=bundled[["bundle", "item"]].drop_duplicates(),
        user_item=feedback[["user", "item"]].drop_duplicates(),
        items=items[sold],
    )


class OnlineRetail(PublicDataset):
    """A year of a UK gift shop's invoices, with titles."""

    name, tasks = "online-retail", ("construction",)
    source = github("akka000/ecommerce-etl", "f5114410566d6ab8fbfa71794cee61dddd6a0f3e", "data/raw")
    files = CHECKSUMS[name]
    paper = "Daqing Chen. Online Retail II. UCI Machine Learning Repository."
    licence = "CC BY 4.0, by a second-hand account. The file is a third party's conversion."

    def read(self, paths: Mapping[str, Path]) -> Tables:
        roles = {"Invoice": "bundle", "StockCode": "item", "Description": "title", "Customer ID": "user"}
        lines = pd.read_parquet(paths["online_retail_II.parquet"]).rename(columns=roles)
        lines["item"], lines["title"] = lines["item"].str.strip().str.upper(), lines["title"].str.strip()
        cancelled, product = lines["bundle"].str.startswith("C"), lines["item"].str.match(r"\d{5}")
        lines = lines[~cancelled & product & (lines["Quantity"] > 0)]
        titles = lines.groupby(["item", "title"]).size().sort_values(ascending=False, kind="stable")
        small = _sizes(lines).between(2, 30)
        items = titles.index.to_frame(index=False).drop_duplicates("item")
        return _tables(lines[small], lines[~small & lines["user"].notna()], items)


class Instacart(PublicDataset):
    """Grocery baskets, with titles and aisles."""

    name, tasks = "instacart", ("construction",)
    source = github("frandiego/instacart-kaggle", "f4d7da8110f25c33a662a6e05a698b1eacdc2b88", "data")
    files = CHECKSUMS[name]
    paper = "The Instacart Online Grocery Shopping Dataset 2017."
    licence = "non-commercial use only, by a second-hand account. The files are a third party's conversion."

    def read(self, paths: Mapping[str, Path]) -> Tables:
        roles = {"order_id": "bundle", "product_id": "item", "product_name": "title", "aisle": "category"}
        lines, products, aisles = (
            pd.read_parquet(paths[f"{table}.parquet"]).rename(columns=roles)
            for table in ("order_products__train", "products", "aisles")
        )
        bundled = (lines["bundle"] % 2 == 0) & _sizes(lines).between(2, 10)
        # Each order is another customer's.
        feedback = lines[~bundled].rename(columns={"bundle": "user"})
        return _tables(lines[bundled], feedback, products.merge(aisles)[["item", "title", "category"]])
