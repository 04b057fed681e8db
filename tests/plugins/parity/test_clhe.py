"""CLHE against the outputs of its released code."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from bundlebench.interfaces import Bundles, Queries, Sets, View
from bundlebench_plugins.construction import clhe

FILE = np.load(Path(__file__).with_name("clhe.npz"))


def as_matrix(key):
    return csr_array((FILE[key][..., None] == np.arange(30)).any(1).astype("f4"))


VIEW = View(
    "construction",
    csr_array((1, 8)),
    csr_array(FILE["has_feedback"][None].astype("f4")),
    as_matrix("bundles"),
    features={"media": FILE["m"], "text": FILE["t"], "feedback": FILE["p"]},
)


def build(device, **options):
    keys = {"pool.query": "W_Q", "pool.key": "W_K", "projection.weight": "P.W", "projection.bias": "P.b"}
    for side in ("query", "candidate"):
        keys |= {
            f"{side}.table": f"{side}.v",
            f"{side}.feedback.weight": f"{side}.W",
            f"{side}.feedback.bias": f"{side}.w0",
        }
        keys |= {f"fusions.{side}.query": f"{side}.U_Q", f"fusions.{side}.key": f"{side}.U_K"}
        for modality in ("media", "text"):
            for layer in range(3):
                keys[f"{side}.mlps.{modality}.{2 * layer}.weight"] = f"{side}.MLP_{modality[0]}.W{layer + 1}"
                keys[f"{side}.mlps.{modality}.{2 * layer}.bias"] = f"{side}.MLP_{modality[0]}.b{layer + 1}"
    model = clhe.CLHE(clhe.CLHEOptions(**options), VIEW)
    model.load_state_dict({ours: torch.tensor(FILE[theirs]) for ours, theirs in keys.items()})
    return model.to(device)


def close(value, expected):
    np.testing.assert_allclose(value.detach().cpu(), expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def loss_of(device, monkeypatch):
    """A model's loss on the stored batch, with the stored draws."""

    def sets(key):
        ids = torch.tensor(FILE[key], device=device)
        return Sets(torch.where(ids >= 0, ids, ids[:, :1]), ids >= 0)

    whole = sets("bundles")
    kept = iter(torch.tensor(FILE["MD.keep"], device=device).float()[:, whole.distinct.ids])
    noise = iter(torch.tensor(FILE["FN.noise"], device=device))
    monkeypatch.setattr(clhe, "random_subsets", lambda *_: sets("reduced"))
    monkeypatch.setattr(torch, "rand", lambda *_, **__: next(kept))
    monkeypatch.setattr(torch, "randn_like", lambda _: next(noise))
    return lambda model: model.loss(Bundles(whole, whole))


def test_towers_and_scores(device):
    model = build(device)
    close(model.item_vectors("query"), FILE["g"])
    close(model.candidates(), FILE["f"])
    close(model.scorer(VIEW)(Queries(np.arange(4), as_matrix("queries"))), FILE["scores"])


@pytest.mark.parametrize(
    ("key", "options"),
    [("L_rec", {"item_weight": 0, "bundle_weight": 0}), ("L", {"dropped_become_item_0": True})],
)
def test_loss_and_gradients(device, loss_of, key, options):
    model = build(device, **options)
    loss = loss_of(model)
    loss.backward()
    close(loss, FILE[key])
    close(model.query.table.grad, FILE[f"{key}.grad.query.v"])
    close(model.candidate.table.grad, FILE[f"{key}.grad.candidate.v"])


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("NCE_B.corrected", {"item_weight": 0, "bundle_weight": 1}),
        ("NCE_B.released", {"item_weight": 0, "bundle_weight": 1, "dropped_become_item_0": True}),
        ("NCE_I.MD", {"item_weight": 1, "bundle_weight": 0}),
        ("NCE_I.FN", {"item_weight": 1, "bundle_weight": 0, "item_augmentation": "feature-noise"}),
    ],
)
def test_each_contrastive_term(device, loss_of, key, options):
    close(loss_of(build(device, **options)), FILE["L_rec"] + FILE[key])
