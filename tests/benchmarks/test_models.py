"""An epoch, a fit and a test pass of every method. BUNDLEBENCH_BENCHMARK_SIZES names keys of `SIZES`."""

import os
from dataclasses import replace
from functools import lru_cache
from itertools import count, islice

import pytest
import torch

from bundlebench import nn, registry
from bundlebench.fitting.machine import (
    FitEnvironment,
    PeakMemory,
    choose_device,
    keep_freed_memory,
)
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import Condition
from bundlebench.running.job import evaluate
from bundlebench.running.trial import QueryScores
from tests.benchmarks.sizes import generated, task_of

DEVICE, STEPS = choose_device("auto"), 4
BACKBONES, ENHANCERS = registry.plugins("backbone"), registry.plugins("enhancer")
ENHANCED = {"recommendation": ["crosscbr+rdiffbr"], "construction": ["clhe+diet", "clhe+iid", "clhe+pid"]}
CASES = [
    (size, method)
    for size in os.environ.get("BUNDLEBENCH_BENCHMARK_SIZES", "youshu,food").split(",")
    for method in [name for name, plugin in BACKBONES.items() if task_of(size) in plugin.tasks]
    + ENHANCED[task_of(size)]
]
split_of = lru_cache(1)(generated)


class FirstSteps:
    def __init__(self, sampler):
        self.sampler = sampler

    def __len__(self):
        return len(self.sampler)

    def __iter__(self):
        return islice(self.sampler, STEPS)


class UntrainedTeachers:
    def __init__(self, view):
        self.view = view

    def fit(self, backbone, options):
        return backbone(options, self.view).to(DEVICE)


def recipe_of(size, method):
    view, (first, *others) = split_of(size).train, method.split("+")
    backbone, *enhancers = (
        configure(plugin, size, view) for plugin in [BACKBONES[first], *map(ENHANCERS.get, others)]
    )
    if reason := backbone.plugin.skip(backbone.options, view):
        pytest.skip(reason)
    return ConfiguredMethod(backbone, tuple(enhancers))


def is_neural(method):
    return issubclass(BACKBONES[method.split("+")[0]], nn.NeuralBackbone)


@pytest.fixture(autouse=True)
def as_on_the_command_line(benchmark):
    keep_freed_memory()
    with FitEnvironment(str(DEVICE)).entered(), PeakMemory(DEVICE) as peak:
        yield
    benchmark.extra_info["peak_mib"] = round(peak.mib)


@pytest.mark.parametrize(("size", "method"), [case for case in CASES if is_neural(case[1])])
def test_four_steps_of_an_epoch(benchmark, size, method):
    model = Model(recipe_of(size, method), split_of(size).train, {}, DEVICE)
    backbone, epochs = model.backbone, count(1)
    for enhancer in backbone.enhancers:
        enhancer.prepare(backbone, UntrainedTeachers(model.view))
    stage = backbone.stages(model.view)[0]
    optimisers = [nn.adam(backbone.parameters(), stage.learning_rate, stage.weight_decay)]
    optimisers += filter(None, (enhancer.optimiser() for enhancer in backbone.enhancers))
    short = replace(stage, sampler=FirstSteps(stage.sampler))
    benchmark.extra_info["steps_per_epoch"] = len(stage.sampler)
    benchmark.pedantic(
        lambda: nn.train_epoch(backbone, short, nn.Step(next(epochs), True, False, 0, 100), optimisers, 0),
        rounds=2,
        warmup_rounds=1,
    )
    assert all(torch.isfinite(weights).all() for weights in backbone.parameters())


@pytest.mark.parametrize(("size", "method"), [case for case in CASES if not is_neural(case[1])])
def test_fit(benchmark, size, method):
    split = split_of(size)
    _, facts = benchmark.pedantic(
        train_model,
        (recipe_of(size, method), split.train, split.valid, FitEnvironment(str(DEVICE))),
        rounds=1,
    )
    assert 0 <= facts.validation["recall@20"] <= 1


@pytest.mark.parametrize(("size", "method"), CASES)
def test_test_pass(benchmark, size, method):
    split, recipe, tally = split_of(size), recipe_of(size, method), QueryScores()
    model = (
        Model(recipe, split.train, {}, DEVICE)
        if is_neural(method)
        else train_model(recipe, split.train, split.valid[:64], FitEnvironment(str(DEVICE)))[0]
    )
    metrics = [metric() for metric in registry.plugins("metric").values() if split.train.task in metric.tasks]
    benchmark.pedantic(
        evaluate, (model, [Condition("all", split.train, split.test)], metrics, tally), rounds=1
    )
    assert tally.result("all", ()).queries
