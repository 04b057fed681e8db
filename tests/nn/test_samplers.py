import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from bundlebench import nn
from bundlebench.interfaces import View
from bundlebench_plugins.recommendation.parts.samplers import DistinctNegatives, HardNegatives

CPU = torch.device("cpu")


def view_of(bought, user_item=None, bundle_item=None):
    users, bundles = np.shape(bought)
    parts = (
        bought,
        np.ones((users, 1)) if user_item is None else user_item,
        np.ones((bundles, 1)) if bundle_item is None else bundle_item,
    )
    return View("recommendation", *(csr_array(np.array(part, "f4")) for part in parts))


def draws(sampler, epochs):
    torch.manual_seed(0)
    batches = [batch for _ in range(epochs) for batch in sampler]
    return torch.cat([batch.user for batch in batches]).cpu(), torch.cat(
        [batch.bundle for batch in batches]
    ).cpu()


def test_negatives_are_uniform_over_the_other_bundles(device):
    bought = np.array([[1, 0, 0, 1, 1, 0], [0, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0]])
    users, bundles = draws(nn.PairSampler(csr_array(bought), 3, device), 300)
    assert np.bincount(users).tolist() == [900, 1500]
    assert bought[users, bundles[:, 0]].all()
    assert np.bincount(bundles[users == 0, 1]) / 900 == pytest.approx(
        [0, 1 / 3, 1 / 3, 0, 0, 1 / 3], abs=0.05
    )
    assert (bundles[users == 1, 1] == 0).all()


@pytest.mark.parametrize(
    ("size", "drop_last", "expected"), [(4, False, [4, 4, 2]), (4, True, [4, 4]), (99, True, [10])]
)
def test_a_short_last_batch_is_dropped_unless_it_is_the_only_one(size, drop_last, expected):
    sampler = nn.PairSampler(csr_array(np.eye(10)), size, CPU, drop_last)
    assert [len(batch.user) for batch in sampler] == expected
    assert len(sampler) == len(expected)


def test_distinct_negatives_also_end_where_too_few_are_left():
    bought = np.arange(40) < np.array([[2], [28], [37]])
    users, bundles = draws(DistinctNegatives(view_of(bought), 16, CPU, 8), 100)
    negatives = bundles[:, 1:]
    assert not bought[users[:, None], negatives].any()
    assert {(int(user), len(row.unique())) for user, row in zip(users, negatives, strict=True)} == {
        (0, 8),
        (1, 8),
        (2, 3),
    }
    assert np.bincount(negatives[users == 0].flatten())[2:] == pytest.approx(1600 / 38, rel=0.5)


def test_hard_negatives_follow_the_stated_mix():
    # Bundles 1-30 share an item with the user's history, and 70-99 with the positive, which is bundle 99.
    items = np.zeros((100, 2))
    items[1:31, 0] = items[70:, 1] = 1
    bought = np.tile(np.arange(100) == 99, (2000, 1))
    _, bundles = draws(HardNegatives(view_of(bought, [[1, 0]] * 2000, items), 500, CPU), 2)
    shares = [
        float(((low <= bundles[:, 1]) & (bundles[:, 1] < high)).float().mean())
        for low, high in ((1, 31), (70, 99), (99, 100))
    ]
    assert shares == pytest.approx([0.45 + 0.15 * 30 / 99, 0.40 + 0.15 * 29 / 99, 0], abs=0.025)


def test_long_bundles_are_cut_as_inputs_but_not_as_targets():
    bundles = np.arange(300) < np.array([[0], [3], [250]])
    (batch,) = nn.BundleSampler(csr_array(bundles), 8, CPU)
    assert sorted(batch.inputs.sizes.tolist()) == [3, 200]
    assert sorted(batch.targets.sizes.tolist()) == [3, 250]
    longest = batch.inputs.members[batch.inputs.sizes.argmax()]
    assert (longest.diff() > 0).all()
    assert 200 < longest.max() < 250
