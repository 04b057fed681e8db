"""What users keep: boards, the cache and saved models."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bundlebench
from bundlebench import BundleBenchError, DataError, UsageError
from bundlebench.interfaces import Enhancer
from bundlebench.nn import loop
from bundlebench.records.store import read_records
from bundlebench.serving import saving
from tests.running.stand_ins import SHOP, Factors


def run(dataset, out, backbone="popularity", **arguments):
    return bundlebench.run(
        dataset, backbone, **{"task": "recommendation", "baselines": False} | arguments, out=out
    )


def test_folders_of_one_name_or_a_built_ins_name_have_boards_of_their_own(tmp_path):
    folders = [shutil.copytree(SHOP, tmp_path / name) for name in ("a/shop", "b/shop", "c/shop", "demo")]
    for number, folder in enumerate(folders):
        with (folder / "user_bundle.csv").open("a") as file:
            file.write(f"new,coffee-kit-{number + 1},2024-01-01\n")
    out = tmp_path / "out"
    names = [
        *run(folders[:2], out).dataset.unique(),
        *(run(each, out).dataset[0] for each in (*folders[2:], "demo")),
    ]
    assert len(set(names)) == 5 and (names[0], names[-1]) == ("shop", "demo")
    assert [run(folder, out).dataset[0] for folder in folders] == names[:4] and len(read_records(out)) == 5
    assert set(bundlebench.results(out, dataset=str(folders[1])).dataset) == {names[1]}
    assert run(folders[0].parent.rename(tmp_path / "moved") / "shop", out).dataset[0] == "shop"


def test_what_is_published_holds_no_absolute_path(tmp_path):
    shop = shutil.copytree(SHOP, tmp_path / "shop")
    (tmp_path / "slow.csv").write_text("item\nCOF-011\nPAS-012\n")
    arguments = {"exclude": tmp_path / "slow.csv", "out": tmp_path / "out"}
    (tmp_path / "tail.csv").write_text("item\nCOF-012\nPAS-011\n")
    tail = {"pop-to-lt": {"tail": tmp_path / "tail.csv"}}
    bundlebench.run(shop, "popularity", scenario="pop-to-lt", options=tail, **arguments)
    bundlebench.study("rdiffbr-main", shop, "crosscbr", epochs=1, **arguments)
    texts = [path.read_text("utf-8") for path in (tmp_path / "out").rglob("*.*")]
    assert len(texts) > 6 and not any(tmp_path.name in text for text in texts)
    again = bundlebench.run(shop, "popularity", scenario="pop-to-lt", options=tail, dry_run=True, **arguments)
    assert set(again.status) == {"finished"}


def test_copies_of_a_board_or_a_figure_are_left_alone(tmp_path):
    run("demo", out := tmp_path / "out", ["popularity", "knn"])
    shutil.copytree(out / "demo", out / "demo copy")
    (figure,) = out.glob("demo/figures/*.svg")
    shutil.copy(figure, figure.with_name("for the paper.svg"))
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    bundlebench.leaderboard(out)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
    assert len(read_records(out)) == 2


def a_file(cache, patch):
    shutil.rmtree(cache)
    cache.touch()


def garbage(cache, patch):
    for path in cache.glob("fits/*.safetensors"):
        path.write_bytes(path.read_bytes().replace(b"backbone/users", b"backbone/other"))
        path.with_suffix(".checkpoint").write_bytes(b"PK\x05\x06" + bytes(18))
        path.with_suffix(".lock").unlink(missing_ok=True)
        path.with_suffix(".lock").mkdir()


def full(cache, patch):
    def no_space(*arguments):
        raise RuntimeError("No space left on device")

    shutil.rmtree(cache)
    patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    patch.setattr(torch, "save", no_space)
    patch.setattr("bundlebench.fitting.cache.save_file", no_space)


@pytest.mark.parametrize("spoil", [a_file, garbage, full])
def test_a_bad_cache_fails_no_trial(tmp_path, monkeypatch, spoil):
    first = run("demo", tmp_path / "first", Factors)
    spoil(tmp_path / "cache", monkeypatch)
    assert run("demo", tmp_path / "second", Factors).value.equals(first.value)


def test_a_small_score_does_not_verify_against_zero(tmp_path):
    class Worst(Enhancer):
        name, trains = "worst", False

        def scores(self, scores, queries):
            return -scores

    run("demo", tmp_path, enhancer=Worst)
    (path,) = (path for path in tmp_path.glob("demo/records/*") if "worst" in path.read_text())
    record = json.loads(path.read_text())
    assert 0 < record["results"][0]["metrics"]["ndcg@20"] < 0.02
    record["results"][0]["metrics"]["ndcg@20"], record["environment"]["processor"] = 0, "Another"
    path.write_text(json.dumps(record))
    with pytest.raises(BundleBenchError, match="1 scores differ"):
        run("demo", tmp_path, enhancer=Worst, verify=True)


def test_a_random_enhancer_on_a_deterministic_backbone_draws_anew_for_each_seed(tmp_path):
    class Noise(Enhancer):
        name, trains = "noise", False

        def scores(self, scores, queries):
            return scores + 9 * torch.rand(scores.shape, generator=self.generator)

    frame = run("demo", tmp_path, enhancer=Noise, seeds=3).query("metric == 'ndcg@20'")
    assert frame.groupby("enhancer").value.nunique().to_dict() == {"none": 1, "noise": 3}


def test_redirected_output_is_utf_8_in_any_locale():
    command = [sys.executable, "-m", "bundlebench", "show", "rdiffbr"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True
    )
    assert "δ" in done.stdout.decode("utf-8")


def train(folder, backbone="popularity"):
    return bundlebench.train(SHOP, backbone, task="recommendation", baselines=False, save=folder)


def test_a_model_that_is_replaced_while_it_is_read_is_the_new_one(tmp_path, monkeypatch):
    train(folder := tmp_path / "model")
    check = saving._check_format

    def replace_now(*arguments):
        monkeypatch.setattr(saving, "_check_format", check)
        train(folder, "overlap")

    monkeypatch.setattr(saving, "_check_format", replace_now)
    assert bundlebench.load_model(folder).manifest.tasks["recommendation"].backbone.name == "overlap"


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest: json.dumps(manifest | {"bundles": manifest["bundles"][::-1]}),
        lambda manifest: json.dumps(manifest | {"users": manifest["users"][:-1]}),
        lambda manifest: json.dumps(manifest)[:500],
    ],
)
def test_a_damaged_model_is_refused_and_may_be_replaced(tmp_path, damage):
    train(folder := tmp_path / "model")
    (folder / "model.json").write_text(damage(json.loads((folder / "model.json").read_text())))
    with pytest.raises(DataError, match="is damaged"):
        bundlebench.load_model(folder)
    train(folder, "overlap")
    assert len(bundlebench.load_model(folder).recommend("C0068")) == 10 and len(list(folder.iterdir())) == 2


def test_a_model_of_format_1_whose_ids_were_cut_short_is_refused(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "serving" / "saved-format-1", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text("utf-8"))
    (folder / "model.json").write_text(json.dumps(manifest | {"bundles": manifest["bundles"][1:]}))
    with pytest.raises(DataError, match="is damaged"):
        bundlebench.load_model(folder)


def test_a_private_model_stays_private(tmp_path):
    train(folder := tmp_path / "model")
    for path in folder.iterdir():
        path.chmod(0o600)
    train(folder, "overlap")
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600] * 2


def test_a_folder_that_cannot_be_written_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "is_writable", lambda folder: False)  # file modes would not stop a superuser
    with pytest.raises(UsageError, match="cannot be written"):
        train(tmp_path / "model")
    assert not (tmp_path / "cache").exists()
