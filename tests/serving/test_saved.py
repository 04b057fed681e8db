import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bundlebench
from bundlebench import BundleBenchError, DataError, UsageError, registry
from bundlebench.data import load_for_training
from bundlebench.evaluation import rank
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.interfaces import Backbone, Queries, binary_matrix
from bundlebench.serving import command as training
from bundlebench.testing import toy_split
from bundlebench_plugins.baselines.trivial import Popularity
from tests.running.stand_ins import SHOP, Factors

FORMAT_1 = Path(__file__).with_name("saved-format-1")


def cases():
    """Every backbone on each of its tasks: plain, and with all the enhancers that fit it."""
    for name, plugin in registry.plugins("backbone").items():
        for task in plugin.tasks:
            view = toy_split(task).train
            backbone = configure(plugin, "demo", view)
            others = [configure(enhancer, "demo", view) for enhancer in registry.plugins("enhancer").values()]
            stack = "+".join(
                other.name for other in others if not ConfiguredMethod(backbone, (other,)).skip_reason(view)
            )
            yield from ((name, task, enhancer) for enhancer in dict.fromkeys(["none", stack or "none"]))


@pytest.fixture(scope="module")
def demo():
    return load_for_training("demo")


@pytest.mark.parametrize(("backbone", "task", "enhancer"), list(cases()))
def test_a_reloaded_model_ranks_as_the_trained_one_did(backbone, task, enhancer, demo, tmp_path, monkeypatch):
    trained, refit = [], training.train_model
    monkeypatch.setattr(training, "load_for_training", lambda *_, **reading: demo)
    monkeypatch.setattr(
        training, "train_model", lambda *arguments: trained.append(refit(*arguments)) or trained[0]
    )
    settings = {"task": task, "epochs": 1, "baselines": False, "device": "cpu"}
    bundlebench.train("demo", backbone, enhancer, **settings, save=tmp_path / "model")
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "unused"))
    loaded, model, view = bundlebench.load_model(tmp_path / "model"), trained[0][0], demo.everything[task]

    if task == "recommendation":
        users = np.arange(view.users)
        queries, names = Queries(users, view.user_bundle[users]), demo.bundles
        answer = loaded.recommend(demo.users[users]).rename(columns={"bundle": "item"})
        sales = view.user_bundle.sum(0)
    else:
        queries = Queries(np.zeros(1, int), binary_matrix([0, 0], [3, 7], (1, len(demo.items))))
        answer, names = loaded.complete(demo.items[[7, 3]]), demo.items
        sales = 1000 * view.bundle_item.sum(0) + view.user_item.sum(0)
    with model.scoring(model.private(view)) as scorer:
        top, scores = rank(scorer, queries, len(names))
    # A saved model puts the best seller first among equals, and the evaluator does not.
    order = np.lexsort([top, -sales[top], -scores])[:, :10]
    assert answer["item"].tolist() == names[np.take_along_axis(top, order, 1)].ravel().tolist()
    np.testing.assert_array_equal(answer.score, scores[:, :10].ravel())
    assert not (tmp_path / "unused").exists()


def test_a_model_in_format_1_still_opens_and_answers():
    """The folder is never made again: it stands for the models that users hold."""
    model = bundlebench.load_model(FORMAT_1)
    expected = json.loads((FORMAT_1 / "answers.json").read_text("utf-8"))
    assert model.recommend(k=3).bundle.tolist() == expected["recommend"]
    assert model.complete(["007", "é"], k=3).title.tolist() == expected["complete"]


@pytest.fixture
def saved(tmp_path):
    bundlebench.train(SHOP, "popularity", save=tmp_path / "model")
    return tmp_path / "model"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_new_revision_that_gives_other_answers_is_fitted_again_and_says_so(saved, monkeypatch, capsys):
    before, stored, scorer = bundlebench.load_model(saved).recommend(k=100), files(saved), Popularity.scorer
    monkeypatch.setattr(Popularity, "revision", 99)
    pd.testing.assert_frame_equal(bundlebench.load_model(saved).recommend(k=100), before)
    assert "again" not in capsys.readouterr().err

    monkeypatch.setattr(Popularity, "scorer", lambda model, view: lambda q: -scorer(model, view)(q))
    after = bundlebench.load_model(saved).recommend(k=100)
    assert sorted(-after.score) == sorted(before.score) and files(saved) == stored
    assert "popularity has gone from revision 1 to 99. Fitting popularity again" in capsys.readouterr().err

    monkeypatch.setattr(Popularity, "scorer", lambda model, view: 1 / 0)
    with pytest.raises(DataError, match=r"revision 1 to 99. Fitting it again failed.*Train it again"):
        bundlebench.load_model(saved)


def test_a_class_without_a_package_is_given_again(tmp_path):
    before = bundlebench.train(SHOP, Factors, save=tmp_path / "model").recommend()
    with pytest.raises(DataError, match="needs the backbone 'factors'"):
        bundlebench.load_model(tmp_path / "model")
    pd.testing.assert_frame_equal(
        bundlebench.load_model(tmp_path / "model", plugins=[Factors]).recommend(), before
    )


def test_a_backbone_whose_state_is_absent_or_partial_is_not_saved(tmp_path):
    class Stateless(Backbone):
        name, bias = "stateless", 0

        def fit(self, view, context):
            self.bias = torch.rand(view.examples.shape[1])

        def scorer(self, view):
            return lambda queries: torch.zeros(queries.known.shape) + self.bias

    class Forgetful(Stateless):
        def state(self):
            return {}

        def load_state(self, state):
            pass

    with pytest.raises(UsageError, match="no `state`"):
        bundlebench.train(SHOP, Stateless, save=tmp_path / "model")
    for _ in ("trained", "cached"):
        with pytest.raises(BundleBenchError, match="ranks otherwise once it is reloaded"):
            bundlebench.train(SHOP, Forgetful, save=tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("name", ["notes.txt", "model.json"])
def test_saving_refuses_a_folder_that_is_not_a_model(tmp_path, name):
    (folder := tmp_path / "mine").mkdir()
    (folder / name).write_text('{"format": 1}')
    for target in (folder, folder / name, folder / name / "below"):
        with pytest.raises(UsageError, match="Save"):
            bundlebench.train(SHOP, "popularity", save=target)
    assert files(folder) == {name: b'{"format": 1}'}
    assert not (tmp_path / "cache").exists()


def test_saving_over_a_model_keeps_the_users_other_files(saved):
    (saved / "suggestions.csv").write_text("mine")
    bundlebench.train(SHOP, "ease", save=saved)
    assert sorted(path.suffix for path in saved.iterdir()) == [".csv", ".json", ".safetensors"]
    assert bundlebench.load_model(saved).manifest.tasks["recommendation"].backbone.name == "ease"


@pytest.mark.parametrize("backbone", ["ease", "popularity"])
@pytest.mark.parametrize("writer", ["write_bytes", "write_text"])
def test_a_save_that_fails_leaves_the_old_model_whole(saved, monkeypatch, writer, backbone):
    def full(path, *arguments):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left")

    before = files(saved)
    monkeypatch.setattr(Path, writer, full)
    with pytest.raises(OSError, match="No space"):
        bundlebench.train(SHOP, backbone, save=saved)
    assert files(saved) == before


def edit(folder, **changes):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.glob("arrays-*")).write_bytes(b"\x80\x04K\x01."), "fails its checksum"),
        (lambda folder: next(folder.glob("arrays-*")).unlink(), "safetensors is absent"),
        (lambda folder: (folder / "model.json").write_text("{"), "is damaged"),
        (lambda folder: edit(folder, arrays="../other"), r"damaged \(arrays"),
        (lambda folder: edit(folder, format=3), "has format 3.*Upgrade"),
        (shutil.rmtree, "is not a saved model"),
    ],
)
def test_a_model_that_cannot_be_read_says_why(saved, damage, message):
    damage(saved)
    with pytest.raises(DataError, match=message):
        bundlebench.load_model(saved)


def test_two_backbones_share_a_folder_with_each_enhancer_on_its_own_task():
    tasks = bundlebench.train("demo", ["clhe", "crosscbr"], "shrink+iid", epochs=1).manifest.tasks
    found = {
        task: [plugin.name for plugin in (part.backbone, *part.enhancers)] for task, part in tasks.items()
    }
    assert found == {"recommendation": ["crosscbr", "shrink"], "construction": ["clhe", "iid"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backbone": ["overlap", "bgcn"]}, "Both overlap and bgcn"),
        ({"backbone": "bgcn", "enhancer": "diet"}, "diet is for construction"),
        ({"backbone": "ease", "enhancer": "rdiffbr"}, "no tap"),
        ({"backbone": "overlap", "task": "construction"}, "overlap is for recommendation"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        bundlebench.train("demo", **arguments)
