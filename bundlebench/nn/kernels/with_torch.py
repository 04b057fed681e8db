import warnings
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu_

_BLOCK = 2**19
"""So many numbers stay in the CPU's cache from one pass over them to the next."""


def csr_tensor(starts: Tensor, columns: Tensor, weights: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR layout a beta
        return torch.sparse_csr_tensor(starts, columns, weights, (len(starts) - 1, width))


def product(starts: Tensor, columns: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    if not x.is_cpu:
        return csr_tensor(starts, columns, weights, len(x)) @ x
    # The quickest CPU kernel at hand: it applies the weights for free, and is bit-reproducible.
    return embedding_bag(columns, x, starts, mode="sum", per_sample_weights=weights, include_last_offset=True)


def edge_dots(starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    pattern = csr_tensor(starts, columns, left.new_zeros(len(columns)), len(right))
    return torch.sparse.sampled_addmm(pattern, left, right.T).values()  # type: ignore[no-any-return]


def _by_row(starts: Tensor, values: Tensor, reduction: str) -> Tensor:
    return torch.segment_reduce(values, reduction, offsets=starts, unsafe=True)


def edge_softmax(starts: Tensor, columns: Tensor, scores: Tensor, width: int) -> Tensor:
    rows = torch.repeat_interleave(starts.diff())
    shares = (scores - _by_row(starts, scores, "max").index_select(0, rows)).exp_()
    return shares.div_(_by_row(starts, shares, "sum").index_select(0, rows))


def _end_sums(
    starts: Tensor, columns: Tensor, left: Tensor, right: Tensor
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Blocks of whole rows: the rows, their entries, and left[row] + right[column] at each of those."""
    # A bag of two gathers both ends and adds them in one pass.
    nodes = torch.cat([right, left])
    ends = torch.stack([columns, torch.repeat_interleave(starts.diff()).to(columns) + len(right)], 1)
    step = max(1, (_BLOCK if left.is_cpu else 256 * _BLOCK) // left.shape[1])
    cuts = torch.searchsorted(starts, torch.arange(0, len(columns), step).to(starts)).tolist()
    for first, last in pairwise(sorted({*cuts, len(left)})):
        entries = slice(int(starts[first]), int(starts[last]))
        yield slice(first, last), entries, embedding_bag(ends[entries], nodes, mode="sum")


def additive_scores(
    starts: Tensor, columns: Tensor, left: Tensor, right: Tensor, direction: Tensor, slope: float
) -> Tensor:
    scores = left.new_empty(len(columns))
    for _, entries, sums in _end_sums(starts, columns, left, right):
        torch.mv(leaky_relu_(sums, slope), direction, out=scores[entries])
    return scores


def slope_sums(
    starts: Tensor, columns: Tensor, weights: Tensor, left: Tensor, right: Tensor, slope: float
) -> Tensor:
    where_positive = torch.zeros_like(left)
    for rows, entries, sums in _end_sums(starts, columns, left, right):
        block_starts = starts[rows.start : rows.stop + 1] - entries.start
        each = torch.arange(len(sums), dtype=starts.dtype, device=starts.device)
        where_positive[rows] = product(block_starts, each, weights[entries], sums.gt_(0))
    return where_positive.lerp_(_by_row(starts, weights, "sum")[:, None], slope)
