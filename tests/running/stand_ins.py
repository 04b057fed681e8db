"""Small plugins that learn, fail or die on demand, and a way to call the command line in this process."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.functional import softplus

from bundlebench.cli import main
from bundlebench.fitting import training
from bundlebench.interfaces import Range
from bundlebench.nn import NeuralBackbone, TrainingOptions, dot_scorer, table, take
from bundlebench.records.store import read_records

SHOP = Path(__file__).parents[2] / "examples" / "shop"


class FactorOptions(TrainingOptions):
    width: int = 8
    epochs: int = 4
    batch_size: int = 1024
    learning_rate: float = 0.05
    validate_every: int = 1


class Factors(NeuralBackbone):
    """Matrix factorisation."""

    name, revision = "factors", 1
    tasks = ("recommendation",)
    options: FactorOptions
    space = {"learning_rate": Range(1e-4, 0.3, log=True), "width": [4, 8, 16]}

    def __init__(self, options, view):
        super().__init__(options, view)
        self.users, self.bundles = table(view.users, options.width), table(view.bundles, options.width)

    def loss(self, batch):
        scores = (take(self.users, batch.user)[:, None] * take(self.bundles, batch.bundle)).sum(2)
        return softplus(scores[:, 1] - scores[:, 0]).mean()

    def scorer(self, view):
        return dot_scorer(self.users.detach(), self.bundles.detach())


class MortalOptions(FactorOptions):
    token: str = ""
    """A file. The process that finds it removes it and dies."""


class Mortal(Factors):
    name, revision = "mortal", 1
    options: MortalOptions

    def before_step(self, step):
        if step.epoch == 3 and Path(self.options.token).is_file():
            Path(self.options.token).unlink()
            os.kill(os.getpid(), signal.SIGKILL)


class Doomed(Factors):
    name, revision = "doomed", 1

    def before_step(self, step):
        os.kill(os.getpid(), signal.SIGKILL)


class Broken(Factors):
    name, revision = "broken", 1

    def loss(self, batch):
        return super().loss(batch) * torch.nan


def scores(out):
    """Everything in a folder's records that must not depend on where they ran."""
    return {
        r.key: (r.validation, r.results, r.costs.epochs, r.environment.threads) for r in read_records(out)
    }


def note_fits(monkeypatch):
    """A list that gains the label of each backbone's fit that is really trained."""
    labels, learn = [], training._Fit._learn
    monkeypatch.setattr(
        training._Fit, "_learn", lambda fit: labels.append(fit.model.method.label) or learn(fit)
    )
    return labels


def command(*words):
    """The exit status of a command."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["bundlebench", *map(str, words)])
        main()
    return ended.value.code
