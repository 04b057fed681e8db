"""A GPU gets no sparse tensor: cuSPARSE needs sorted, distinct columns, and its sums vary from run to run."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_PIECE = 256
"""A GPU sums a bag entry by entry, so a popular node's row is cut into pieces of at most so many."""
_GATHERED = 2**25
"""The most numbers that a GPU gathers at once from each side of the edges."""


def csr_tensor(starts: Tensor, columns: Tensor, weights: Tensor, width: int) -> Tensor:
    """For the CPU, whose kernels take each entry by itself, so that columns may repeat or be unsorted."""
    shape = len(starts) - 1, width
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR layout a beta
        return torch.sparse_csr_tensor(starts, columns, weights, shape, check_invariants=False)


def _rows(starts: Tensor, entries: int) -> Tensor:
    return torch.repeat_interleave(starts.diff(), output_size=entries)  # told the size, a GPU need not wait


def product(starts: Tensor, columns: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    if not x.is_cpu:
        cuts = torch.arange(0, len(columns), _PIECE, dtype=starts.dtype, device=x.device)
        bounds = torch.cat([starts[:-1], cuts]).sort().values
        pieces = embedding_bag(columns, x, bounds, mode="sum", per_sample_weights=weights)
        each = torch.arange(len(pieces), device=x.device)
        return embedding_bag(each, pieces, torch.searchsorted(bounds, starts[:-1]), mode="sum")
    # The quickest CPU kernel at hand: it applies the weights for free, and is bit-reproducible.
    return embedding_bag(columns, x, starts, mode="sum", per_sample_weights=weights, include_last_offset=True)


def edge_dots(starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    if not left.is_cpu:
        step = _GATHERED // left.shape[1]
        blocks = zip(_rows(starts, len(columns)).split(step), columns.split(step), strict=True)
        return torch.cat([left.index_select(0, i).mul_(right.index_select(0, j)).sum(1) for i, j in blocks])
    pattern = csr_tensor(starts, columns, left.new_zeros(len(columns)), len(right))
    return torch.sparse.sampled_addmm(pattern, left, right.T).values()  # type: ignore[no-any-return]


def _by_row(starts: Tensor, values: Tensor, reduction: str) -> Tensor:
    return torch.segment_reduce(values, reduction, offsets=starts, unsafe=True)


def edge_softmax(starts: Tensor, columns: Tensor, scores: Tensor, width: int) -> Tensor:
    rows = _rows(starts, len(columns))
    shares = (scores - _by_row(starts, scores, "max").index_select(0, rows)).exp_()
    return shares.div_(_by_row(starts, shares, "sum").index_select(0, rows))
