from pathlib import Path

import numpy as np
import pandas as pd

from bundlebench.interfaces import Dataset, Tables

CLUBS, USERS, BUNDLES, ITEMS = 6, 180, 120, 240


class Clubs(Dataset):
    """Synthetic users, bundles and items, which mostly keep to their own club."""

    name = "clubs"
    tasks = ("recommendation",)
    synthetic = True
    presets_of = "demo"  # brief training suits data this small

    def load(self, data_dir: Path) -> Tables:
        # A real dataset reads files under `data_dir / self.name`, and its `at_hand` says if they are there.
        random = np.random.RandomState(0)

        def links(left: str, count: int, right: str, choices: int, each: int) -> pd.DataFrame:
            owners = np.repeat(np.arange(count), each)
            in_club = random.randint(choices // CLUBS, size=len(owners)) * CLUBS + owners % CLUBS
            anywhere = random.randint(choices, size=len(owners))
            picks = np.where(random.rand(len(owners)) < 0.8, in_club, anywhere)
            return pd.DataFrame({left: owners, right: picks}).drop_duplicates()

        return Tables(
            bundle_item=links("bundle", BUNDLES, "item", ITEMS, each=6),
            user_bundle=links("user", USERS, "bundle", BUNDLES, each=10),
            user_item=links("user", USERS, "item", ITEMS, each=10),
        )
