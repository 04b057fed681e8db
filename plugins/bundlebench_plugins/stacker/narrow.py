"""Signals that are zero for most of a large catalogue, and are stored only for the rest of it."""

from typing import NamedTuple

import torch
from torch import Tensor

from bundlebench.interfaces import Array


class Narrow(NamedTuple):
    values: Tensor
    """Queries × the subset's candidates."""
    subset: Subset

    def at(self, ids: Tensor) -> Tensor:
        """For these candidates of each query."""
        places = self.subset.places.take(ids)
        return self.values.gather(1, places.clamp_min(0)).masked_fill_(places < 0, 0)

    def clear(self, queries: Tensor, ids: Tensor) -> None:
        stored = (places := self.subset.places.take(ids)) >= 0
        self.values[queries[stored], places[stored]] = 0


class Subset:
    """Some of the candidates, in rising order."""

    def __init__(self, ids: Array, candidates: int) -> None:
        self.ids = torch.from_numpy(ids).long()
        self.places = torch.full((candidates,), -1).index_copy_(0, self.ids, torch.arange(len(ids)))

    def signal(self, values: Tensor) -> Tensor | Narrow:
        """From a column for each of them."""
        return values if len(self.ids) == len(self.places) else Narrow(values, self)
