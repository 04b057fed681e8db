"""The CPU kernels for a normalised sparse product, on a graph of Youshu's size."""

import pytest
import torch

from bundlebench.nn import Sparse
from bundlebench.nn.kernels import with_torch
from tests.benchmarks.sizes import generated


@pytest.mark.parametrize("kernel", ["embedding_bag", "dgl", "csr", "coo"])
def test_mean_of_each_bundles_items(benchmark, kernel):
    view = generated("youshu").train
    mean, items = Sparse(view.bundle_item).row_mean(), torch.randn(view.items, 64)
    import dgl

    graph, csr = (
        dgl.reverse(view.graph["bundle_item"]),
        with_torch.csr_tensor(*mean._parts(items), view.items),
    )
    scale, coo = 1 / graph.in_degrees().clamp_min(1)[:, None], csr.to_sparse_coo()
    kernels = {
        "embedding_bag": lambda: mean @ items,
        "dgl": lambda: dgl.ops.copy_u_sum(graph, items) * scale,
        "csr": lambda: csr @ items,
        "coo": lambda: coo @ items,
    }
    torch.testing.assert_close(benchmark(kernels[kernel]), csr @ items)
