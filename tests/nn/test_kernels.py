"""DGL's kernels against the default ones, through every backbone that propagates over a graph."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

import bundlebench
from bundlebench import registry
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.fitting.model import Model
from bundlebench.nn import Edges, NeuralBackbone, Step, kernels
from bundlebench.nn.kernels import with_dgl
from bundlebench.records.store import read_records
from bundlebench.testing import scores_of, toy_split

ON_GRAPHS = [
    name
    for name, plugin in registry.plugins("backbone").items()
    if issubclass(plugin, NeuralBackbone)
    and (plugin.tasks == ("recommendation",) or name == "hypergraph")
    and name != "lightgcn"  # it always runs on DGL
]


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_scores_loss_and_gradients_are_the_same_on_dgl(name, monkeypatch):
    plugin, calls, product = registry.find("backbone", name), [], with_dgl.product
    split = toy_split(plugin.tasks[0])
    monkeypatch.setattr(with_dgl, "product", lambda *parts: calls.append(1) or product(*parts))

    def outcome(backend):
        with kernels.using(backend):
            model = Model(
                ConfiguredMethod(configure(plugin, "demo", split.train)), split.train, {}, torch.device("cpu")
            )
            scores, net = scores_of(model, split.train, split.test.queries), model.backbone.train()
            torch.manual_seed(0)
            net.before_step(Step(1, True, False))
            (loss := net.loss(next(iter(net.stages(split.train)[0].sampler)))).backward()
        return scores, loss, [each.grad for each in net.parameters() if each.grad is not None]

    expected = outcome("torch")
    assert not calls
    assert_close(outcome("dgl"), expected, rtol=1e-3, atol=1e-5)
    assert calls


def test_a_run_on_dgl_verifies_a_record_of_the_default_kernels(tmp_path):
    arguments = {"backbone": "midgn", "epochs": 2, "baselines": False}
    bundlebench.run(**arguments, out=tmp_path / "torch")
    assert bundlebench.run(**arguments, kernels="dgl", verify=True, out=tmp_path / "torch").agrees.all()
    bundlebench.run(**arguments, kernels="dgl", out=tmp_path / "dgl")
    assert [record.environment.kernels for record in read_records(tmp_path / "dgl")] == ["dgl"]


@pytest.mark.parametrize("density", [0, 0.4])
@pytest.mark.parametrize(("backend", "block"), [("torch", 1), ("torch", 10), ("torch", 1000), ("dgl", 10)])
def test_attention_on_edges_against_its_dense_formula(backend, block, density, device, monkeypatch):
    if backend == "dgl" and torch.device(device).type != "cpu":
        pytest.skip("DGL's wheels run on the CPU only")
    monkeypatch.setattr("bundlebench.nn.edges._BLOCK", block)
    torch.manual_seed(0)
    joined = np.random.default_rng(0).random((9, 13)) < density
    joined[[0, 4, 8]], joined[:, 5] = False, False
    edges, joined = Edges.of(csr_array(joined), device), torch.tensor(joined, device=device)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((9, 4), (13, 4), 4)]
    left, right, direction = inputs

    def with_gradients(values):
        upstream = torch.arange(len(values), device=device).sin()
        return values, torch.autograd.grad(values, inputs, upstream, retain_graph=True)

    dense = leaky_relu(left[:, None] + right, 0.2) @ direction
    with kernels.using(backend):
        scores = edges.additive_scores(left, right, direction, 0.2)
        assert_close(with_gradients(scores), with_gradients(dense[joined]))
        # The offset would overflow a softmax that did not subtract each row's highest score.
        expected = (dense + 100).masked_fill(~joined, -1e9).softmax(1)[joined]
        assert_close(
            with_gradients(edges.softmax(scores + 100)), with_gradients(expected), rtol=1e-4, atol=1e-4
        )


def test_without_dgl_its_users_are_told_how_to_install_it(tmp_path):
    def command(*flags):
        code = "import sys; sys.modules['dgl'] = None; from bundlebench.cli import main; main()"
        line = [
            sys.executable,
            "-c",
            code,
            "run",
            "--no-baselines",
            "--epochs",
            "1",
            "--out",
            tmp_path,
            *flags,
        ]
        done = subprocess.run(line, capture_output=True, text=True)
        assert "run `bundlebench install-dgl`" in done.stderr and "Traceback" not in done.stderr
        return done.returncode

    assert command("--backbone", "lightgcn", "--backbone", "popularity") == 0
    assert command("--backbone", "midgn", "--kernels", "dgl") != 0
