"""What the parity fixtures leave out: noise, the corrected forms, and RDiffBR's options."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bundlebench import nn, registry
from bundlebench.fitting.method import ConfiguredPlugin
from bundlebench.interfaces import keep_entries
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.construction.parts import feedback
from bundlebench_plugins.recommendation import coheat, dcbr, lightgcn
from bundlebench_plugins.recommendation.parts import contrasts, item_graphs

SPLIT = toy_split("recommendation")
COLD = replace(
    SPLIT.train, user_bundle=keep_entries(SPLIT.train.user_bundle, SPLIT.train.user_bundle.indices % 5 > 0)
)
"""Every fifth bundle has no user."""
TAPPED = ["bgcn", "midgn", "hypermbr", "crosscbr", "multicbr", "bundlegt", "dcbr", "coheat", "bunca"]


def model_of(*names, epochs=2, **options):
    plugins = [registry.find("enhancer" if place else "backbone", name) for place, name in enumerate(names)]
    return fitted(SPLIT, *plugins, options={names[-1]: options}, epochs=epochs)


def scores(model):
    return scores_of(model, SPLIT.train, SPLIT.test.queries)


@pytest.mark.parametrize("name", TAPPED)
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


def test_coheat_drops_edges_anew_at_every_step():
    net, seen = model_of("coheat").backbone, set()
    for first, last in [(True, False), (False, False), (False, True), (True, False)]:
        net.before_step(nn.Step(1, first, last))
        seen.add(net.graphs.mean_of_items.matrix.indices.tobytes())
    assert len(seen) == 4


def test_coheat_keeps_the_temperature_of_its_best_epoch_under_a_cap(monkeypatch):
    recalls = iter([0.1, 0.3, 0.2, 0.1, 0.3])
    monkeypatch.setattr(
        "bundlebench.fitting.training.validate",
        lambda *_: dict.fromkeys(("recall@20", "ndcg@20"), next(recalls)),
    )
    model = model_of("coheat", epochs=4, validate_every=1)
    assert model.state()["backbone/temperature"] == pytest.approx(1e4 ** (2 / 4))


@pytest.mark.parametrize("cold_negatives", [True, False])
def test_coheat_can_keep_cold_bundles_out_of_training(cold_negatives):
    net = coheat.CoHeat(coheat.CoHeatOptions(cold_negatives=cold_negatives), COLD)
    (batch,) = net.sampler(COLD)
    bought = torch.tensor(COLD.user_bundle.toarray())[batch.user[:, None], batch.bundle]
    assert bought.tolist() == [[1, 0]] * COLD.user_bundle.nnz
    assert (batch.bundle % 5 == 0).any() == cold_negatives


@pytest.mark.parametrize("fused", [False, True])
def test_uniformity_with_repeats_merged_and_a_zero_row(fusing, fused):
    fusing(fused)
    torch.manual_seed(0)
    x, counts = nn.normalise(torch.randn(50, 4)), torch.randint(1, 4, (50,))
    x[3] = 0
    x.requires_grad_()
    fast = contrasts.uniformity(x, counts)
    plain = torch.pdist(x.repeat_interleave(counts, 0)).square().mul(-2).exp().mean().log()
    assert_close(fast, plain)
    assert_close(torch.autograd.grad(3 * fast, x), torch.autograd.grad(3 * plain, x))
    assert contrasts.uniformity(x[:1], torch.tensor([1])) == 0


def test_bunca_redraws_every_graph_but_the_mean_of_a_users_items():
    net, drawn = model_of("bunca").backbone, []
    for epoch in (1, 2):
        net.before_step(nn.Step(epoch, False, True))
        drawn.append(net.graphs)
    whole = net.build_graphs(SPLIT.train)
    for name in whole._fields[1:]:
        first, second, undropped = (
            getattr(graph, "to_left", graph).matrix
            for graph in (getattr(each, name) for each in (*drawn, whole))
        )
        assert first.nnz / undropped.nnz == pytest.approx(0.8, abs=0.1)
        assert bool((first != second).nnz) == (name != "mean_of_users_items")


def test_buncas_item_graph_follows_changed_bundles():
    net = model_of("bunca").backbone
    emptied = replace(SPLIT.train, bundle_item=keep_entries(SPLIT.train.bundle_item, np.zeros(450, bool)))
    assert len(net.build_graphs(SPLIT.train).overlaps.items_by_bundles.items)
    assert not len(net.build_graphs(emptied).overlaps.items_by_bundles.items)


@pytest.mark.parametrize("least", [1, 3, 99])
def test_shared_columns_are_counted_in_blocks(least, monkeypatch):
    monkeypatch.setattr(item_graphs, "_BLOCK", 700)
    z = SPLIT.train.bundle_item
    np.testing.assert_array_equal(item_graphs.sharing(z, least).toarray(), (z @ z.T).toarray() >= least)


@pytest.mark.parametrize("layers", [1, 3])
def test_lightgcn_against_its_dense_formula(layers):
    torch.manual_seed(0)
    net = lightgcn.LightGCN(lightgcn.LightGCNOptions(layers=layers, penalty=0.3), COLD)
    x, square = torch.tensor(COLD.user_bundle.toarray()), torch.zeros(150, 150)
    square[:60, 60:], square[60:, :60] = x, x.T
    square /= (square.sum(1, keepdim=True) * square.sum(0)).clamp_min(1).sqrt()
    tables = torch.cat([net.users, net.bundles])
    mean = sum(square.matrix_power(layer) @ tables for layer in range(layers + 1)) / (layers + 1)
    expected = mean[:60] @ mean[60:].T
    assert_close(net.scorer(COLD)(SPLIT.test.queries), expected)

    (batch,) = net.sampler(COLD)
    positive, negative = expected[batch.user[:, None], batch.bundle].T
    squares = tables[torch.column_stack([batch.user, 60 + batch.bundle])].square().sum((1, 2))
    plain, loss = (0.3 * squares / 2 - (positive - negative).sigmoid().log()).mean(), net.loss(batch)
    assert_close(loss, plain)
    gradients = (torch.autograd.grad(each, [net.users, net.bundles]) for each in (loss, plain))
    assert_close(*gradients, rtol=1e-4, atol=1e-8)


def test_lightgcn_never_shares_a_fit_with_the_feedback_features_model_of_that_name():
    ours = ConfiguredPlugin.of(lightgcn.LightGCN, lightgcn.LightGCNOptions(layers=2), COLD)
    theirs = ConfiguredPlugin.of(feedback.LightGCN, nn.TrainingOptions(), COLD)
    # An identity lists every option, so no values can make these two equal.
    assert ours.identity[-1].keys() != theirs.identity[-1].keys()


@pytest.mark.parametrize(("users", "bundles", "hidden"), [(40, 30, 5), (4, 3, 21)])
def test_dcbrs_squared_guess_against_the_product_itself(users, bundles, hidden):
    h, w = (torch.randn(rows, hidden, dtype=torch.float64, requires_grad=True) for rows in (users, bundles))
    found, expected = 3 * dcbr.squares(h, w), 3 * (h @ w.T).square().sum()
    assert_close(*((each, torch.autograd.grad(each, (h, w))) for each in (found, expected)))
