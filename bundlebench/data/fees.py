"""Finds order lines that may be no product. A model would suggest postage as it suggests a best seller."""

import re
from collections.abc import Mapping

import numpy as np

from bundlebench.data.numbering import Numbered
from bundlebench.interfaces import column_counts

WORDS = (
    r"postage|shipping|freight|carriage|delivery|handling|fees?|shipfee|surcharge|charges?|tip|gratuity|"
    r"tax|vat|discount|deposit|adjustment|manual|commission|insurance|none|null|versand(?:kosten)?|porto|"
    r"livraison|expedition|env[ií]o|доставка|运费|送料"
)
MOST_WORDS = 3
"""A longer name, such as that of a felt tip pen set, is a product's."""
NEARLY_ALL, MANY, LEAST_ORDERS = 0.8, 0.25, 4


def _named_like_a_fee(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", name.casefold())
    return len(words) <= MOST_WORDS and any(re.fullmatch(WORDS, word) for word in words)


def possible_fees(data: Numbered) -> dict[str, float]:
    """The suspects, each with its share of the bundles, the commonest first.

    They are named like a fee, or are in nearly all orders, or are in many and yet are never bought alone.
    """
    ids, counts = data.ids["item"], column_counts(data.whole.bundle_item)
    shares, suspect = counts / data.whole.bundles, np.zeros(len(ids), bool)
    if (lone := data.lone_orders) is not None:
        never_alone = (len(lone) >= 10 * LEAST_ORDERS) & ~np.isin(np.arange(len(ids)), lone["item"])
        suspect = (counts >= LEAST_ORDERS) & (shares >= np.where(never_alone, MANY, NEARLY_ALL))
    sold = np.flatnonzero(counts + column_counts(data.whole.user_item))
    titles = data.titles or ids
    return {
        str(ids[item]): round(float(shares[item]), 4)
        for item in sold[np.argsort(-counts[sold], kind="stable")]
        if suspect[item] or _named_like_a_fee(titles[item] or ids[item])
    }


def fees_in_words(shares: Mapping[str, float]) -> str:
    named = ", ".join(f"{item!r} ({share:.1%} of bundles)" for item, share in list(shares.items())[:8])
    return f"These may be fees and not products: {named}. List those that are in a file for --exclude."
