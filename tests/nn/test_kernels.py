"""DGL's kernels against the default ones, through every backbone that propagates over a graph."""

import pytest
import torch
from torch.testing import assert_close

import bundlebench
from bundlebench import registry
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.fitting.model import Model
from bundlebench.nn import NeuralBackbone, Step, kernels
from bundlebench.nn.kernels import with_dgl
from bundlebench.records.store import read_records
from bundlebench.testing import scores_of, toy_split

ON_GRAPHS = [
    name
    for name, plugin in registry.plugins("backbone").items()
    if issubclass(plugin, NeuralBackbone) and (plugin.tasks == ("recommendation",) or name == "hypergraph")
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
