"""Each compiled kernel against its torch formula, in values and gradients."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bundlebench import nn
from bundlebench.interfaces import Pairs

WIDTH, LEFT, RIGHT = 8, 37, 53


def relation(seed=0, density=0.2):
    """Some rows and columns are empty, and one row is full."""
    generator = np.random.default_rng(seed)
    joined = generator.random((LEFT, RIGHT)) < density
    joined[3], joined[[0, 9, LEFT - 1]], joined[:, [0, 20, RIGHT - 1]] = True, False, False
    return nn.Sparse(csr_array(joined.astype(np.float32)))


def tables(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def some(count):
    return torch.arange(0, count, 3)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


def outcome(function, inputs):
    torch.manual_seed(1)
    outputs = function(*inputs)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    upstream = [torch.arange(1, each.numel() + 1).sin().view_as(each) for each in outputs]
    return outputs, torch.autograd.grad(outputs, inputs, upstream)


@pytest.fixture
def agree(fusing):
    def check(kernel, function, inputs):
        fusing(False)
        expected = outcome(function, inputs)
        fusing(True)
        for count in (1, 3):
            with threads(count):
                found, again = outcome(function, inputs), outcome(function, inputs)
            assert found[0][0].grad_fn.name().startswith(kernel)
            assert_close(found, expected, rtol=1e-4, atol=1e-5)
            assert_close(again, found, rtol=0, atol=0)

    return check


@pytest.mark.parametrize("shape", [(LEFT, WIDTH), (4, 5, WIDTH), (LEFT, 192)])
def test_normalising(agree, shape):
    x, plus = tables(shape, shape)
    x.data[2] = 0
    agree("Normalise", nn.normalise, [x])
    agree("Normalise", lambda x, plus: nn.normalise(x, 0.3, plus), [x, plus])


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("rate", [0.3, 0.95])
def test_activation_with_dropout(agree, rate, unit):
    agree("Join", lambda *parts: nn.joined(*parts, rate, unit), tables((LEFT, WIDTH), (LEFT, 2 * WIDTH)))


@pytest.mark.parametrize("width", [WIDTH, 128])
def test_a_sparse_product(agree, width):
    matrix = relation().row_mean()
    agree("Product", matrix.__matmul__, tables((RIGHT, width)))
    agree("Product", lambda x: matrix.at(some(LEFT), x), tables((RIGHT, width)))
    mean, reached = matrix.reach(torch.tensor([0, 1, 5]))
    agree("Product", mean, tables((len(reached), width)))


GRAPHS = {
    "plain": lambda: nn.Bipartite.symmetric(relation()),
    "with loops": lambda: nn.Bipartite.with_loops(relation()),
    "thinned": lambda: nn.Bipartite.thinned(relation(), 0.4, np.random.default_rng(0)),
    "without edges": lambda: nn.Bipartite.thinned(relation(), 1, np.random.default_rng(0)),
}
ROWS = [nn.ALL, (some(LEFT), some(RIGHT)), (None, some(RIGHT))]


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("kind", GRAPHS)
def test_a_hop(agree, kind, rows):
    graph = GRAPHS[kind]()
    agree("Hop", lambda *sides: graph(sides, rows), tables((LEFT, WIDTH), (RIGHT, WIDTH)))


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize(
    ("weights", "noise", "unit"),
    [([1, 1], 0, True), ([0.6, 0.1, 0.3], 0.2, True), ([0, 1, 0, 2], 0, True), ([1, 0.5, 2], 0.1, False)],
)
def test_a_sum_of_layers(agree, kind, rows, weights, noise, unit):
    graph, sides = GRAPHS[kind](), tables((LEFT, WIDTH), (RIGHT, WIDTH))
    agree("Propagate", lambda *sides: graph.propagate(sides, rows, weights, noise, unit), sides)


@pytest.mark.parametrize("spread", [1, 30])
@pytest.mark.parametrize(("density", "width"), [(0.05, WIDTH), (0.3, 16), (0.7, 50), (0.7, 3)])
def test_attention_within_sets(agree, density, width, spread):
    attention = nn.SetAttention(nn.padded(relation(density=density).matrix, "cpu"))
    agree("Attend", lambda q, v: attention(q * spread, v), tables((RIGHT, width), (RIGHT, width)))


def test_attention_when_only_some_sets_reach_the_loss(fusing):
    attention, found = nn.SetAttention(nn.padded(relation().matrix, "cpu")), []
    for fused in (False, True):
        fusing(fused)
        found.append(outcome(lambda q, v: attention(q, v)[some(LEFT)], tables(*[(RIGHT, WIDTH)] * 2)))
    assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("spread", [0.3, 10])
@pytest.mark.parametrize(
    ("queries", "count", "width"), [(1, 1, WIDTH), (150, 75, WIDTH), (64, 32, 128), (70, 101, 50)]
)
def test_the_softmax_over_a_catalogue(agree, queries, count, width, spread):
    inputs = tables((queries, width), (count, width))
    agree("Partition", lambda a, b: nn.log_partition(a * spread, b), inputs)


def test_a_softmax_over_repeated_rows(agree):
    counts = torch.arange(70) % 4 + 1
    agree("Partition", lambda a, b: nn.log_partition(a, b, counts), tables((70, WIDTH), (70, WIDTH)))
    agree("Partition", lambda a: nn.log_partition(a, a, counts), tables((70, WIDTH)))


@pytest.mark.parametrize("spread", [0.1, 1])
@pytest.mark.parametrize(("count", "width"), [(1, WIDTH), (64, 16), (200, WIDTH), (130, 50)])
def test_sums_over_a_gaussian_kernel(agree, count, width, spread):
    inputs = tables((count, width), count)
    agree("GaussianSums", lambda x, weights: nn.gaussian_sums(x * spread, weights), inputs)


@pytest.mark.parametrize("temperature", [0.005, 0.02, 0.2, 3])
def test_a_contrast_of_rows_with_themselves(fusing, temperature):
    (x,), counts = tables((150, WIDTH)), torch.arange(150) % 4 + 1
    x.data[[2, 140]] = 0

    def dense(x):
        rows = nn.normalise(x).repeat_interleave(counts, 0)
        return cross_entropy(rows @ rows.T / temperature, torch.arange(len(rows)))

    fusing(True)
    found = outcome(lambda x: nn.info_nce(x, x, temperature, counts), [x])
    assert_close(found, outcome(dense, [x]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("width", [WIDTH, 50, 384])
def test_scores_of_pairs(agree, width):
    torch.manual_seed(0)
    batch = Pairs(torch.randint(LEFT, (90,)), torch.randint(RIGHT, (90, 3)))
    inputs = tables(*((len(ids), width) for ids in batch.rows))
    agree("PairDots", lambda users, bundles: nn.pair_scores(users, bundles, batch), inputs)


@pytest.mark.parametrize("density", [0, 0.3])
def test_scores_on_edges(agree, density):
    edges, inputs = (
        nn.Edges.of(relation(density=density).matrix, "cpu"),
        tables((LEFT, WIDTH), (RIGHT, WIDTH), WIDTH),
    )
    agree("AdditiveScores", lambda *parts: edges.additive_scores(*parts, 0.2), inputs)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_no_kernel_hides_a_number_that_is_not_finite(fusing, bad):
    fusing(True)
    matrix, (left, right, direction) = relation(), tables((LEFT, WIDTH), (RIGHT, WIDTH), WIDTH)
    right.data[5, 2] = bad
    for result in (
        nn.normalise(right),
        nn.joined(right, right, 0.01, unit=True),
        nn.Bipartite.symmetric(matrix).propagate((left, right), nn.ALL, [1, 1], 0.1)[0],
        nn.SetAttention(nn.padded(matrix.matrix, "cpu"))(right, right),
        nn.log_partition(left, right),
        nn.gaussian_sums(right, torch.ones(RIGHT)),
        nn.Edges.of(matrix.matrix, "cpu").additive_scores(left, right, direction, 0.2),
    ):
        assert not result.isfinite().all()


@pytest.mark.parametrize("rows", [[4, 4, 7], [7, 2], [-1, 3], []])
def test_rows_that_a_kernel_cannot_take_get_the_formula(fusing, rows):
    fusing(True)
    matrix, rows, (x,) = relation(), torch.tensor(rows, dtype=torch.int64), tables((RIGHT, WIDTH))
    dense = torch.tensor(matrix.matrix.toarray())
    assert_close(outcome(lambda x: matrix.at(rows, x), [x]), outcome(lambda x: dense[rows] @ x, [x]))


def test_tables_of_the_wrong_size_raise_rather_than_read_past_their_end(fusing):
    fusing(True)
    matrix, (left, right, short) = relation(), tables((LEFT, WIDTH), (RIGHT, WIDTH), (5, WIDTH))
    graph = nn.Bipartite.symmetric(matrix)
    for call in (
        lambda: matrix @ short,
        lambda: matrix.at(torch.tensor([LEFT]), right),
        lambda: graph((left, short)),
        lambda: graph.propagate((left, right), (None, torch.tensor([RIGHT])), [1, 1]),
        lambda: nn.SetAttention(nn.padded(matrix.matrix, "cpu"))(short, short),
        lambda: nn.log_partition(left, right, torch.ones(LEFT)),
        lambda: nn.gaussian_sums(left, torch.ones(5)),
        lambda: nn.joined(left, short, 0.5),
        lambda: nn.normalise(left, 1, short),
        lambda: nn.pair_scores(short, right, Pairs(torch.arange(LEFT), torch.arange(LEFT)[:, None])),
    ):
        with pytest.raises((IndexError, RuntimeError)):
            call()


def doubled(threads, values):
    values[0] *= 2


@pytest.mark.parametrize("fault", ["damaged", "emptied", "full", "no folder"])
def test_a_bad_cache_of_kernels_costs_only_time(fusing, monkeypatch, tmp_path, fault):
    from numba.core import caching

    from bundlebench.nn.kernels.fused.compiling import kernel

    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path))
    values = torch.ones(1)
    kernel(doubled)(values)
    (stored,) = tmp_path.rglob("*.nbc")
    if fault == "full":
        stored.unlink()
        monkeypatch.setattr(caching.IndexDataCacheFile, "save", refuse)
    elif fault == "no folder":
        monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    else:
        stored.write_bytes(stored.read_bytes()[: 100 if fault == "damaged" else 0])
    kernel(doubled)(values)
    assert values.item() == 4


def test_a_kernel_gives_the_same_bits_when_just_compiled_and_when_cached(monkeypatch, tmp_path):
    code = """
import hashlib, scipy.sparse, torch
from bundlebench import nn
torch.manual_seed(0)
edges = scipy.sparse.csr_array(torch.rand(600, 600).lt(0.02).float().numpy())
graph = nn.Bipartite.symmetric(nn.Sparse(edges))
left, _ = graph.propagate([torch.randn(600, 64, requires_grad=True)] * 2, nn.ALL, [1, 1])
print(left.grad_fn.name(), hashlib.sha256(left.detach().numpy()).hexdigest())
"""
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path))
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2))
    assert first == second and first.startswith("Propagate")
