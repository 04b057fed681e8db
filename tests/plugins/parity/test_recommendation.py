"""Each recommendation model against the outputs of its released code."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from bundlebench.interfaces import Enhancer, Options, Pairs, Queries, View
from bundlebench.nn import Bipartite, Sparse, Step
from bundlebench_plugins.enhancers.rdiffbr import RDiffBR, RDiffBROptions
from bundlebench_plugins.recommendation import (
    bgcn,
    bunca,
    bundlegt,
    coheat,
    crosscbr,
    dcbr,
    hypermbr,
    midgn,
    multicbr,
)

HERE = Path(__file__).parent
PROBLEM = np.load(HERE / "problem.npz")


class Spy(Enhancer):
    needs = ("item_level_bundles",)

    def tap(self, name, values, ids):
        self.seen.append(values)
        return values


class Case:
    """One fixture, under one bundle-item graph and one setting."""

    def __init__(self, name, graph, device, prefix="", atol=1e-5):
        self.file, self.device, self.prefix, self.atol = np.load(HERE / f"{name}.npz"), device, prefix, atol
        self.suffix = "_Z2" if graph == "Z2" else ""
        self.view = View(
            "recommendation", *(csr_array(PROBLEM[key].astype("f4")) for key in ("X", "Y", graph))
        )

    def __getitem__(self, key):
        value = self.file[self.prefix + key if self.prefix + key in self.file else key]
        return value.item() if value.ndim == 0 else torch.tensor(value, device=self.device)

    def options(self, **names):
        return {
            name: self[key] if np.isscalar(self[key]) else self[key].tolist() for name, key in names.items()
        }

    def build(self, model, weights={}):  # noqa: B006
        tables = {"users": self["E_u"], "bundles": self["E_b"], "items": self["E_i"]}
        assert not model.load_state_dict(tables | weights, strict=False).unexpected_keys
        return model.to(self.device).eval()

    def denoiser(self):
        layers = {"time": "time", "first": "in", "rest.0": "out"}
        weights = {f"denoiser.{layer}.weight": self[f"W_{key}"].T for layer, key in layers.items()}
        return weights | {f"denoiser.{layer}.bias": self[f"c_{key}"] for layer, key in layers.items()}

    def batch(self, negatives="neg"):
        bundles = np.column_stack([PROBLEM["pos"], PROBLEM[negatives]])
        return Pairs(
            torch.tensor(PROBLEM["user"], device=self.device), torch.tensor(bundles, device=self.device)
        )

    def close(self, value, key, suffix=None):
        expected = torch.as_tensor(self[key + (self.suffix if suffix is None else suffix)]).cpu().numpy()
        actual = value.detach().cpu().numpy().reshape(expected.shape)
        np.testing.assert_allclose(
            actual, expected, rtol=1e-4, atol=self.atol * abs(expected).max(), err_msg=key
        )

    def check_scores(self, model, tapped="H"):
        spy = Spy(Options(), self.view, {})
        spy.seen, model.enhancers = [], [*model.enhancers, spy]
        self.close(model.scorer(self.view)(Queries(np.arange(24), self.view.user_bundle)), "scores")
        self.close(torch.stack(spy.seen), tapped)

    def check_loss(self, model, loss):
        self.close(loss, "loss")
        loss.backward()
        for table, key in ((model.users, "E_u"), (model.bundles, "E_b"), (model.items, "E_i")):
            if f"grad_{key}" in self.file:
                self.close(table.grad, f"grad_{key}")
            else:
                assert table.grad is None

    def check(self, model, negatives="neg"):
        self.check_scores(model)
        self.check_loss(model, model.loss(self.batch(negatives)))


@pytest.fixture(params=[("Z", False), ("Z2", False), ("Z2", True)], ids=["Z", "Z2", "Z2, fused"])
def case(request, device, fusing):
    graph, fused = request.param
    fusing(fused)
    return lambda name, **settings: Case(name, graph, device, **settings)


def build_crosscbr(case):
    options = crosscbr.CrossCBROptions(
        **case.options(layers="L", contrast_weight="lambda_c", temperature="tau")
    )
    return case.build(crosscbr.CrossCBR(options, case.view))


def test_crosscbr(case):
    case = case("crosscbr")
    case.check(build_crosscbr(case))


@pytest.mark.parametrize("prefix", ["", "alt_"])
def test_crosscbr_with_rdiffbr(case, prefix, monkeypatch):
    case = case("crosscbr_rdiffbr", prefix=prefix)
    options = case.options(
        steps="T", inference_steps="T_prime", weight="lambda", delta="delta", noise_scale="s"
    )
    enhancer = RDiffBR(RDiffBROptions(**options), case.view, {"item_level_bundles": 64}).to(case.device)
    enhancer.load_state_dict(case.denoiser())
    model, batch = build_crosscbr(case), case.batch()
    model.enhancers, enhancer.generator = [enhancer], torch.Generator(case.device)

    enhancer.enter("train", 0)
    monkeypatch.setattr(torch, "randint", lambda *_, **__: case["t"])
    monkeypatch.setattr(torch, "randn", lambda *_, **__: case["xi"])
    case.check_loss(model, enhancer.loss(model.loss(batch), batch))

    enhancer.enter("test", 0)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: case["xi_test"])
    case.check_scores(model, "H_hat")


def test_bgcn(case):
    case = case("bgcn")
    weights = {}
    for level in ("item", "bundle"):
        for number, layer in ((1, "first"), (2, "second")):
            weights[f"{level}_level.{layer}.weight"] = case[f"W{number}_{level}"].T
            weights[f"{level}_level.{layer}.bias"] = case[f"c{number}_{level}"]
    options = bgcn.BGCNOptions(**case.options(penalty="penalty", batch_size="penalty_divisor"))
    case.check(case.build(bgcn.BGCN(options, case.view), weights))


def test_midgn(case):
    case = case("midgn")
    options = midgn.MIDGNOptions(**case.options(penalty="penalty", batch_size="penalty_divisor"))
    case.check(case.build(midgn.MIDGN(options, case.view)))


def test_hypermbr(case):
    case = case("hypermbr", atol=1e-4)
    weights = {
        f"{level}_level.{layer}": case[f"W{number}_{level}"]
        for level in ("item", "bundle")
        for number, layer in ((1, "first"), (2, "second"))
    }
    model = case.build(hypermbr.HyperMBR(hypermbr.HyperMBROptions(), case.view), weights)
    model.before_step(Step(case["epoch"], True, False))
    case.check(model, "negs")


THREE_VIEWS = {
    "user_bundle_layers": "w_UB",
    "user_item_layers": "w_UI",
    "bundle_item_layers": "w_BI",
    "temperature": "tau",
}


def test_multicbr(case):
    case = case("multicbr")
    options = multicbr.MultiCBROptions(
        **case.options(view_weights="mu", contrast_weight="lambda_c", **THREE_VIEWS)
    )
    case.check(case.build(multicbr.MultiCBR(options, case.view)))


@pytest.mark.parametrize("prefix", ["", "alt_"])
def test_bundlegt(case, prefix):
    case = case("bundlegt", prefix=prefix)
    options = case.options(
        layers="L",
        attention_share="alpha",
        normalised_feedback="norm",
        items_per_bundle="n_b",
        bundles_per_user="n_u",
        penalty="lambda",
    )
    weights = {
        f"{ours}.{layer}.{matrix}": case[f"W_{matrix[0]}_{theirs}"][layer]
        for ours, theirs in (("over_items", "bundle"), ("over_bundles", "user"))
        for matrix in ("query", "key")
        for layer in range(case["L"])
    }
    case.check(case.build(bundlegt.BundleGT(bundlegt.BundleGTOptions(**options), case.view), weights))


def test_dcbr(case, monkeypatch):
    case = case("dcbr")
    options = case.options(
        user_item_share="omega",
        between_views="gamma_1",
        within_views="gamma_2",
        alignment="lambda_0",
        contrast_weight="lambda_1",
        penalty="lambda_2",
        steps="T",
        noise_scale="s",
        **THREE_VIEWS,
    )
    model = case.build(dcbr.DCBR(dcbr.DCBROptions(**options), case.view), case.denoiser())
    rebuilt = case.file["X_tilde"]
    assert model.favourites().tolist() == rebuilt.argmax(1).tolist()
    model.graphs = model.graphs._replace(
        user_bundle=Bipartite.with_loops(Sparse(csr_array(rebuilt.astype("f4"))))
    )
    case.check(model)

    monkeypatch.setattr(torch, "randint", lambda *_, **__: case["t"])
    monkeypatch.setattr(torch, "randn_like", lambda _: case["xi"])
    case.close(model.denoiser_loss(torch.arange(24)), "denoiser_loss", suffix="")


def test_coheat(case):
    case = case("coheat")
    options = case.options(layers="L", contrast_weight="lambda", final_temperature="epsilon")
    options |= dict.fromkeys(("drop_user_item", "drop_user_bundle", "drop_bundle_item"), 0)
    model = case.build(coheat.CoHeat(coheat.CoHeatOptions(**options), case.view))
    model.before_step(Step(case["epoch"], True, False, epochs=case["T"]))
    case.check(model)


@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize("prefix", ["", "alt_"])
def test_bunca(case, prefix, thinned):
    case = case("bunca", prefix=prefix)
    options = case.options(
        heads="M",
        shared_users="t_Y",
        shared_bundles="t_Z",
        attention_weight="nu",
        residual_weight="sigma",
        peer_threshold="h",
        bundle_item_share="mu",
        bundle_level_weight="kappa",
        between_levels="k_1",
        within_sum="k_2",
        contrast_weight="lambda_c",
        temperature="tau",
    )
    options |= dict.fromkeys(("drop_user_item", "drop_user_bundle", "drop_bundle_item"), 0)
    graphs, weights = {"by_users": "Y", "by_bundles": "Z"}, {}
    for ours, graph in graphs.items():
        weights[f"{ours}.bias"] = case[f"c_{graph}"]
        for head in range(case["M"]):
            weights[f"{ours}.heads.{head}.direction"] = case[f"a_{graph}"][head]
            for layer, key in (("source", "p"), ("target", "q")):
                weights[f"{ours}.heads.{head}.{layer}.weight"] = case[f"W_{key}_{graph}"].T.split(64)[head]
                weights[f"{ours}.heads.{head}.{layer}.bias"] = case[f"c_{key}_{graph}"].split(64)[head]
    model = case.build(bunca.BunCa(bunca.BunCaOptions(**options), case.view), weights)
    if thinned:  # at a rate of 0, the graphs of training are the whole ones
        model.before_step(Step(1, True, False))
    case.check(model)
    for ours, graph in graphs.items():
        attention = model.get_submodule(ours)
        case.close(attention.bias.grad, f"grad_c_{graph}")
        for name, key in (("direction", "a"), ("source.bias", "c_p"), ("target.bias", "c_q")):
            case.close(
                torch.cat([head.get_parameter(name).grad for head in attention.heads]), f"grad_{key}_{graph}"
            )
