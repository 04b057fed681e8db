"""One-headed self-attention within sets of very different sizes, averaged over each set."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bundlebench.interfaces import Sets, binary_matrix
from bundlebench.nn.functional import Operation, take
from bundlebench.nn.sparse import Sparse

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
    order, places = order[sizes > 0], places if sizes.is_cpu else 16 * places
    groups, start, lengths = [], 0, sizes.tolist()
    while start < len(order):
        longest = lengths[start]
        chosen = order[start : start + max(1, places // longest)]
        groups.append(Sets(sets.members[chosen, :longest], sets.real[chosen, :longest]))
        start += len(chosen)
    return order, groups


class _Group(NamedTuple):
    """Sets of about one size, padded to the longest."""

    members: Tensor
    mask: Tensor
    shares: Tensor
    """1/size for real members, else 0."""


class SetAttention:
    """For each set, the row mean of softmax(Q Vᵀ) V over its members' rows. An empty set gives 0.

    Sets are sorted by size and taken in groups that fit the cache, so little is spent on padding.
    """

    def __init__(self, sets: Sets, rows: int) -> None:
        self.rows, self.count = rows, len(sets.members)
        self.order, groups = by_size(sets, 2**13)
        self.groups = [
            _Group(
                each.members,
                torch.where(each.real, 0, _ABSENT)[:, None],
                (each.real / each.sizes[:, None])[:, None],
            )
            for each in groups
        ]

    @cached_property
    def scatter(self) -> Sparse:
        """Adds up, for each row, what all its places in the groups hold."""
        members = np.concatenate([group.members.cpu().flatten() for group in self.groups])
        return Sparse(binary_matrix(members, np.arange(len(members)), (self.rows, len(members))))

    def __call__(self, queries: Tensor, values: Tensor) -> Tensor:
        if not self.groups:
            return values.new_zeros(self.count, values.shape[1])
        return _Attend.of(self, queries, values)


class _Attend(Operation):
    @staticmethod
    def forward(ctx: Any, sets: SetAttention, queries: Tensor, values: Tensor) -> Tensor:
        ctx.sets, ctx.attention = sets, []
        ctx.save_for_backward(queries, values)
        means = []
        for group in sets.groups:
            rows = take(values, group.members)
            attention = torch.baddbmm(
                group.mask.to(rows.dtype), take(queries, group.members), rows.mT
            ).softmax(-1)
            # Averaging the attention first leaves one row to multiply by V.
            weights = group.shares.to(rows.dtype) @ attention
            means.append((weights @ rows)[:, 0])
            ctx.attention.append((attention, weights))
        return values.new_zeros(sets.count, values.shape[1]).index_copy_(0, sets.order, torch.cat(means))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        queries, values = ctx.saved_tensors
        groups = ctx.sets.groups
        to_queries, to_values = values.new_empty(2, ctx.sets.scatter.shape[1], values.shape[1])
        places = [group.members.numel() for group in groups]
        gradients = take(gradient, ctx.sets.order)[:, None].split([len(group.members) for group in groups])
        parts = zip(
            groups, ctx.attention, gradients, to_queries.split(places), to_values.split(places), strict=True
        )
        for group, (attention, weights), upstream, query_part, value_part in parts:
            rows = take(values, group.members)
            to_weights = upstream @ rows.mT
            to_logits = (to_weights - (to_weights @ attention.mT).mT).mul_(attention).mul_(group.shares.mT)
            torch.bmm(to_logits, rows, out=query_part.view_as(rows))
            torch.bmm(to_logits.mT, take(queries, group.members), out=value_part.view_as(rows))
            value_part.view_as(rows).addcmul_(weights.mT, upstream)
        return None, ctx.sets.scatter @ to_queries, ctx.sets.scatter @ to_values
