"""Keeps the order lines that are purchases of products."""

import numpy as np
import pandas as pd

from bundlebench.data.read.schemas import SHOPIFY_ORDERS
from bundlebench.data.read.tables import Table, counted, examples

NOT_BOUGHT = r"(?i)(?:wc-)?(?:cancell?ed|refunded|returned|return|refund|void|voided|failed|expired)\.?"
NO = r"(?i)|0|no?|false|null|none|nan|n/?a|-"


def _spread(table: Table, role: str) -> None:
    """Some exports fill a column on one line of each order. Give its cell to the others."""
    cells = table.frame[role]
    if (empty := cells == "").any():
        first = cells.mask(empty).groupby(table.frame["order"], observed=True).transform("first")
        table.frame[role] = cells.mask(empty & first.notna(), first)


def _name_lines_without_sku(table: Table) -> None:
    """Shopify leaves the SKU empty for tips and custom charges, and for products that were given none."""
    frame = table.frame
    if "title" in frame:
        unnamed = frame["item"] == ""
        ships = table.matches("ships", "(?i)true") if "ships" in frame else False
        products = unnamed & (ships | (unnamed.mean() > 0.5)) & (frame["title"] != "")
        if (products := products & ~table.matches("title", "Tip")).any():
            frame["item"] = (
                frame["item"].astype("str").mask(products, frame["title"].astype("str")).astype("category")
            )
            table.report.append(f"Took the name for the id on {counted(products.sum(), 'row')} with no SKU.")
    table.skip(table.matches("item", "|Tip"), "with no product", "title" if "title" in frame else None)


def _quantities(table: Table) -> pd.Series:
    """Only the sign of their sum matters. One that is no number counts as 1."""
    cells = table.frame["quantity"].cat
    texts = cells.categories.str.normalize("NFKC").to_series(cells.categories)
    digits = texts.str.extract(r"^[-−–+(x ]*([0-9]*[.,]?[0-9]+)", expand=False).str.replace(",", ".")
    sizes = pd.to_numeric(digits) * np.where(texts.str.contains(r"^[-−–(]|-$"), -1, 1)
    if len(odd := table.ids("quantity").intersection(sizes.index[sizes.isna()])):
        table.report.append(f"Quantities that are no number count as purchases{examples(odd)}.")
    return pd.Series(sizes.fillna(1).to_numpy()[cells.codes], table.frame.index)


def keep_purchases(table: Table) -> None:
    for role in ("user", "timestamp", "split", "cancelled"):
        if role in table.frame:
            _spread(table, role)
    # A status that only some orders have is about single lines, as `returned` may be.
    if "status" in table.frame and (table.frame["status"] != "").groupby(table.frame["order"]).any().all():
        _spread(table, "status")
    if table.columns.schema is SHOPIFY_ORDERS:
        _name_lines_without_sku(table)
    if "cancelled" in table.frame:
        table.skip(~table.matches("cancelled", NO), "of cancelled orders")
    if "status" in table.frame:
        table.skip(table.matches("status", NOT_BOUGHT), "whose status is no purchase", "status")
        if len(kept := table.ids("status")):
            table.report.append(f"Counted these statuses as purchases{examples(kept, 8)}.")
    if "quantity" in table.frame and ((quantities := _quantities(table)) <= 0).any():
        net = quantities.groupby([table.frame["order"], table.frame["item"]]).transform("sum")
        table.skip(quantities <= 0, "of returns, with a quantity of 0 or less")
        table.skip(net[table.frame.index] <= 0, "that a later line of the same order takes back")
