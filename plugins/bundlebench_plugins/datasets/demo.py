"""A synthetic shop, small enough to train every plugin on in a moment."""

from pathlib import Path

import numpy as np
import pandas as pd

from bundlebench.interfaces import Array, Dataset, Tables

USERS, BUNDLES, ITEMS, WIDTH = 300, 500, 400, 16
THEMES = {
    "Baking": "whisk tin apron flour",
    "Birding": "binoculars feeder seed guide",
    "Camping": "tent stove lantern mat",
    "Coffee": "grinder beans kettle mug",
    "Cycling": "helmet pump light gloves",
    "Fishing": "rod reel lure net",
    "Gardening": "trowel seed gloves hose",
    "Knitting": "needles yarn pattern bag",
    "Music": "strings tuner stand case",
    "Painting": "brush canvas easel apron",
    "Photography": "lens tripod bag light",
    "Running": "shoes socks watch bottle",
    "Swimming": "goggles cap towel fins",
    "Tea": "pot leaves kettle tin",
    "Woodwork": "chisel saw clamp glue",
    "Yoga": "mat block strap towel",
}
STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Rugged", "Travel")
OFF_THEME = 0.01
"""The weight of a choice outside one's themes."""


def _draw(random: np.random.RandomState, weights: Array, sizes: Array, columns: list[str]) -> pd.DataFrame:
    """For each row of weights, so many different columns."""
    chosen = [
        (row, column)
        for row, (weight, size) in enumerate(zip(weights, sizes, strict=True))
        for column in random.choice(len(weight), size, replace=False, p=weight / weight.sum())
    ]
    return pd.DataFrame(chosen, columns=columns)


class Demo(Dataset):
    """A small synthetic shop with themes and long-tailed popularity. It needs no network."""

    name = "demo"
    synthetic = default = True
    source = "generated from a fixed seed"
    licence = "MIT"

    def load(self, data_dir: Path) -> Tables:
        random, names = np.random.RandomState(0), list(THEMES)
        item_theme = random.permutation(ITEMS) % len(names)
        bundle_theme = random.permutation(BUNDLES) % len(names)
        item_appeal, bundle_appeal = random.lognormal(size=ITEMS), random.lognormal(size=BUNDLES)
        affinity = np.where(np.eye(len(names), dtype=bool), 1, OFF_THEME)
        taste = affinity[random.randint(len(names), size=(USERS, 2))].mean(axis=1)

        def features(noise: float) -> Array:
            centres = random.normal(size=(len(names), WIDTH))
            return np.asarray(centres[item_theme] + noise * random.normal(size=(ITEMS, WIDTH)), np.float32)

        categories = [names[theme] for theme in item_theme]
        titles = [
            f"{random.choice(STYLES)} {c.lower()} {random.choice(THEMES[c].split())}" for c in categories
        ]
        # Sellers bundle slow items too, so appeal counts for less here than in what users pick.
        fit = affinity[bundle_theme][:, item_theme] * np.sqrt(item_appeal)
        bundle_wish, item_wish = taste[:, bundle_theme] * bundle_appeal, taste[:, item_theme] * item_appeal
        return Tables(
            bundle_item=_draw(random, fit, random.randint(4, 11, BUNDLES), ["bundle", "item"]),
            user_bundle=_draw(random, bundle_wish, random.randint(6, 17, USERS), ["user", "bundle"]),
            user_item=_draw(random, item_wish, random.randint(6, 19, USERS), ["user", "item"]),
            items=pd.DataFrame({"item": range(ITEMS), "title": titles, "category": categories}),
            features={"text": features(noise=0.7), "media": features(noise=1.0)},
        )
