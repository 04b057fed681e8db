"""One-headed self-attention within sets of very different sizes, averaged over each set."""

from functools import cached_property

import torch
from torch import Tensor

from bundlebench.interfaces import Sets
from bundlebench.nn.functional import take
from bundlebench.nn.kernels import TILE_WIDTHS, compiled_for

_ABSENT = -1e30


def self_attention(rows: Tensor, mixer: Tensor, real: Tensor | None = None) -> Tensor:
    """softmax(M · mixer · Mᵀ) for each padded set M of rows."""
    logits = (rows @ mixer) @ rows.mT
    return (logits if real is None else logits.masked_fill(~real[:, None], _ABSENT)).softmax(-1)


def by_size(sets: Sets, places: int) -> tuple[Tensor, list[Sets]]:
    """The rows of the sets that are not empty, largest first, and those sets in groups with little padding.

    A group has about so many places, and 16 times as many on a GPU.
    """
    sizes, order = sets.sizes.sort(descending=True, stable=True)
    groups, start, lengths = [], 0, sizes.tolist()  # the only wait for a GPU
    order, places = order[: len(lengths) - lengths.count(0)], places if sizes.is_cpu else 16 * places
    while start < len(order):
        # oneDNN keeps a kernel for each shape, and many of them split up the heap. So few lengths are used.
        step = 1 << max(0, lengths[start].bit_length() - 3)
        longest = min(-(-lengths[start] // step) * step, lengths[0])
        chosen = order[start : start + max(1, places // longest)]
        groups.append(Sets(sets.members[chosen, :longest], sets.real[chosen, :longest]))
        start += len(chosen)
    return order, groups


class SetAttention:
    """For each set, the row mean of softmax(Q Vᵀ) V over its members' rows. An empty set gives 0."""

    def __init__(self, sets: Sets) -> None:
        self.sets = sets

    @cached_property
    def _members(self) -> Tensor:
        return self.sets.members[self.sets.real]

    @cached_property
    def _groups(self) -> tuple[Tensor, list[Sets]]:
        """Of about one size and small enough for the cache, so that little is spent on padding."""
        return by_size(self.sets, 2**13)

    def __call__(self, queries: Tensor, values: Tensor) -> Tensor:
        fit = queries.shape == values.shape and values.dim() == 2
        fused = fit and compiled_for(queries, values, widths=TILE_WIDTHS)
        if fused and len(self._members) and 0 <= self._members.min() <= self._members.max() < len(values):
            return fused.Attend.of(self._members, self.sets.sizes, queries, values)  # type: ignore[no-any-return]
        (order, groups), means = self._groups, [values[:0]]
        for group in groups:
            rows, mask = take(values, group.members), torch.where(group.real, 0, _ABSENT).to(values)[:, None]
            attention = torch.baddbmm(mask, take(queries, group.members), rows.mT).softmax(-1)
            # Averaging the attention first leaves one row to multiply by V.
            shares = (group.real / group.sizes[:, None]).to(values)[:, None]
            means.append((shares @ attention @ rows)[:, 0])
        return values.new_zeros(len(self.sets.members), values.shape[1]).index_copy(
            0, order, torch.cat(means)
        )
