import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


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
