"""Each construction model and add-on against a plain statement of its formula, one bundle at a time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import bundlebench
from bundlebench import nn, registry
from bundlebench.interfaces import Bundles, Dataset, Queries, Tables, column_counts, keep_entries
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.construction.parts.feedback import LightGCN

SPLIT = toy_split("construction")
# Items get very different numbers of users, and some get none.
FEEDBACK = keep_entries(SPLIT.train.user_item, SPLIT.train.user_item.indices % 5 > 0)
VIEW = replace(SPLIT.train, user_item=FEEDBACK)
SPLIT = replace(SPLIT, train=VIEW)
USERS = torch.tensor(column_counts(FEEDBACK))
POPULARITY = USERS / USERS.max()
MATRIX = keep_entries(VIEW.bundle_item[:8], np.arange(40) % 7 < np.arange(40) // 5 + 2)
SETS = nn.padded(MATRIX, torch.device("cpu"))
BATCH, LISTS = Bundles(SETS, SETS), [row.tolist() for row in np.split(MATRIX.indices, MATRIX.indptr[1:-1])]


def model_of(*names, epochs=1, **options):
    plugins = [registry.find("enhancer" if place else "backbone", name) for place, name in enumerate(names)]
    return fitted(SPLIT, *plugins, options={names[-1]: options}, epochs=epochs)


def views(tower):
    features = {name: torch.tensor(rows) for name, rows in VIEW.features.items()}
    content = sum(F.normalize(tower.mlps[name](F.normalize(features[name]))) for name in ("media", "text"))
    return (
        content,
        tower.table,
        torch.where(USERS[:, None] > 0, tower.feedback(features["feedback"]), content),
    )


def summed(tower):
    content, own, feedback = views(tower)
    return content + F.normalize(own) + F.normalize(feedback)


def attend(rows, module):
    for _ in range(module.depth):
        rows = ((rows @ module.query) @ (rows @ module.key).T / rows.shape[1] ** 0.5).softmax(1) @ rows
    return rows.mean(0)


def pooled(module, items):
    return torch.stack(
        [attend(F.layer_norm(items[members], items.shape[1:], eps=1e-9), module) for members in LISTS]
    )


def check(model, queries, candidates, loss=True):
    scores = queries @ candidates.T
    assert_close(
        torch.tensor(scores_of(model, VIEW, Queries(np.arange(8), MATRIX))), scores, rtol=1e-4, atol=1e-4
    )
    if loss:
        assert_close(model.backbone.loss(BATCH), likelihood(scores), rtol=1e-4, atol=1e-4)


def likelihood(scores):
    return -torch.stack(
        [row[members].mean() for row, members in zip(scores.log_softmax(1), LISTS, strict=True)]
    ).mean()


def means(items):
    return torch.stack([items[members].mean(0) for members in LISTS])


@pytest.mark.parametrize("scale", [1, 3])
def test_multidae(scale):
    net = (model := model_of("multidae", scale=scale)).backbone
    check(model, means(scale * summed(net.query)), scale * summed(net.candidate))


class Pairs(Dataset):
    """No item is in two bundles, so only content says which belong together."""

    name, synthetic = "pairs", True

    def load(self, data_dir):
        items, random = np.arange(1200), np.random.default_rng(0)
        text = random.normal(size=(60, 32))[items // 2 % 60] + 0.3 * random.normal(size=(1200, 32))
        return Tables(
            bundle_item=pd.DataFrame({"bundle": items // 2, "item": items}),
            items=pd.DataFrame({"item": items}),
            features={"text": text.astype("float32")},
        )


@pytest.mark.parametrize("backbone", ["multivae", "bilstm"])
def test_content_alone_is_learnt_under_the_defaults(backbone, tmp_path):
    """A query's theme has 19 other items, so chance is 0.02 and the best recall is 1."""
    frame = bundlebench.run(Pairs, backbone, baselines=False, out=tmp_path)
    assert frame.query("metric == 'recall@20'").value.item() > 0.8


def test_multivae(monkeypatch):
    net = (model := model_of("multivae", kl_weight=0.2)).backbone
    mean, log_variance = means(summed(net.query)).chunk(2, 1)
    check(model, mean, summed(net.candidate), loss=False)
    noise = torch.randn(mean.shape)
    monkeypatch.setattr(torch, "randn_like", lambda _: noise)
    posterior = torch.distributions.Normal(mean, log_variance.exp().sqrt())
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1).mean()
    assert_close(
        net.loss(BATCH),
        likelihood((mean + posterior.stddev * noise) @ summed(net.candidate).T) + 0.2 * divergence,
    )


def test_a_catalogue_in_blocks_has_the_same_content_vectors_and_gradients(monkeypatch):
    net = model_of("multidae").backbone
    weights = list(net.candidate.mlps.parameters())
    monkeypatch.setattr("bundlebench_plugins.construction.parts.tower.MOST_ROWS_KEPT", 10)
    monkeypatch.setattr("bundlebench_plugins.construction.parts.tower.BLOCK", 7)
    found, expected = 2 * net.candidate.content(net.features, None), views(net.candidate)[0]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(rows.sin().mean(), weights) for rows in (found, expected)))


def test_bilstm():
    net = (model := model_of("bilstm")).backbone
    lstm = torch.nn.LSTM(net.options.width, net.options.width, num_layers=2, bidirectional=True)
    lstm.load_state_dict(
        {
            name.replace("l0", f"l{layer}{suffix}"): weights
            for suffix, direction in (("", net.rightward), ("_reverse", net.leftward))
            for layer in range(2)
            for name, weights in direction[layer].state_dict().items()
        }
    )
    queries = torch.stack([net.output(lstm(summed(net.query)[members])[0][-1]) for members in LISTS])
    check(model, queries, summed(net.candidate))


def test_hypergraph():
    net, x = (model := model_of("hypergraph")).backbone, torch.tensor(VIEW.bundle_item.toarray())
    scale = (x.T @ x).sum(1).clamp_min(1).rsqrt()
    items = (scale[:, None] * (x.T @ x) * scale) @ summed(net.query)
    check(
        model,
        torch.stack([items[members].sum(0) / len(members) ** 0.5 for members in LISTS]),
        summed(net.candidate),
    )


@pytest.mark.parametrize("depth", [1, 3])
def test_transformer(depth):
    net = (model := model_of("transformer", bundle_depth=depth)).backbone
    check(model, pooled(net.pool, summed(net.query)), summed(net.candidate))


@pytest.mark.parametrize("off", [None, "content", "id", "feedback"])
def test_clhe_deeper_and_without_each_view(off):
    model = model_of("clhe", item_depth=2, item_weight=0, bundle_weight=0, **({off: False} if off else {}))
    net, features = model.backbone, {name: torch.tensor(rows) for name, rows in VIEW.features.items()}

    def fused(side, item):
        tower, rows = getattr(net, side), []
        if off != "content":
            rows.append(
                sum(F.normalize(mlp(F.normalize(features[name])))[item] for name, mlp in tower.mlps.items())
            )
        if off != "feedback":
            rows += [tower.feedback(features["feedback"][item])] if USERS[item] else rows[:1]
        if off != "id":
            rows.append(tower.table[item])
        return attend(F.normalize(torch.stack(rows)), net.fusions[side])

    query, candidate = (
        torch.stack([fused(side, item) for item in range(96)]) for side in ("query", "candidate")
    )
    check(model, pooled(net.pool, query), candidate)


def test_clhes_reduced_view_and_its_frozen_pool():
    net = model_of("clhe", frozen_pool=True).backbone
    reduced = net.reduced(SETS)
    assert reduced.sizes.tolist() == [
        min(round(0.5 * len(members) + 0.5), len(members) - 1) for members in LISTS
    ]
    assert all(
        set(row[real].tolist()) < set(members)
        for row, real, members in zip(reduced.members, reduced.real, LISTS, strict=True)
    )
    assert torch.equal(net.pool.query, model_of("clhe", frozen_pool=True, epochs=3).backbone.pool.query)


def added_loss(model):
    (enhancer,) = model.backbone.enhancers
    enhancer.enter("train", 0)
    model.backbone.loss(BATCH)
    return enhancer.loss(torch.tensor(3.0), BATCH)


@pytest.mark.parametrize("distil", ["logits", "feature", "both"])
def test_diet(distil):
    model = model_of("multidae", "diet", distil=distil, weight=1.5, temperature=3)
    net, diet = model.backbone, model.enhancers["diet"]
    teacher = diet.teach.__self__
    taught, learnt = pooled(teacher.pool, teacher.items), pooled(diet.pool, views(net.query)[0] / 2)
    q_t, q_c = (
        (taught @ teacher.items.T / 3).softmax(1),
        (learnt @ views(net.candidate)[0].T / 2 / 3).softmax(1),
    )
    logits, feature = (
        9 * (q_t * (q_t / q_c).log()).sum() / 8,
        (1 - F.cosine_similarity(taught, learnt)).mean(),
    )
    assert_close(
        added_loss(model), 3 + 1.5 * {"logits": logits, "feature": feature, "both": logits + feature}[distil]
    )


@pytest.mark.parametrize("similarity", ["euclidean", "dot", "kl"])
def test_diets_other_similarities_train(similarity):
    cosine, other = (
        model_of("multidae", "diet", distil="feature", similarity=name, epochs=2)
        for name in ("cosine", similarity)
    )
    assert not torch.equal(cosine.backbone.candidates(), other.backbone.candidates())


def squared_correlation(candidates):
    return torch.corrcoef(torch.cat([POPULARITY[None], candidates.T]))[0, 1:].square().mean()


def test_iid():
    model = model_of("multidae", "iid", gamma=2)
    candidates = summed(model.backbone.candidate)
    unit = F.normalize(candidates, dim=0)
    overlap = (unit.T @ unit - torch.eye(unit.shape[1])).square().mean()
    assert_close(added_loss(model), 3 + 0.4 * overlap + 2 * squared_correlation(candidates))


def test_iid_lowers_the_correlation_with_popularity():
    plain, debiased = (
        model_of(*names, epochs=None).backbone.candidates() for names in (["multidae"], ["multidae", "iid"])
    )
    assert squared_correlation(debiased) < 0.7 * squared_correlation(plain)


def test_pid_fights_its_probe(monkeypatch):
    model, negatives = model_of("multidae", "pid"), torch.arange(len(SETS.distinct.ids))
    probe, learnt = model.enhancers["pid"].probe, summed(model.backbone.candidate)[:, :-1]

    def error():
        return sum(
            (probe(learnt)[ids, 0] - POPULARITY[ids]).square().mean()
            for ids in (SETS.distinct.ids, negatives)
        )

    monkeypatch.setattr(torch, "randint", lambda *_, **__: negatives)
    before, loss = error(), added_loss(model)
    assert error() < before
    assert_close(loss, 0.8 * 3 - 0.2 * error())
    assert model.backbone.candidate.table.grad is None, "the probe's own step must not reach the model"


def test_pid_ranks_with_popularity_in_validation_and_without_it_at_test_time():
    net = (model := model_of("multidae", "pid")).backbone
    queries = means(summed(net.query))
    check(model, queries[:, :-1], summed(net.candidate)[:, :-1], loss=False)
    with model.scoring(model.view, "valid") as scorer:
        valid = scorer(Queries(np.arange(8), MATRIX))
    assert_close(valid, queries[:, :-1] @ summed(net.candidate)[:, :-1].T + queries[:, -1:] * POPULARITY)


def test_lightgcn_is_the_mean_of_three_layers():
    view = toy_split("recommendation").train
    net, x = LightGCN(nn.TrainingOptions(), view), torch.tensor(view.user_bundle.toarray())
    square = torch.cat([F.pad(x, (60, 0)), F.pad(x.T, (0, 90))])
    square /= (square.sum(0) * square.sum(1, keepdim=True)).clamp_min(1).sqrt()
    start = torch.cat([net.users, net.items])
    assert_close(torch.cat(net.encode(net.graph)[0]), (start + square @ start + square @ square @ start) / 3)


def test_the_sampled_softmax_estimates_the_whole_one():
    net = model_of("multidae").backbone
    whole = net.loss(BATCH).item()

    def sampled(count):
        net.options = net.options.model_copy(update={"sampled_candidates": count})
        return net.loss(BATCH).item()

    assert sampled(1000) == pytest.approx(whole)
    assert np.mean([sampled(20) for _ in range(600)]) == pytest.approx(whole, abs=0.03)


@pytest.mark.parametrize("enhancer", ["diet", "iid", "pid"])
def test_enhancers_work_on_sampled_candidates_in_bfloat16(enhancer):
    plugins = registry.find("backbone", "clhe"), registry.find("enhancer", enhancer)
    options = {"clhe": {"sampled_candidates": 5, "bfloat16": True, "batch_size": 16}}
    assert np.isfinite(
        scores_of(fitted(SPLIT, *plugins, options=options, epochs=1), VIEW, SPLIT.test.queries)
    ).all()
