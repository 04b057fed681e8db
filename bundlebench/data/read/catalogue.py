"""One row for each item, from the item table and from what the order lines say."""

import pandas as pd

from bundlebench.data.read.schemas import OPTIONS, SHOPIFY_PRODUCTS
from bundlebench.data.read.tables import Table, counted

WITHDRAWN = r"(?i)draft|archived|discontinued|inactive|disabled|deleted"
CONTENT = ("title", "category")


def _variants(table: Table) -> None:
    """Shopify describes a product on its first row. The next ones are its other variants, or only images."""
    frame = table.frame.astype("str")
    if "handle" in frame:
        shared = [role for role in ("title", "description", "category", "status") if role in frame]
        frame[shared] = frame[shared].replace("", None).groupby(frame["handle"]).transform("first").fillna("")
    if "title" in frame and "option1" in frame:
        # Order lines call a variant with no SKU by this name.
        values = frame[[option for option in OPTIONS if option in frame]].itertuples(index=False)
        variant = pd.Series([" / ".join(filter(None, row)) for row in values], frame.index, "str")
        names = (frame["title"] + " - " + variant).str.removesuffix(" - Default Title")
        frame["item"] = frame["item"].mask((frame["item"] == "") & (variant != ""), names)
    table.frame = frame.astype("category")
    table.skip(table.frame["item"] == "", "with no variant, such as those of images")


def one_row_each(table: Table, has_features: bool) -> None:
    """Leave one row for each item, and turn any `status` into `withdrawn`."""
    shopify = table.columns.schema is SHOPIFY_PRODUCTS and not has_features
    if shopify:
        _variants(table)
    withdrawn = table.matches("status", WITHDRAWN) if "status" in table.frame else False
    frame = table.frame = table.frame.assign(withdrawn=withdrawn)
    if shopify:
        # A product's copy keeps its SKUs. The one on sale describes them.
        repeats = frame.sort_values("withdrawn", kind="stable").duplicated("item").sort_index()
    else:
        repeats = frame.duplicated() & (not has_features)
    table.skip(repeats, "with an item that is listed already", "item")
    table.refuse(table.frame.duplicated("item"), "item", "the item {} is already listed on an earlier line")
    if count := table.frame["withdrawn"].sum():
        table.report.append(f"Not on sale, and so never suggested: {counted(count, 'item')}.")


def with_order_content(items: pd.DataFrame | None, orders: Table) -> pd.DataFrame | None:
    """An item that lacks a title or a category takes the commonest on its order lines. New items go last."""
    for role in (role for role in CONTENT if role in orders.frame):
        lines = orders.frame[orders.frame[role] != ""]
        listed = pd.DataFrame({"item": []}, dtype="str") if items is None else items.astype({"item": "str"})
        if role in listed:
            lines = lines[~lines["item"].isin(listed["item"][listed[role] != ""])]
        counts = lines.groupby(["item", role], observed=True).size().rename("lines").reset_index()
        counts = counts.astype({"item": "str", role: "str"})
        counts = counts.sort_values(["lines", role], ascending=[False, True])
        if varied := counts["item"][counts.duplicated("item")].nunique():
            orders.report.append(f"The {role} varies for {counted(varied, 'item')}; the commonest is taken.")
        commonest = counts.drop_duplicates("item").set_index("item")[role]
        new = commonest.index.difference(listed["item"]).to_frame(name="item")
        items = pd.concat([listed, new], ignore_index=True)
        own = items[role].astype("str") if role in items else ""
        items[role] = items["item"].map(commonest).astype("str").fillna(own)
    return items
