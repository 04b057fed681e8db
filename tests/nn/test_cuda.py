"""Every plugin on a real GPU: a fit repeats itself to the bit, and its model answers alike on the CPU."""

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

from bundlebench import nn
from bundlebench.fitting.model import Model
from bundlebench.testing.toys import scores_of
from tests.nn.test_devices import ENHANCERS, NEURAL, evaluate, other_branches, toy, trained, with_partner

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("error:.*deterministic"),
]
PLUGINS = NEURAL | ENHANCERS


def check(task, method):
    view, queries = toy(task).train, toy(task).test.queries
    model, again = (trained(task, method, fresh=True)[0] for _ in range(2))
    evaluate(model, toy(task))
    assert_array_equal(scores_of(model, view, queries), scores_of(again, view, queries))
    return model


@pytest.mark.parametrize(("name", "task"), [(n, task) for n, p in PLUGINS.items() for task in p.tasks])
def test_plugin(name, task):
    view, queries = toy(task).train, toy(task).test.queries
    model = check(task, with_partner(task, PLUGINS[name]))
    on_cpu = Model(model.method, view, model.derived, torch.device("cpu"))
    on_cpu.load_state(model.state())
    assert_allclose(scores_of(on_cpu, view, queries), scores_of(model, view, queries), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "options"), other_branches())
def test_other_options(name, options):
    task = PLUGINS[name].tasks[0]
    check(task, with_partner(task, PLUGINS[name], **options))


@pytest.mark.parametrize("copies", [100, 100_000])
def test_rows_that_are_taken_often(copies):
    table, ids = torch.randn(50, 8, dtype=torch.float64), (torch.rand(copies) ** 4 * 40).long()

    def gradient(device):
        rows = table.to(device).requires_grad_()
        return torch.autograd.grad(nn.take(rows, ids.to(device)).sin().sum(), rows)[0].cpu()

    assert_close(gradient("cuda"), gradient("cpu"))
