"""What the harness relies on from each kind of plugin. The built-ins pass the same tests."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from torch import Tensor

from bundlebench import data
from bundlebench.evaluation import validate
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.fitting.model import Model
from bundlebench.interfaces import Backbone, Dataset, Enhancer, Holdout, Scenario, Split, View, keep_entries
from bundlebench.testing.toys import awkward_split, fitted, scores_of, toy_split


class _Contract:
    @pytest.fixture(autouse=True)
    def _own_cache(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "cache"))


def _assert_sound(holdout: Holdout, candidates: int) -> None:
    assert holdout.targets.shape == holdout.queries.known.shape == (len(holdout), candidates)
    assert holdout.targets.multiply(holdout.queries.known).nnz == 0, "a target is already known"


def _changed(view: View) -> View:
    """For recommendation, the first bundles are emptied, and the others swap their items."""
    swapped = keep_entries(view.bundle_item[::-1], np.arange(view.bundle_item.nnz) >= 12)
    return replace(view, bundle_item=swapped) if view.task == "recommendation" else view


class _ModelContract(_Contract):
    backbone: ClassVar[type[Backbone]]
    options: ClassVar[Mapping[str, Any]] = {}
    """Options of the plugin under test, over its `demo` preset."""

    sees_contents: ClassVar[bool | None] = None
    """Whether a recommender's scores follow what the bundles hold. One with item-level vectors must."""

    @property
    def plugins(self) -> list[type[Any]]:
        """The backbone, then any enhancer. The last is under test."""
        return [self.backbone]

    def splits(self, make: Any = toy_split) -> Iterator[Split]:
        """A problem for each task that the plugins do not skip."""
        for task in self.backbone.tasks:
            split = make(task)
            options = {self.plugins[-1]: self.options}
            backbone, *enhancers = (
                configure(p, "demo", split.train, options.get(p, {})) for p in self.plugins
            )
            if not ConfiguredMethod(backbone, tuple(enhancers)).skip_reason(split.train):
                yield split

    def fit(self, split: Split, epochs: int | None = 2, **settings: Any) -> Model:
        return fitted(
            split, *self.plugins, options={self.plugins[-1].name: self.options}, epochs=epochs, **settings
        )

    def scores(self, split: Split, **settings: Any) -> Any:
        return scores_of(self.fit(split, **settings), split.train, split.test.queries)

    def test_runs_on_ordinary_data(self) -> None:
        assert list(self.splits()), "every task is skipped"

    def test_the_same_seed_gives_the_same_scores_trained_again_or_from_the_cache(self) -> None:
        for split in self.splits():
            first = self.scores(split)
            assert_array_equal(self.scores(split, cached=True), first)
            assert_array_equal(self.scores(split), first)

    def test_a_score_does_not_depend_on_the_other_queries_of_its_block(self) -> None:
        for split in self.splits():
            model, queries = self.fit(split), split.test.queries
            whole = scores_of(model, split.train, queries)
            for rows in (slice(0, 1), slice(7, 20)):
                assert_allclose(
                    scores_of(model, split.train, queries[rows]), whole[rows], rtol=1e-3, atol=1e-4
                )

    def test_awkward_data_gives_finite_scores_or_a_skip(self) -> None:
        for split in self.splits(awkward_split):
            scores = self.scores(split)
            assert scores.shape == split.test.targets.shape
            assert np.isfinite(scores).all()

    def test_scores_changed_bundles_without_training_again(self) -> None:
        splits = [split for split in self.splits() if split.train.task == "recommendation"]
        for split in splits or pytest.skip("only recommendation tests changed bundles"):
            model, views = self.fit(split), (split.train, _changed(split.train))
            before, after = (scores_of(model, view, split.test.queries) for view in views)
            assert np.isfinite(after).all()
            expected = True if "item_level_bundles" in model.widths else self.sees_contents
            assert expected in (None, not np.array_equal(before, after)), (
                "it treats changed bundles otherwise"
            )


class BackboneContract(_ModelContract):
    learns: ClassVar[bool] = True
    """False for a method that is not expected to find the toy problem's themes."""

    def test_finds_obvious_themes(self) -> None:
        for split in self.splits() if self.learns else pytest.skip("it is not expected to learn"):
            model = self.fit(split, epochs=None)
            with model.scoring(model.view) as scorer:
                assert validate(scorer, split.test, split.train)["recall@20"] > 0.5

    def test_every_declared_tap_fires_with_its_width(self) -> None:
        for split in self.splits():
            fired: dict[str, int] = {}
            model = self.fit(split)

            class Spy(Enhancer):
                name, needs, trains = "spy", tuple(model.widths), False

                def tap(self, name: str, values: Tensor, ids: Tensor | None, fired: Any = fired) -> Tensor:
                    assert ids is None or (len(ids) == len(values) and bool((ids.diff() > 0).all()))
                    fired[name] = values.shape[1]
                    return values

            model.attach(replace(model.method, enhancers=(configure(Spy, None, split.train),)))
            scores_of(model, split.train, split.test.queries)
            assert fired == dict(model.widths)


class EnhancerContract(_ModelContract):
    """Name the `enhancer`, and a `backbone` to try it on."""

    enhancer: ClassVar[type[Enhancer]]
    neutral: ClassVar[Mapping[str, Any] | None] = None
    """Options under which the enhancer does nothing, if it has any."""

    @property
    def plugins(self) -> list[type[Any]]:
        return [self.backbone, self.enhancer]

    def test_changes_the_scores_and_nothing_else(self) -> None:
        for split in self.splits():
            # Some act only where the bundles have changed.
            view, queries = _changed(split.train), split.test.queries
            plain = scores_of(fitted(split, self.backbone, epochs=2), view, queries)
            assert not np.array_equal(scores_of(self.fit(split), view, queries), plain)
            if self.neutral is not None:
                model = fitted(split, *self.plugins, options={self.enhancer.name: self.neutral}, epochs=2)
                assert_array_equal(scores_of(model, view, queries), plain)


class ScenarioContract(_Contract):
    scenario: ClassVar[type[Scenario]]

    def made(self) -> Iterator[tuple[Scenario, Split]]:
        for task in self.scenario.tasks:
            split = toy_split(task)
            yield self.scenario(configure(self.scenario, "demo", split.train).options), split

    def test_conditions_are_named_and_sound(self) -> None:
        for scenario, split in self.made():
            conditions = scenario.conditions(split)
            names = [condition.name for condition in conditions]
            assert scenario.headline in names
            assert len(set(names)) == len(names)
            for condition in conditions:
                assert condition.view.examples.shape == scenario.training_view(split.train).examples.shape
                _assert_sound(condition.holdout, condition.view.examples.shape[1])

    def test_is_deterministic(self) -> None:
        def fingerprints() -> Iterator[str]:
            for scenario, split in self.made():
                yield scenario.training_view(split.train).fingerprint
                yield from (t.view.fingerprint + t.holdout.fingerprint for t in scenario.conditions(split))

        assert list(fingerprints()) == list(fingerprints())


class DatasetContract(_Contract):
    dataset: ClassVar[type[Dataset]]

    def test_loads_the_same_sound_splits_every_time(self) -> None:
        folder = Path(os.environ.get("BUNDLEBENCH_DATA", "data"))
        if not self.dataset.at_hand(folder):
            pytest.skip("the dataset is not at hand")
        loaded = data.load(self.dataset, folder)
        assert loaded.splits
        assert loaded.fingerprint == data.load(self.dataset, folder).fingerprint
        for split in (split for splits in loaded.splits.values() for split in splits):
            for holdout in (split.valid, split.test):
                assert len(holdout.answerable)
                _assert_sound(holdout, split.train.examples.shape[1])
