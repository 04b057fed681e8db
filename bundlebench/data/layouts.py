"""The two layouts in which the field publishes data. Their ids are already 0, 1, 2, …"""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bundlebench.interfaces import Tables

PAIR_SPLITS = {"train": "train", "tune": "valid", "test": "test"}


def _pairs(path: Path, left: str, right: str) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", names=[left, right])


def read_pair_layout(paths: Mapping[str, Path]) -> Tables:
    """`bundle_item.txt`, `user_item.txt`, `user_bundle_{train,tune,test}.txt` and `*_data_size.txt`."""
    bundle_item = _pairs(paths["bundle_item.txt"], "bundle", "item")
    user_item = _pairs(paths["user_item.txt"], "user", "item")
    user_bundle = pd.concat(
        _pairs(paths[f"user_bundle_{part}.txt"], "user", "bundle").assign(split=split)
        for part, split in PAIR_SPLITS.items()
    )
    counts = {
        role: 1 + max(frame[role].max() for frame in (bundle_item, user_item, user_bundle) if role in frame)
        for role in ("user", "bundle", "item")
    }
    for name, path in paths.items():
        if name.endswith("_data_size.txt"):
            counts = dict(zip(counts, map(int, path.read_text().split()), strict=True))
    return Tables(bundle_item, user_bundle, user_item, counts=counts)
