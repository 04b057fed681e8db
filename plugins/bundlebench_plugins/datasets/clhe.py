"""The construction benchmarks that were released with CLHE, with their splits and features."""

from collections.abc import Mapping
from pathlib import Path

from bundlebench.data import PublicDataset, read_clhe_layout
from bundlebench.interfaces import Tables

SOURCE = "https://huggingface.co/datasets/xhLiu/BundleConstruction/resolve/81b05d686972686107f348e202b71936716d2891"


class ClheDataset(PublicDataset):
    tasks = ("construction",)
    files = dict.fromkeys(
        [
            "count.json",
            "bi_train.txt",
            *(f"bi_{split}_{part}.txt" for split in ("valid", "test") for part in ("input", "gt")),
            "ui_full.txt",
            "item_info.json",
            *(f"{kind}_feature.pt" for kind in ("content", "description", "item_cf")),
        ]
    )
    paper = (
        "Ma, Liu, Wei, Tao, Wang, Chua. Leveraging Multimodal Features and Item-level User Feedback for "
        "Bundle Construction. WSDM 2024."
    )

    def read(self, paths: Mapping[str, Path]) -> Tables:
        return read_clhe_layout(paths)


class Pog(ClheDataset):
    """Fashion outfits, with image and text features."""

    name = "pog"
    source = f"{SOURCE}/pog"


class PogDense(ClheDataset):
    """Fashion outfits with denser feedback: the POG of the DieT paper."""

    name = "pog-dense"
    source = f"{SOURCE}/pog_dense"


class Spotify(ClheDataset):
    """Playlists, with audio and text features."""

    name = "spotify"
    source = f"{SOURCE}/spotify"


class SpotifySparse(ClheDataset):
    """The sparser set of playlists."""

    name = "spotify-sparse"
    source = f"{SOURCE}/spotify_sparse"
