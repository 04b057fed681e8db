"""What order lines become: the bundles themselves or, beside given bundles, feedback."""

import numpy as np
import pandas as pd

from bundlebench.data.read.tables import counted, examples, factors

LEAST_OUTSIZED, OUTSIZED_BY = 100, 20
GUEST = "order "
"""With an order's id, the user that stands in for its unnamed customer."""


def _sizes(orders: pd.DataFrame) -> pd.Series:
    """For each line, the distinct items of its order."""
    return orders.groupby("order")["item"].transform("nunique")


def without_outsized(orders: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """A stock transfer pairs every item with every other, and drowns the baskets. Gives the report too."""
    sizes = _sizes(orders)
    usual = np.quantile(sizes[~orders["order"].duplicated()], 0.9, method="lower") if len(orders) else 0
    limit = max(LEAST_OUTSIZED, OUTSIZED_BY * usual)
    if not len(names := orders["order"][sizes > limit].astype("str").unique()):
        return orders, []
    what = f"{counted(len(names), 'order')} of over {limit:,} items, far more than a basket here holds"
    return orders[sizes <= limit], [f"Skipped {what}{examples(names)}."]


def with_customers(orders: pd.DataFrame) -> pd.DataFrame:
    """Each order has the user that any of its lines names, or else one of its own."""
    order, order_ids = factors(orders["order"])
    user, user_ids = factors(orders["user"]) if "user" in orders else (np.full(len(order), -1), order_ids[:0])
    named = (user >= 0) & ~np.isin(user, np.flatnonzero(user_ids == ""))
    customer = len(user_ids) + np.arange(len(order_ids))
    customer[order[named]] = user[named]
    codes, names = pd.factorize(user_ids.append(GUEST + order_ids))
    users = pd.Categorical.from_codes(codes[customer][order], names)
    return orders.assign(user=users, guest=customer[order] >= len(user_ids))


def as_bundles(orders: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """An order of several items is a bundle, which its customer owns. The others are only feedback."""
    several = _sizes(orders) > 1
    lines = orders[several].rename(columns={"order": "bundle"})
    return {
        "bundle_item": lines.filter(["bundle", "item", "split"]),
        "user_bundle": lines.filter(["user", "bundle", "timestamp"]).drop_duplicates("bundle"),
        "lone_orders": orders[~several].filter(["user", "item", "timestamp", "split"]),
    }
