"""Every plugin on a mock GPU: no tensor is on the wrong device, and the numbers are the CPU's."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

from bundlebench import nn, registry
from bundlebench.evaluation import measure
from bundlebench.fitting.machine import FitEnvironment, PeakMemory
from bundlebench.fitting.method import ConfiguredMethod, configure, options_class
from bundlebench.fitting.metrics import SelectedMetric
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import Condition
from bundlebench.nn import functional, loop
from bundlebench.nn.kernels import with_torch
from bundlebench.testing.toys import scores_of, toy_split
from tests.nn.mock_gpu import CPU, GPU, DeviceError, mock_gpu

BACKBONES, ENHANCERS = registry.plugins("backbone"), registry.plugins("enhancer")
NEURAL = {name: plugin for name, plugin in BACKBONES.items() if issubclass(plugin, nn.NeuralBackbone)}
MOST_WAITS = {"clhe": 6, "lightgcn": 10, "coheat": 35}
"""In a step, where that is over 4. LightGCN convolves on the CPU, and CoHeat drops edges there."""
toy = cache(toy_split)


def method_of(task, *plugins, **options):
    """One epoch of each stage. The options are the last plugin's."""
    view = toy(task).train
    first, *others = (configure(p, "demo", view, options if p is plugins[-1] else {}) for p in plugins)
    return ConfiguredMethod(first, tuple(others), epoch_cap=1)


def with_partner(task, plugin, partners=NEURAL, **options):
    """A backbone alone, or an enhancer on the first of the partners that takes it."""
    stacks = [[plugin]] if plugin.kind == "backbone" else [[each, plugin] for each in partners.values()]
    methods = (method_of(task, *stack, **options) for stack in stacks)
    return next((each for each in methods if not each.skip_reason(toy(task).train)), None)


def trained(task, method, device="cuda", **settings):
    return train_model(method, toy(task).train, toy(task).valid, FitEnvironment(device, **settings))


def evaluate(model, split):
    """Rank among a few candidates, and build whole bundles."""
    test, view = split.test[:4], split.train
    few = Condition("few", view, test.among(test.targets + test.targets[::-1]))
    with model.scoring(model.private(view)) as scorer:
        measure(scorer, few, [SelectedMetric.named("recall@20")()])
        if view.task == "construction":
            whole = Condition("whole", view, test, asks="sized set")
            measure(scorer, whole, [SelectedMetric.named("f1")()], model.backbone.composer(view, scorer))


def same_in_each_row(like):
    """The devices draw noise in other ways, and for other rows."""
    row = torch.arange(like.shape[-1], device=like.device) * 40503 % 2**16 - 2**15
    return row.short().expand(like.shape).clone()


def check(task, method):
    view, queries = toy(task).train, toy(task).test.queries

    def reloaded(device):
        again = Model(method, view, model.derived, device)
        again.load_state(state)
        return scores_of(again, view, queries)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(functional, "uniform_integers", same_in_each_row)
        with mock_gpu():
            model, report = trained(task, method)
            evaluate(model, toy(task))
            scores, state = scores_of(model, view, queries), model.state()
            assert_array_equal(reloaded(GPU), scores)
        assert_allclose(reloaded(CPU), scores, rtol=1e-4, atol=1e-4)
        expected, expected_report = trained(task, method, "cpu", fresh=True)
        assert_allclose(report.curves.losses, expected_report.curves.losses, rtol=2e-3)
        assert_allclose(scores, scores_of(expected, view, queries), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "task"), [(n, task) for n, p in NEURAL.items() for task in p.tasks])
def test_backbone(name, task):
    check(task, method_of(task, NEURAL[name]))


@pytest.mark.parametrize(("name", "task"), [(n, task) for n, p in ENHANCERS.items() for task in p.tasks])
def test_enhancer(name, task):
    check(task, with_partner(task, ENHANCERS[name]))
    # A baseline's scores come from the host, while its enhancers are on the GPU.
    baselines = {n: plugin for n, plugin in BACKBONES.items() if plugin.baseline}
    if method := with_partner(task, ENHANCERS[name], baselines):
        check(task, method)


def other_branches():
    """Each other value of a switch or a choice, on the first plugin that has that option."""
    found = {}
    for name, plugin in (NEURAL | ENHANCERS).items():
        for option, field in options_class(plugin).model_fields.items():
            choices = [each for each in get_args(field.annotation) if isinstance(each, str)]
            for value in {False, True} if field.annotation is bool else choices:
                if value != field.default:
                    found.setdefault(f"{option}={value}", (name, {option: value}))
    found["deep and sampled"] = "clhe", {"bundle_depth": 2, "item_depth": 2, "sampled_candidates": 5}
    return [pytest.param(*case, id=label) for label, case in found.items()]


@pytest.mark.parametrize(("name", "options"), other_branches())
def test_other_options(name, options):
    plugin = (NEURAL | ENHANCERS)[name]
    with mock_gpu():
        trained(plugin.tasks[0], with_partner(plugin.tasks[0], plugin, **options))


@pytest.mark.parametrize("name", NEURAL)
def test_a_step_seldom_waits_for_the_gpu(name):
    task = NEURAL[name].tasks[0]
    view, step = toy(task).train, nn.Step(1, False, False)
    with mock_gpu() as waits:
        backbone = Model(method_of(task, NEURAL[name]), view, {}, GPU).backbone
        sampler = backbone.sampler(view)
        for first in (True, False):  # the first step moves the graphs
            waits.clear()
            backbone.before_step(step._replace(first=first))
            backbone.loss(next(iter(sampler))).backward()
    assert waits.total() <= MOST_WAITS.get(name, 4), +waits


def test_an_interrupted_fit_resumes(monkeypatch):
    def interrupt(name, done, most):
        epochs.append(done)
        if epochs == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    task, epochs = "recommendation", []
    method = replace(method_of(task, NEURAL["dcbr"], ENHANCERS["rdiffbr"]), epoch_cap=2)
    with mock_gpu():
        with pytest.raises(KeyboardInterrupt):
            trained(task, method, on_epoch=interrupt)
        trained(task, method, on_epoch=interrupt)
    assert epochs[2] == 2


MIX_UPS = {
    "two devices": lambda x: x * torch.ones(x.shape),
    "index of the host's tensor": lambda x: x * torch.ones(9)[x.argsort()].to(x),
    "NumPy": lambda x: x * x.detach().numpy().sum(),
    "generator": lambda x: x + torch.rand(1, device=x.device, generator=torch.Generator()),
    "deterministic": lambda x: x.cumsum(0),
    "backward": lambda x: _HostGradient.of(x),
}


class _HostGradient(nn.Operation):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.ones(gradient.shape)


@pytest.mark.parametrize("fault", [None, *MIX_UPS])
def test_a_planted_mix_up_is_found(fault):
    class Toy(nn.NeuralBackbone):
        name, revision = "toy", 1

        def __init__(self, options, view):
            super().__init__(options, view)
            self.users, self.bundles = nn.table(view.users, 4), nn.table(view.bundles, 4)

        def loss(self, batch):
            return MIX_UPS.get(fault, torch.clone)(self.users[0]).sum()

        def scorer(self, view):
            return nn.dot_scorer(self.users, self.bundles)

    method = method_of("recommendation", Toy)
    with pytest.raises(DeviceError) if fault else nullcontext():
        check("recommendation", method)
    trained("recommendation", method, "cpu", fresh=True)


@pytest.mark.parametrize("sizes", [[0, 9, 0, 3, 1, 4, 0], [4, 4], [0, 0]])
def test_long_and_empty_rows_with_repeated_and_unsorted_columns(sizes, monkeypatch):
    monkeypatch.setattr(with_torch, "_PIECE", 4)
    monkeypatch.setattr(with_torch, "_GATHERED", 15)
    starts, columns = torch.tensor(np.cumsum([0, *sizes])).int(), torch.randint(5, (sum(sizes),)).int()
    inputs = torch.randn(len(sizes), 3), torch.randn(6, 3)

    def results(device):
        edges = nn.Edges(starts.to(device), columns.to(device), 6)
        left, right = (each.to(device).requires_grad_() for each in inputs)
        found = edges.sum(edges.softmax(edges.dots(left, right)), right)
        return [each.cpu() for each in (found, *torch.autograd.grad(found.square().sum(), (left, right)))]

    with mock_gpu():
        found = results(GPU)
    assert_close(found, results(CPU), rtol=1e-4, atol=1e-4)


def test_a_gpu_is_asked_for_deterministic_kernels():
    with mock_gpu(), FitEnvironment("cuda").entered():
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_peak_counts_the_gpus_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: device.index * 2**40)
    with PeakMemory(torch.device("cuda:1")) as both, PeakMemory(CPU) as host:
        pass
    assert both.mib - host.mib == pytest.approx(2**20, abs=100)
