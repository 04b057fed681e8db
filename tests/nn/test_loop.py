"""Selection, stopping and failures in the one training loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bundlebench import nn
from bundlebench.errors import NotFiniteError
from bundlebench.interfaces import Enhancer
from bundlebench.nn.loop import train
from bundlebench.testing import fitted, scores_of, toy_split
from bundlebench_plugins.recommendation.bgcn import BGCN
from bundlebench_plugins.recommendation.crosscbr import CrossCBR

SPLIT = toy_split("recommendation")


class Counter(nn.NeuralBackbone):
    """Its one buffer is the number of epochs behind its weights."""

    name = "counter"

    def __init__(self, options, view):
        super().__init__(options, view)
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("epochs", torch.zeros(()))

    def before_step(self, step):
        self.epochs += step.first

    def loss(self, batch):
        return self.weight.square()

    def scorer(self, view):
        return lambda queries: torch.zeros(len(queries), view.bundles)


class Script:
    """A context that gives prepared validation scores."""

    seed, epoch_cap, select_by = 0, None, None

    def __init__(self, folder, scores):
        self.checkpoint, self.scores = folder / "checkpoint", iter(scores)

    def validate(self):
        return dict(zip(("recall@20", "ndcg@20"), next(self.scores), strict=True))

    def report(self, epoch_seconds, epochs, losses):
        self.epochs = len(epoch_seconds)


def kept_and_run(folder, scores, cap=None, stages=1, **changes):
    model, context = (
        Counter(nn.TrainingOptions(epochs=len(scores) // stages, validate_every=1), SPLIT.train),
        Script(folder, scores),
    )
    context.epoch_cap = cap
    train(model, [replace(model.stages(SPLIT.train)[0], **changes)] * stages, context)
    return int(model.epochs), context.epochs


def test_a_checkpoint_must_beat_the_kept_one_on_both_scores(tmp_path):
    scores = [(1, 1), (2, 2), (3, 2), (2, 3)]
    assert kept_and_run(tmp_path, scores) == (2, 4)
    assert kept_and_run(tmp_path, scores, keeps=nn.recall_improves) == (3, 4)


def test_the_latest_epoch_is_kept_until_validation_scores_anything(tmp_path):
    assert kept_and_run(tmp_path, [(0, 0)] * 4, stops=nn.patience(2)) == (4, 4)
    assert kept_and_run(tmp_path, [(0, 0), (0, 0), (1, 1), (0, 0)]) == (3, 4)


def test_stopping_rules(tmp_path):
    scores = [(recall, recall) for recall in (5, 4, 6, 3, 4, 2, 9, 9)]
    assert kept_and_run(tmp_path, scores, stops=nn.patience(2)) == (3, 5)
    assert kept_and_run(tmp_path, scores, stops=nn.after_drops(3)) == (3, 6)


def test_under_a_cap_below_the_interval_the_last_epoch_is_validated_and_used(tmp_path):
    assert kept_and_run(tmp_path, [(0, 0)] * 9, cap=2, validate_every=5) == (2, 2)


def test_a_second_stage_starts_from_the_best_of_the_first(tmp_path):
    assert kept_and_run(tmp_path, [(3, 3), (1, 1), (1, 1), (2, 2)], stages=2) == (1 + 2, 4)


def test_bgcns_hard_negatives_are_a_second_stage():
    one, two = (
        fitted(SPLIT, BGCN, options={"bgcn": {"hard_negatives": hard}}, epochs=2) for hard in (False, True)
    )
    assert [len(model.backbone.stages(SPLIT.train)) for model in (one, two)] == [1, 2]
    assert not torch.equal(one.backbone.users, two.backbone.users)


def test_a_bad_loss_names_the_plugin_that_gave_it_and_the_epoch():
    class Spoiler(Enhancer):
        name, steps = "spoiler", 0

        def loss(self, loss, batch):
            self.steps += 1
            return loss * torch.nan if self.steps == 14 else loss

    with pytest.raises(NotFiniteError, match="loss of spoiler is NaN or infinite in epoch 3"):
        fitted(SPLIT, CrossCBR, Spoiler, options={"crosscbr": {"batch_size": 60}})


def test_a_bad_score_names_the_plugin_and_the_epoch():
    class Broken(Counter):
        name = "broken"

        def scorer(self, view):
            return lambda queries: torch.full((len(queries), view.bundles), torch.inf)

    with pytest.raises(NotFiniteError, match="broken is NaN or infinite after epoch 5"):
        fitted(SPLIT, Broken)


def test_a_fit_neither_depends_on_the_callers_random_state_nor_changes_it():
    def scores(state, seed):
        torch.manual_seed(state)
        found = scores_of(fitted(SPLIT, CrossCBR, epochs=2, seed=seed), SPLIT.train, SPLIT.test.queries)
        assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(state))
        return found

    np.testing.assert_array_equal(scores(1, seed=0), scores(2, seed=0))
    assert not np.array_equal(scores(1, seed=0), scores(1, seed=1))


def test_an_enhancers_draws_leave_the_backbones_as_they_were():
    class Dice(Enhancer):
        name = "dice"

        def __init__(self, *arguments):
            super().__init__(*arguments)
            torch.rand(3)

        def prepare(self, backbone, context):
            torch.rand(3)

        def loss(self, loss, batch):
            return loss + 0 * torch.rand((), generator=self.generator)

    plain, enhanced = fitted(SPLIT, BGCN, epochs=3), fitted(SPLIT, BGCN, Dice, epochs=3)
    assert torch.equal(plain.backbone.users, enhanced.backbone.users)
