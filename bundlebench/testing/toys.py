"""Tiny problems whose right answers are obvious, and a short way to fit and score on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.fitting.model import Model
from bundlebench.fitting.training import train_model
from bundlebench.interfaces import Array, Holdout, Matrix, Queries, Split, Task, View

THEMES = 6


def _sparse(dense: Array) -> Matrix:
    return csr_array(dense.astype(np.float32))


def _themed(random: np.random.Generator, rows: int, columns: int, count: int) -> list[Array]:
    """Three disjoint masks of `count`, 1 and 2 entries a row, all in the columns of the row's own theme."""
    same = np.arange(rows)[:, None] % THEMES == np.arange(columns) % THEMES
    rank = (random.random(same.shape) - same).argsort(1).argsort(1)
    return [rank < count, rank == count, (rank > count) & (rank <= count + 2)]


def _holdout(known: Array, targets: Array) -> Holdout:
    return Holdout(Queries(np.arange(len(known)), _sparse(known)), _sparse(targets))


def toy_split(task: Task) -> Split:
    """60 users, 90 bundles and 96 items in six themes, which never mix. Chance scores about .23."""
    random = np.random.default_rng(0)
    bought, valid, test = _themed(random, 60, 90, 6)
    feedback, bundles = _themed(random, 60, 96, 6)[0], _themed(random, 90, 96, 5)[0]
    themes = np.arange(96) % THEMES
    view = View(
        task,
        _sparse(bought if task == "recommendation" else np.eye(60, 90)),
        _sparse(feedback),
        _sparse(bundles),
        texts=tuple(f"theme{theme} item{item}" for item, theme in enumerate(themes)),
        categories=tuple(f"category{theme}" for theme in themes),
        features={
            name: (np.eye(8)[themes] + random.normal(0, 0.1, (96, 8))).astype(np.float32)
            for name in ("text", "media", "feedback")
        },
    )
    if task == "construction":
        bought, valid, test = _themed(random, 60, 96, 3)
    return Split(view, _holdout(bought, valid), _holdout(bought, test))


def awkward_split(task: Task) -> Split:
    """No feedback or content; an empty and a one-item bundle; a loose item; users with all or none."""
    bought = np.array([[1, 1, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 1, 0]])
    bundles = np.array([[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 0], [0, 1, 0, 1, 0]])
    view = View(task, _sparse(bought), _sparse(np.zeros((4, 5))), _sparse(bundles))
    if task == "recommendation":
        holdout = _holdout(bought, np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1]]))
    else:
        holdout = _holdout(np.eye(5)[[4, 0]], np.eye(5)[[1, 4]])
    return Split(view, holdout, holdout)


def fitted(
    split: Split,
    backbone: type[Any],
    *enhancers: type[Any],
    options: Mapping[str, Mapping[str, Any]] = {},
    seed: int = 0,
    epochs: int | None = None,
    cached: bool = False,
    device: str = "cpu",
) -> Model:
    """A model trained with the plugins' `demo` presets. `options` is keyed by plugin name."""
    first, *others = (
        configure(plugin, "demo", split.train, options.get(plugin.name, {}))
        for plugin in (backbone, *enhancers)
    )
    method = ConfiguredMethod(first, tuple(others), seed, epochs)
    return train_model(method, split.train, split.valid, FitEnvironment(device, fresh=not cached))[0]


def scores_of(model: Model, view: View, queries: Queries) -> Array:
    """Test-time scores of every candidate, with nothing excluded."""
    with model.scoring(model.private(view)) as scorer:
        scores = scorer(queries)
    return np.array(scores.cpu().numpy() if isinstance(scores, torch.Tensor) else scores)
