"""Each fast operation against its plain dense formula, in values and in gradients."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn import functional as F
from torch.testing import assert_close

from bundlebench import nn
from bundlebench.interfaces import Pairs
from bundlebench.testing import toy_split


@pytest.fixture(params=range(3))
def random(request):
    torch.manual_seed(request.param)
    return np.random.default_rng(request.param)


@pytest.fixture
def vectors(device):
    return lambda *shape: torch.randn(*shape, device=device, requires_grad=True)


@pytest.fixture
def relation(random, device):
    """A binary matrix with an empty row and an empty column, both sparse and dense."""
    dense = (random.random((9, 13)) < 0.35).astype("f4")
    dense[2], dense[:, 5] = 0, 0
    return nn.Sparse(csr_array(dense)), torch.tensor(dense, device=device)


def same(fast, plain, *inputs):
    assert_close(fast, plain, rtol=1e-4, atol=1e-4)
    upstream = torch.randn_like(plain)
    gradients = (torch.autograd.grad(value, inputs, upstream, retain_graph=True) for value in (fast, plain))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def symmetric(dense):
    return dense / (dense.sum(1, keepdim=True) * dense.sum(0)).clamp_min(1).sqrt()


def test_the_heterograph_holds_the_views_relations():
    view = toy_split("recommendation").train
    assert sorted(view.graph.ntypes) == ["bundle", "item", "user"]
    for name, matrix in view.relations.items():
        assert np.array_equal(torch.stack(view.graph.edges(etype=name)), matrix.nonzero())


@pytest.mark.parametrize("width", [1, 4])
def test_products(relation, vectors, device, width):
    (fast, dense), x, rows = relation, vectors(13, width), torch.tensor([0, 2, 7], device=device)
    same(fast.symmetric() @ x, symmetric(dense) @ x, x)
    same(fast.row_mean() @ x, F.normalize(dense, 1) @ x, x)
    same(fast.at(rows, x), (dense @ x)[rows], x)
    for limit in (0, np.inf):
        apply, columns = fast.reach(rows, limit)
        same(apply(nn.take(x, columns)), (dense @ x)[rows], x)


def test_dgls_kernel_agrees_with_ours():
    import dgl

    view, x = toy_split("recommendation").train, torch.randn(60, 4)
    operator = nn.Sparse(view.user_item).T
    assert_close(dgl.ops.copy_u_sum(view.graph["user_item"], x), operator @ x)


@pytest.mark.parametrize("loops", [False, True])
def test_layers_at_some_rows(relation, vectors, device, loops):
    (fast, dense), left, right = relation, vectors(9, 4), vectors(13, 4)
    square = torch.eye(22, device=device) * loops
    square[:9, 9:], square[9:, :9] = dense, dense.T
    expected = symmetric(square) @ symmetric(square) @ torch.cat([left, right])
    graph = nn.Bipartite.with_loops(fast) if loops else nn.Bipartite.symmetric(fast)
    rows = torch.tensor([1, 2], device=device), torch.tensor([0, 5, 12], device=device)
    lefts, rights = graph.layers((left, right), 2, rows)
    same(torch.cat([lefts[2], rights[2]]), expected[[1, 2, 9, 14, 21]], left, right)


def test_thinning_drops_each_direction_by_itself_and_then_normalises(random):
    graph = nn.Bipartite.thinned(nn.Sparse(csr_array(np.ones((100, 100), "f4"))), 0.2, random)
    one, other = graph.to_left.matrix.toarray(), graph.to_right.matrix.toarray().T
    assert (one > 0).mean() == pytest.approx(0.8, abs=0.02)
    assert ((one > 0) & (other > 0)).mean() == pytest.approx(0.64, abs=0.02)
    assert_close(torch.tensor(one), symmetric(torch.tensor(one > 0).float()))


def test_edges(relation, vectors, device):
    (fast, dense), left, right = relation, vectors(9, 4), vectors(13, 4)
    edges, weights = nn.Edges.of(fast.matrix, device), vectors(fast.matrix.nnz)
    weighted = torch.zeros_like(dense).masked_scatter(dense > 0, weights)
    same(edges.sum(weights, right), weighted @ right, weights, right)
    same(edges.sum_back(weights, left), weighted.T @ left, weights, left)
    same(edges.dots(left, right), (left @ right.T)[dense > 0], left, right)
    same(torch.cat(edges.degrees(weights)), torch.cat([weighted.sum(1), weighted.sum(0)]), weights)


def test_attention_over_sets_of_many_sizes(random, vectors, device):
    dense = random.random((300, 90)) < random.random((300, 1))
    dense[3] = 0
    queries, values = vectors(90, 4), vectors(90, 4)
    attention = nn.SetAttention(nn.padded(csr_array(dense), device))
    plain = [
        ((queries[row] @ values[row].T).softmax(1) @ values[row]).sum(0) / max(row.sum(), 1) for row in dense
    ]
    same(attention(queries, values), torch.stack(plain), queries, values)


@pytest.mark.parametrize("count", [10, 5000])
def test_take(random, vectors, device, count):
    x, ids = vectors(700, 3), torch.randint(690, (count, 2), device=device)
    same(nn.take(x, ids), x[ids], x)
    long, distinct = vectors(2 * count, 2), torch.arange(1, 2 * count, 2, device=device)
    same(nn.take(long, distinct), long[1::2], long)


def test_layer_sum(random, vectors):
    layers = [vectors(5, 3) for _ in range(3)]
    plain = 0.5 * layers[0] + 0.3 * F.normalize(layers[1]) + 0.2 * F.normalize(layers[2])
    same(nn.layer_sum(layers, (0.5, 0.3, 0.2)), plain, *layers)


def test_a_zero_row_stays_zero_and_passes_no_gradient():
    x = torch.zeros(1, 3, requires_grad=True)
    nn.normalise(x).sum().backward()
    assert not nn.normalise(x).any()
    assert not x.grad.any()


def test_dropout(random, device):
    x = torch.ones(500, 201, device=device, requires_grad=True)
    dropped = nn.dropout(x, 0.3)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert_close(torch.autograd.grad(dropped.sum(), x)[0], dropped)
    assert not torch.equal(nn.dropout(x, 0.3), dropped)


def test_pair_scores(random, vectors, device):
    users, bundles = vectors(6, 4), vectors(9, 4)
    batch = Pairs(torch.randint(6, (20,), device=device), torch.randint(9, (20, 3), device=device))
    fast = nn.pair_scores(users[batch.users.ids], bundles[batch.bundles.ids], batch)
    same(fast, (users @ bundles.T)[batch.user[:, None], batch.bundle], users, bundles)


@pytest.mark.parametrize("temperature", [0.25, 0.01])
def test_info_nce_with_repeats_merged(random, vectors, device, temperature):
    a, b, counts = vectors(150, 4), vectors(150, 4), torch.randint(1, 4, (150,), device=device)
    for other in (b, a):
        left, right = (F.normalize(x).repeat_interleave(counts, 0) for x in (a, other))
        plain = F.cross_entropy(left @ right.T / temperature, torch.arange(len(left), device=device))
        same(nn.info_nce(a, other, temperature, counts), plain, a, other)


def test_reconstruction(relation, vectors, device):
    (fast, dense), candidates = relation, vectors(13, 4)
    rows = np.flatnonzero(fast.row_sums)
    queries = vectors(len(rows), 4)
    plain = F.cross_entropy(30 * queries @ candidates.T, F.normalize(dense[rows], 1))
    same(
        nn.reconstruction(30 * queries, candidates, nn.padded(fast.matrix[rows], device)),
        plain,
        queries,
        candidates,
    )


@pytest.mark.parametrize(("queries", "count"), [(3, 5), (150, 2**14)], ids=["one block", "several"])
def test_distillation_is_the_divergence_of_two_softmaxes(queries, count):
    torch.manual_seed(0)
    a, b, c, d = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (queries, count) * 2)
    teacher, student = (torch.distributions.Categorical(logits=x @ y.T) for x, y in ((c, d), (a, b)))
    found, expected = (
        nn.distillation((a, b), (c, d)),
        torch.distributions.kl_divergence(teacher, student).mean(),
    )
    assert_close(found, expected)
    assert_close(torch.autograd.grad(3 * found, (a, b)), torch.autograd.grad(3 * expected, (a, b)))
