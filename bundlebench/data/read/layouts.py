"""The two layouts in which the field publishes data. Their ids are already 0, 1, 2, …"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bundlebench.data.read.delimited import read_text
from bundlebench.data.read.features import read_features
from bundlebench.data.read.schemas import ROLES
from bundlebench.errors import DataError
from bundlebench.interfaces import Array, Tables

MOST_DECLARED = 20_000_000
PAIR_SPLITS = {"train": "train", "tune": "valid", "test": "test"}
CLHE_PARTS = {
    "bi_train.txt": ("train", False),
    "bi_valid_input.txt": ("valid", False),
    "bi_valid_gt.txt": ("valid", True),
    "bi_test_input.txt": ("test", False),
    "bi_test_gt.txt": ("test", True),
}
CLHE_FEATURES = {"text": "description", "media": "content", "feedback": "item_cf"}


def _pairs(path: Path, left: str, right: str, counts: Mapping[str, int], lists: bool = False) -> pd.DataFrame:
    """Lines of `left right` or, with `lists`, of `left, right, right, …`."""

    def refuse(lines: Array, cause: str) -> None:
        if len(lines):
            raise DataError(f"{path}, line {lines[0] + 1}: {cause}.")

    text = read_text(path)
    if not text or text.isspace():
        raise DataError(f"{path} is empty.")
    if "," in text and (gap := re.search(r"(?m)(^|,) *, *\d", text)):
        refuse(np.array([text.count("\n", 0, gap.start())]), "an id is empty")
    text = text.replace(",", " ").replace(";", " ")
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten())
    filled = np.flatnonzero(pc.binary_length(lines))
    rows = pc.ascii_split_whitespace(lines.take(filled))
    cells, starts = rows.flatten(), rows.offsets.to_numpy()
    sizes, line_of = np.diff(starts), np.repeat(filled, np.diff(starts))
    whole = pc.and_(pc.ascii_is_decimal(cells), pc.less(pc.binary_length(cells), 19))
    refuse(line_of[~np.asarray(whole)], "an id is not a whole number of up to 18 digits")
    if not lists:
        refuse(filled[sizes != 2], f"there should be two ids, of the {left} and the {right}")
    ids = cells.cast(pa.int64()).to_numpy()
    frame = pd.DataFrame({left: np.repeat(ids[starts[:-1]], sizes - 1), right: np.delete(ids, starts[:-1])})
    for role in (left, right) if counts else ():
        if (beyond := frame[role] >= counts[role]).any():
            cause = f"the {role} id is beyond the declared {counts[role]} {role}s"
            refuse(np.repeat(filled, sizes - 1)[beyond], cause)
    return frame


def _needed(paths: Mapping[str, Path], name: str) -> Path:
    if name not in paths:
        raise DataError(f"{next(iter(paths.values())).parent} lacks {name}.")
    return paths[name]


def _counts(path: Path, declared: list[object]) -> dict[str, int]:
    if len(declared) != 3 or not all(str(n).isdecimal() and int(str(n)) <= MOST_DECLARED for n in declared):
        raise DataError(
            f"{path} must give the numbers of users, bundles and items, each up to {MOST_DECLARED:,}."
        )
    return {role: int(str(count)) for role, count in zip(ROLES, declared, strict=True)}


def in_usual_words(paths: Mapping[str, Path]) -> dict[str, Path]:
    """A release may have its own words for bundle and item, as in `user_meal_tune` and `meal_course`."""
    names = " ".join(sorted(paths))
    bundle = re.search(r"\buser_([a-z]+)_tune.txt", names)
    item = bundle and re.search(rf"(?:^| ){bundle[1]}_([a-z]+).txt", names)
    if not bundle or not item or bundle[1] == "bundle":
        return dict(paths)
    return {name.replace(bundle[1], "bundle").replace(item[1], "item"): path for name, path in paths.items()}


def read_pair_layout(paths: Mapping[str, Path]) -> Tables:
    """`bundle_item.txt`, `user_bundle_{train,tune,test}.txt`, and perhaps `user_item.txt` and a size file."""
    paths = in_usual_words(paths)
    size = next((path for name, path in paths.items() if name.endswith("data_size.txt")), None)
    counts = _counts(size, [*read_text(size).split()]) if size else {}
    bundle_item = _pairs(_needed(paths, "bundle_item.txt"), "bundle", "item", counts)
    user_item = _pairs(paths["user_item.txt"], "user", "item", counts) if "user_item.txt" in paths else None
    user_bundle = pd.concat(
        _pairs(_needed(paths, f"user_bundle_{part}.txt"), "user", "bundle", counts).assign(split=split)
        for part, split in PAIR_SPLITS.items()
    )
    return Tables(bundle_item, user_bundle, user_item, counts=counts)


def _json_object(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DataError(f"{path} is not a JSON object: {error}") from None


def _clhe_items(info: Path | None, count: int) -> pd.DataFrame:
    entries = _json_object(info) if info else {}
    found = (entries.get(str(item)) for item in range(count))
    known = pd.DataFrame([entry if isinstance(entry, dict) else {} for entry in found], dtype=object)

    def joined(*fields: str) -> list[str]:
        cells = known.reindex(columns=fields).astype(object).fillna("").to_numpy()
        return [" ".join(filter(None, map(str, row))) for row in cells]

    content = {
        "title": joined("title", "track_name"),
        "description": joined("artist_name", "album_name"),
        "category": joined("cate", "cate_id"),
    }
    return pd.DataFrame({"item": range(count), **content})


def read_clhe_layout(paths: Mapping[str, Path]) -> Tables:
    """`count.json` and `bi_*.txt`, and perhaps `ui_full.txt`, `item_info.json` and `.pt` features."""
    declared = _json_object(_needed(paths, "count.json"))
    counts = _counts(paths["count.json"], [declared.get(key) for key in ("#U", "#B", "#I")])
    bundle_item = pd.concat(
        _pairs(_needed(paths, name), "bundle", "item", counts, lists=True).assign(split=split, hidden=hidden)
        for name, (split, hidden) in CLHE_PARTS.items()
    )
    sides = bundle_item.drop_duplicates(["bundle", "split"])["bundle"]
    if len(twice := sides[sides.duplicated()]):
        raise DataError(f"{paths['count.json'].parent}: bundle {twice.iloc[0]} is in more than one split.")
    feedback = paths.get("ui_full.txt")
    arrays = {name: paths.get(f"{theirs}_feature.pt") for name, theirs in CLHE_FEATURES.items()}
    return Tables(
        bundle_item,
        user_item=_pairs(feedback, "user", "item", counts, lists=True) if feedback else None,
        items=_clhe_items(paths.get("item_info.json"), counts["item"]),
        features={n: read_features(path, counts["item"], "count.json") for n, path in arrays.items() if path},
        counts=counts,
    )
