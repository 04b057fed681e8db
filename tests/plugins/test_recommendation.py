"""What the parity fixtures leave out: noise, the corrected forms, and RDiffBR's options."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bundlebench import nn, registry
from bundlebench.testing import fitted, scores_of, toy_split

SPLIT = toy_split("recommendation")
SEVEN = ["bgcn", "midgn", "hypermbr", "crosscbr", "multicbr", "bundlegt", "dcbr"]


def model_of(*names, epochs=2, **options):
    plugins = [registry.find("enhancer" if place else "backbone", name) for place, name in enumerate(names)]
    return fitted(SPLIT, *plugins, options={names[-1]: options}, epochs=epochs)


def scores(model):
    return scores_of(model, SPLIT.train, SPLIT.test.queries)


@pytest.mark.parametrize("name", SEVEN)
def test_rdiffbr_trains_every_backbone_through_its_tap(name):
    plain, idle = scores(model_of(name)), scores(model_of(name, "rdiffbr", weight=0, denoise=False))
    joint, whole = scores(model_of(name, "rdiffbr", denoise=False)), scores(model_of(name, "rdiffbr"))
    np.testing.assert_array_equal(idle, plain)
    assert not np.array_equal(joint, plain)
    assert not np.array_equal(whole, joint)


@pytest.mark.parametrize(
    ("options", "share"), [({}, 0.5), ({"delta": 0.2}, 0.2), ({"residual": False, "depth": 3}, 1)]
)
def test_one_step_of_rdiffbr_mixes_the_vector_with_the_denoisers_output(options, share):
    rdiffbr, clean = model_of("crosscbr", "rdiffbr", **options).enhancers["rdiffbr"], torch.randn(5, 32)
    guess = rdiffbr.denoiser(clean, torch.zeros(5, dtype=torch.long))
    assert_close(rdiffbr.denoised(clean), share * guess + (1 - share) * clean, atol=0.01, rtol=0)


def test_shrink_scales_only_the_item_levels_part_of_the_score():
    whole, half, none = (scores(model_of("crosscbr", "shrink", delta=delta)) for delta in (0, 0.5, 1))
    np.testing.assert_allclose(half, (whole + none) / 2, atol=1e-5)
    assert not np.allclose(whole, none)


def test_multicbrs_noise_has_its_length_and_the_vectors_signs():
    net, vectors = model_of("multicbr").backbone.train(), torch.randn(4000, 32)
    vectors[0] = 0
    noise = net.noised(vectors.clone(), 0.2) - vectors
    assert not noise[0].any()
    assert_close(noise[1:].norm(dim=1), torch.full((3999,), 0.2))
    assert (noise * vectors >= 0).all()
    assert noise[1:].abs().mean().item() == pytest.approx(
        0.2 * torch.nn.functional.normalize(torch.rand(4000, 32)).mean().item(), rel=0.01
    )


def test_crosscbr_drops_edges_anew_just_before_each_epochs_last_batch():
    net, seen = model_of("crosscbr").backbone, []
    for epoch, first, last in [(1, True, False), (1, False, False), (1, False, True), (2, True, False)]:
        net.before_step(nn.Step(epoch, first, last))
        seen.append(net.graphs)
    assert seen[0] is seen[1] is not seen[2] is seen[3]


@pytest.mark.parametrize(
    ("name", "option", "weights"),
    [("midgn", "frozen_items", "items"), ("bundlegt", "frozen_attention", "over_items.0.query")],
)
def test_released_bugs_are_the_default_and_can_be_switched_off(name, option, weights):
    def moves(**options):
        first, later = (
            model_of(name, epochs=epochs, **options).backbone.get_parameter(weights) for epochs in (1, 3)
        )
        return not torch.equal(first, later)

    assert not moves()
    assert moves(**{option: False})


def test_only_midgns_corrected_routing_ignores_the_order_of_users():
    def depends_on_order(**options):
        net = model_of("midgn", **options).backbone.requires_grad_(False)
        net.items *= 20
        before = net.route(net.graphs.intents)
        net.users.copy_(net.users.flip(0))
        flipped = net.build_graphs(replace(SPLIT.train, user_item=SPLIT.train.user_item[::-1]))
        return not torch.allclose(net.route(flipped.intents).flip(0), before, atol=1e-4)

    assert depends_on_order()
    assert not depends_on_order(permuted_weights=False)
