"""Each compiled kernel beside its torch formula, forward and backward, at Youshu's size."""

import pytest
import torch

from bundlebench import nn
from bundlebench.fitting.machine import keep_freed_memory
from bundlebench_plugins.recommendation.parts.item_graphs import ItemGraph
from tests.benchmarks.sizes import generated


@pytest.fixture(scope="module")
def chains():
    view = generated("youshu").train
    counts = view.users, view.items, 256, 1200, 1
    users, items, queries, batch, (direction,) = (
        torch.randn(n, 64).mul(0.2).requires_grad_() for n in counts
    )
    graph, mean = nn.Bipartite.symmetric(nn.Sparse(view.user_item)), nn.Sparse(view.bundle_item).row_mean()
    attention = nn.SetAttention(nn.padded(view.bundle_item, "cpu", 70))
    related = ItemGraph.of(view.bundle_item.T.tocsr(), 2, "cpu")
    joined, direction = items.detach()[related.items].requires_grad_(), direction.detach().requires_grad_()
    pairs = next(iter(nn.PairSampler(view.user_bundle, 2048, "cpu")))
    ends = [torch.randn(len(ids), 64, requires_grad=True) for ids in pairs.rows]
    return {
        "product": lambda: [mean @ items],
        "hop": lambda: graph((users, items)),
        "propagate": lambda: graph.propagate((users, items), nn.ALL, [0.6, 0.2, 0.2], noise=0.1),
        "normalise": lambda: [nn.normalise(items)],
        "join": lambda: [nn.joined(items, items, 0.3, unit=True)],
        "set_attention": lambda: [attention(items, items)],
        "edge_scores": lambda: [related.edges.additive_scores(joined, joined, direction, 0.2)],
        "catalogue_softmax": lambda: [nn.log_partition(queries, items)],
        "pair_scores": lambda: [nn.pair_scores(*ends, pairs)],
        "contrast": lambda: [nn.info_nce(batch, batch.flip(0), 0.25)],
        "self_contrast": lambda: [nn.info_nce(batch, batch, 0.25)],
        "gaussian_sums": lambda: [nn.gaussian_sums(batch, torch.ones(len(batch)))],
    }


@pytest.mark.parametrize("fused", [True, False], ids=["kernel", "formula"])
@pytest.mark.parametrize(
    "name",
    [
        "product",
        "hop",
        "propagate",
        "normalise",
        "join",
        "set_attention",
        "edge_scores",
        "catalogue_softmax",
        "pair_scores",
        "contrast",
        "self_contrast",
        "gaussian_sums",
    ],
)
def test_forward_and_backward(benchmark, chains, fusing, name, fused):
    def both_ways():
        outputs = chains[name]()
        torch.autograd.backward(outputs, [each.detach() for each in outputs])
        return outputs

    keep_freed_memory()
    fusing(fused)
    benchmark.group = name
    assert all(each.isfinite().all() for each in benchmark.pedantic(both_ways, rounds=10, warmup_rounds=1))
