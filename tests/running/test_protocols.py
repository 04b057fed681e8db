"""What a stranger's scenario, backbone or enhancer can ask of the harness."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import bundlebench
from bundlebench import BundleBenchError, testing
from bundlebench.fitting import training
from bundlebench.interfaces import Backbone, Condition, Scenario, column_counts, keep_entries, row_counts
from bundlebench.nn import NeuralBackbone, dot_scorer
from bundlebench_plugins.baselines.pair_counts import PairCounts
from bundlebench_plugins.baselines.trivial import Popularity
from tests.running.stand_ins import Factors


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def splits():
    return {task: its[0] for task, its in bundlebench.load("demo").splits.items()}


def run(*plugins, **arguments):
    return bundlebench.run("demo", *plugins, baselines=False, **arguments)


def value(frame, metric, **where):
    (found,) = frame.loc[
        (frame[list(where)] == pd.Series(where)).all(axis=1) & (frame.metric == metric)
    ].value
    return found


class Fixed(Backbone):
    """The same distinct scores for every query."""

    name, revision = "fixed", 1

    def scorer(self, view):
        scores = np.sin(np.arange(view.examples.shape[1]))
        return lambda queries: np.tile(scores, (len(queries), 1))


def test_cold_start_ranks_only_cold_bundles_for_their_users(splits):
    split = splits["recommendation"]
    cold = np.flatnonzero(column_counts(split.train.user_bundle) == 0)
    top, targets = cold[np.argsort(-np.sin(cold))[:10]], split.test.targets.toarray()
    asked = targets[:, cold].any(1)
    expected = np.mean(targets[asked][:, top].sum(1) / targets[asked][:, cold].sum(1))
    found = run(Fixed, scenario="cold-start")
    assert value(found, "recall@10") == pytest.approx(expected, abs=1e-6)
    assert set(found.queries) == {asked.sum()}


def test_pick_one_hides_the_decoys_from_the_backbone_and_ranks_ten(splits):
    from bundlebench_plugins.scenarios.whole_bundles import PickOne

    split = splits["construction"]
    whole, found = (split.test.queries.known + split.test.targets).toarray(), run(Fixed, scenario="pick-one")
    for test in PickOne(None).conditions(split):
        known, targets = test.holdout.queries.known.toarray(), test.holdout.targets.toarray()
        offered = test.holdout.candidates.toarray()
        assert (known + targets == whole).all() and (targets.sum(1) == 1).all()
        assert (offered.sum(1) == 10).all() and (offered * whole == targets).all()
        picked = np.where(offered, np.sin(np.arange(whole.shape[1])), -9).argmax(1)
        expected = np.mean(picked == targets.argmax(1))
        assert value(found, "hit-rate@1", condition=test.name) == pytest.approx(expected)


def test_whole_bundles_grow_one_best_item_at_a_time(splits):
    from bundlebench_plugins.scenarios.whole_bundles import WholeBundle

    class Sums(Backbone):
        name = "sums"

        def scorer(self, view):
            return lambda queries: queries.known @ kernel

    split = splits["construction"]
    z = split.train.bundle_item.toarray()
    kernel = z.T @ z + np.random.default_rng(0).random((z.shape[1],) * 2) / 100
    found, usual = run(Sums, scenario="whole-bundle"), int(np.median(z.sum(1)))
    for test in WholeBundle(None).conditions(split):
        values = []
        for known, targets in zip(
            test.holdout.queries.known.toarray(), test.holdout.targets.toarray(), strict=True
        ):
            chosen = known.copy()
            for _ in range(int(targets.sum()) if test.name == "told-size" else usual - 1):
                chosen[np.where(chosen, -1, chosen @ kernel).argmax()] = 1
            hits, sizes = chosen @ targets, chosen.sum() - 1 + targets.sum()
            values.append((2 * hits / sizes, hits / (sizes - hits)))
        ours = [value(found, metric, condition=test.name) for metric in ("f1", "jaccard")]
        assert ours == pytest.approx(np.mean(values, 0), abs=1e-6)


def test_a_backbone_may_build_sets_of_its_own_length(splits):
    told = []

    class Everything(PairCounts):
        name = "everything"

        def composer(self, view, scorer):
            def compose(queries, sizes):
                told.append(sizes)
                return [[*range(view.items)] * 2] * len(queries)

            return compose

    test = splits["construction"].test
    rest = row_counts(test.queries.known + test.targets) - 1
    found = run(Everything, scenario="whole-bundle")
    # Repeats and the given item do not count.
    assert value(found, "jaccard", condition="own-size") == pytest.approx(np.mean(rest / 399), abs=1e-6)
    assert told[0].tolist() == rest.tolist() and told[1] is None
    board = bundlebench.leaderboard()[1].read_text()
    assert "F1" in board and "own-size" in board and "Recall@20" not in board.partition("How to read")[0]

    class Astray(PairCounts):
        name = "astray"

        def composer(self, view, scorer):
            return lambda queries, sizes: [[view.items]] * len(queries)

    with pytest.raises(BundleBenchError, match="lists of ids from 0 to 399"):
        run(Astray, scenario="whole-bundle")


def test_a_scenario_has_its_own_validation_and_metric_and_what_it_removes_is_gone(splits):
    asked = []

    class Forgetful(Scenario):
        name, tasks, metrics = "forgetful", ("recommendation",), ("mrr@3",)

        def training_view(self, view):
            return replace(view, user_bundle=keep_entries(view.user_bundle, view.user_bundle.indices >= 250))

        def validation(self, split):
            return split.valid[:7]

        def conditions(self, split):
            return [Condition("all", self.training_view(split.train), split.test)]

    class Spy(Fixed):
        name, revision = "spy", 1

        def scorer(self, view):
            score = super().scorer(view)
            return lambda queries: asked.append(queries.known) or score(queries)

    run([Spy, Popularity], scenario=Forgetful)
    assert [known.shape[0] for known in asked] == [7, len(splits["recommendation"].test)]
    assert min(known.indices.min() for known in asked) >= 250
    assert "| MRR@3 | Gap |" in bundlebench.leaderboard()[1].read_text()


class Finished(Backbone):
    """A model of another library: NumPy all through, with a tap."""

    name, revision, tasks = "finished", 1, ("recommendation",)
    fits = 0

    @classmethod
    def taps(cls, options, view):
        return {"item_level_bundles": 8}

    def fit(self, view, context):
        Finished.fits += 1
        self.items = np.linalg.svd(view.user_item.toarray(), full_matrices=False)[2][:8].T

    def state(self):
        return {"items": self.items}

    def load_state(self, state):
        self.items = state["items"]

    def scorer(self, view):
        bundles = self.tap("item_level_bundles", view.bundle_item @ self.items)
        return lambda queries: view.user_item[queries.ids] @ self.items @ bundles.T


def test_post_hoc_trains_on_any_finished_model_as_a_cached_fit_of_its_own(monkeypatch):
    from bundlebench_plugins.enhancers.post_hoc import RDiffBRPostHoc

    monkeypatch.setattr(Finished, "fits", 0)
    plain = value(run(Finished), "ndcg@20")
    found = run(Finished, "rdiffbr-post-hoc")
    assert Finished.fits == 1 and value(found, "ndcg@20", enhancer="none") == plain
    assert plain != value(found, "ndcg@20", enhancer="rdiffbr-post-hoc") > plain / 2
    losses = bundlebench.results(curves=True, metric="loss").value
    assert len(losses) == 10 and losses.iloc[-1] < losses.iloc[0]

    model = bundlebench.train("demo", Finished, "rdiffbr-post-hoc", save="model", baselines=False)
    monkeypatch.setattr(RDiffBRPostHoc, "fit", lambda *_: pytest.fail("it trained again"))
    assert run(Finished, "rdiffbr-post-hoc", out="other").value.equals(found.value)
    assert bundlebench.load_model("model", plugins=[Finished]).recommend("3").equals(model.recommend("3"))


def test_a_neural_backbone_with_nothing_to_train_is_evaluated():
    class Frozen(NeuralBackbone):
        name, tasks = "frozen", ("recommendation",)

        def scorer(self, view):
            counts = torch.tensor(column_counts(view.user_bundle), device=self.device)[:, None].float()
            return dot_scorer(torch.ones(view.users, 1), counts)

    found = run([Frozen, Popularity], task="recommendation")
    assert value(found, "ndcg@20", backbone="frozen") == value(found, "ndcg@20", backbone="popularity")


def test_a_stage_trains_only_its_parameters_and_a_step_knows_its_stage():
    seen = {}

    class InTurns(Factors):
        name = "in-turns"

        def stages(self, view):
            (stage,) = super().stages(view)
            return [replace(stage, parameters=[own], validate_every=9) for own in (self.users, self.bundles)]

        def before_step(self, step):
            seen.setdefault((step.stage, step.epochs), (self.users.clone(), self.bundles.clone()))

    model = testing.fitted(testing.toy_split("recommendation"), InTurns, epochs=3).backbone
    (users, bundles), (trained_users, same_bundles) = seen[0, 3], seen[1, 3]
    assert not users.equal(trained_users) and bundles.equal(same_bundles)
    assert model.users.equal(trained_users) and not model.bundles.equal(bundles)


@pytest.mark.parametrize("task", ["recommendation", "construction"])
def test_a_backbone_that_needs_text_vectors_gets_them(task, monkeypatch):
    class Reader(Fixed):
        name, needs_features, reads = "reader", ("text",), ()

    monkeypatch.setattr(training, "embed_texts", lambda texts: np.float32([[len(text)] for text in texts]))
    split = testing.toy_split(task)
    untold = replace(split, train=replace(split.train, features={}))
    assert testing.fitted(untold, Reader).view.features["text"][:, 0].tolist() == list(
        map(len, split.train.texts)
    )
    given = testing.fitted(split, Reader)
    assert np.array_equal(given.view.features["text"], split.train.features["text"])
    assert given.method.skip_reason(untold.train.only(())) == "it needs the items' text"
