from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bundlebench.interfaces import Enhancer, View, column_counts


class Debiaser(Enhancer):
    tasks = ("construction",)
    needs = ("candidates",)
    control, judged_on = "discount", ("pop-to-lt",)
    popularity: Tensor
    """π: each item's users, over the most that any item has."""

    def __init__(self, options: Any, view: View, widths: Mapping[str, int]) -> None:
        super().__init__(options, view, widths)
        users = torch.tensor(column_counts(view.user_item))
        self.register_buffer("popularity", users / users.max().clamp_min(1), persistent=False)

    @classmethod
    def skip(cls, options: Any, view: View) -> str | None:
        return None if view.user_item.nnz else "popularity needs user-item feedback"
