import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import bundlebench
from bundlebench import BundleBenchError, DataError, registry
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.fitting.method import ConfiguredMethod, configure
from bundlebench.fitting.training import train_model
from bundlebench.nn import NeuralBackbone, loop
from bundlebench.records.store import read_records
from bundlebench.testing import toy_split
from tests.running.stand_ins import Broken, Factors, command, scores

NEURAL = [name for name, plugin in registry.plugins("backbone").items() if issubclass(plugin, NeuralBackbone)]


def training_enhancers(backbone, view):
    choices = [
        configure(plugin, "demo", view) for plugin in registry.plugins("enhancer").values() if plugin.trains
    ]
    return tuple(choice for choice in choices if not ConfiguredMethod(backbone, (choice,)).skip_reason(view))


def interrupt_at(name, stop):
    def on_epoch(backbone, done, epochs):
        if (backbone, done) == (name, stop):
            raise KeyboardInterrupt

    return FitEnvironment(on_epoch=on_epoch)


@pytest.mark.parametrize("name", NEURAL)
def test_an_interrupted_fit_goes_on_to_the_same_weights(name, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    plugin = registry.find("backbone", name)
    split = toy_split(plugin.tasks[0])
    backbone = configure(plugin, "demo", split.train, {"validate_every": 2})
    method = ConfiguredMethod(backbone, training_enhancers(backbone, split.train), epoch_cap=4)
    whole, facts = train_model(method, split.train, split.valid, FitEnvironment())
    for path in (tmp_path / "cache").glob(f"fits/{method.fit_key(split.train, split.valid)}*"):
        path.unlink()

    for stop in (2, facts.epochs):
        with pytest.raises(KeyboardInterrupt):
            train_model(method, split.train, split.valid, interrupt_at(name, stop))
    seen = []
    for notes in (tmp_path / "cache").glob("fits/*.notes"):
        notes.write_text(notes.read_text() + '\n{"cut sh')
    resumed, report = train_model(
        method, split.train, split.valid, FitEnvironment(on_epoch=lambda _, done, __: seen.append(done))
    )
    assert set(seen) == {facts.epochs} and report.validations == facts.validations
    np.testing.assert_equal(resumed.state(), whole.state())
    assert not list((tmp_path / "cache").glob("fits/*.checkpoint"))


def test_a_damaged_checkpoint_costs_only_time(monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    split = toy_split("recommendation")
    method = ConfiguredMethod(configure(Factors, None, split.train))
    with pytest.raises(KeyboardInterrupt):
        train_model(method, split.train, split.valid, interrupt_at("factors", 3))
    (checkpoint,) = (tmp_path / "cache").glob("fits/*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    again, _ = train_model(method, split.train, split.valid, FitEnvironment())
    np.testing.assert_equal(
        again.state(), train_model(method, split.train, split.valid, FitEnvironment(fresh=True))[0].state()
    )


SCRIPT = """
import os, pathlib, time
import bundlebench
from tests.running.stand_ins import Factors

class Slow(Factors):
    name, revision = "slow", 1

    def before_step(self, step):
        from bundlebench.nn import loop
        loop.CHECKPOINT_SECONDS = 0
        if step.first:
            with open("epochs", "a") as log:
                print(step.epoch, file=log)
        if step.epoch == 3 and pathlib.Path("hang").exists():
            pathlib.Path("pid").write_text(str(os.getpid()))
            time.sleep(60)

bundlebench.run(backbone=["popularity", Slow], baselines=False, task="recommendation", threads=1, workers=1)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_script_killed_with_its_worker_busy_resumes(tmp_path):
    """The script has no `__main__` guard, and defines its own backbone."""
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "hang").touch()
    paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    start = {
        "args": [sys.executable, "script.py"],
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": paths},
    }
    with subprocess.Popen(**start) as script:
        wait_for(lambda: script.poll() is not None or any(p.read_text() for p in tmp_path.glob("pid")))
        script.send_signal(signal.SIGKILL)
    worker = int((tmp_path / "pid").read_text())
    wait_for(
        lambda: worker not in [p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"]
    )
    assert [record.backbone.name for record in read_records(tmp_path / "leaderboards")] == ["popularity"]

    (tmp_path / "hang").unlink()
    subprocess.run(**start, check=True)
    assert (tmp_path / "epochs").read_text().split() == ["1", "2", "3", "3", "4"]
    bundlebench.run(backbone=Factors, baselines=False, threads=1, out=tmp_path / "whole")
    assert next(iter(scores(tmp_path / "whole").values())) in scores(tmp_path / "leaderboards").values()


def test_a_failed_trial_stops_no_other_and_a_rerun_does_only_what_is_missing(tmp_path, monkeypatch):
    experiment = {"backbone": [Broken, Factors], "baselines": False, "out": tmp_path / "out"}
    with pytest.raises(BundleBenchError, match=r"1 failed.*broken.*epoch 1") as raised:
        bundlebench.run(**experiment)
    assert raised.value.exit_status == 1
    (finished,) = tmp_path.glob("out/demo/records/*.json")
    written = finished.stat().st_mtime_ns
    monkeypatch.setattr(Broken, "loss", Factors.loss)
    assert set(bundlebench.run(**experiment).backbone) == {"broken", "factors"}
    assert finished.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("fault", "status"), [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt, 130)]
)
def test_a_full_disk_or_ctrl_c_leaves_only_whole_records(tmp_path, monkeypatch, fault, status):
    write_text, out = Path.write_text, tmp_path / "out"

    def second_fails(path, text, *args, **kwargs):
        if list(out.glob("demo/records/*.json")):
            write_text(path, text[:50])
            raise fault
        return write_text(path, text, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", second_fails)
        assert command("run", "--backbone", "popularity", "--out", out) == status
    assert len(read_records(out)) == len([path for path in out.rglob("*") if path.is_file()]) == 1
    assert command("run", "--backbone", "popularity", "--out", out) == 0
    assert len(read_records(out)) == 2


def test_two_runs_may_share_a_folder(tmp_path):
    def run(backbone):
        words = ["run", "--backbone", "popularity", "--backbone", backbone, "--out", tmp_path / "out"]
        subprocess.run([sys.executable, "-m", "bundlebench", *words], check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, ["ease", "overlap"]))
    assert {record.backbone.name for record in read_records(tmp_path / "out")} == {
        "popularity",
        "ease",
        "overlap",
    }
    bundlebench.leaderboard(tmp_path / "out", check=True)


@pytest.mark.parametrize(("content", "cause"), [("{", "is damaged"), ('{"format": 9}', "has format 9")])
def test_a_record_that_cannot_be_read_is_named_and_kept(tmp_path, content, cause):
    bundlebench.run(backbone="overlap", out=tmp_path)
    (record,) = tmp_path.glob("demo/records/*.json")
    record.write_text(content)
    for dry_run in (False, True):
        with pytest.raises(DataError, match=f"{record.name} {cause}"):
            bundlebench.run(backbone="overlap", out=tmp_path, dry_run=dry_run)
    assert record.read_text() == content
