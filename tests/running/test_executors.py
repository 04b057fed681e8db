import pickle
import socket
import sys

import pytest

import bundlebench
from bundlebench import BundleBenchError, UsageError
from bundlebench.fitting.machine import FitEnvironment
from bundlebench.records.store import read_records
from bundlebench.running.executors import packing as workers
from bundlebench.running.executors.local import share
from bundlebench.running.job import SharedFit
from bundlebench.running.plan import make_plan
from bundlebench.running.request import Request
from bundlebench_plugins.baselines.trivial import Popularity
from tests.running.stand_ins import Broken, Doomed, Mortal, scores


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("executors")


@pytest.fixture(scope="module")
def experiment(folder):
    """Installed plugins and the user's own, on both tasks, with fits that several trials share."""
    return {
        "backbone": [Mortal, "crosscbr", "multidae", "knn"],
        "enhancer": "shrink",
        "options": {"mortal": {"token": str(folder / "token")}},
        "seeds": 2,
        "epochs": 3,
        "baselines": False,
        "threads": 1,
    }


@pytest.fixture(scope="module")
def serial(folder, experiment):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUNDLEBENCH_CACHE", str(folder / "cache"))
        bundlebench.run(**experiment, out=folder / "serial")
    found = scores(folder / "serial")
    assert len(found) == 12
    return found


def test_one_worker_gives_the_same_scores_beside_fits_that_raise_or_always_kill_it(
    tmp_path, experiment, serial
):
    class Once(Doomed):
        deterministic = True  # both seeds share the fit

    backbones = [Once, Broken, *experiment["backbone"]]
    with pytest.raises(BundleBenchError, match=r"4 failed.*doomed.*worker died") as raised:
        bundlebench.run(**experiment | {"backbone": backbones}, workers=1, out=tmp_path / "out")
    assert raised.value.exit_status == 1
    assert scores(tmp_path / "out") == serial


def test_two_workers_give_the_same_scores_though_one_is_killed(tmp_path, folder, experiment, serial):
    (folder / "token").touch()
    bundlebench.run(**experiment, workers=2, out=tmp_path / "out")
    assert not (folder / "token").exists()
    assert scores(tmp_path / "out") == serial


@pytest.fixture(scope="module")
def cluster(folder):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(folder / "dask"),
        env={"BUNDLEBENCH_CACHE": str(folder / "remote-cache"), "BUNDLEBENCH_DATA": str(folder / "none")},
    ) as started:
        yield started


def test_a_cluster_gives_the_same_scores_though_a_worker_is_killed(
    tmp_path, folder, experiment, serial, cluster
):
    (folder / "token").touch()
    bundlebench.run(**experiment, scheduler=cluster.scheduler_address, out=tmp_path / "out")
    assert not (folder / "token").exists()
    assert scores(tmp_path / "out") == serial
    assert list((folder / "remote-cache").glob("fits/*.safetensors"))
    assert not list((tmp_path / "cache").glob("fits/*"))
    assert not [name for name in cluster.scheduler.worker_plugins if name.startswith("bundlebench")]


def test_a_fit_on_a_cluster_has_its_workers_threads(tmp_path, cluster):
    bundlebench.run(backbone="popularity", scheduler=cluster.scheduler_address, out=tmp_path)
    assert {record.environment.threads for record in read_records(tmp_path)} == {2}


def test_a_worker_with_another_revision_is_refused(tmp_path, monkeypatch, cluster):
    monkeypatch.setattr(Popularity, "revision", 99)
    with pytest.raises(UsageError, match=r"refused: it has revision \d of popularity, not 99"):
        bundlebench.run(backbone="popularity", scheduler=cluster.scheduler_address, out=tmp_path)
    assert not read_records(tmp_path)


def test_a_worker_that_lacks_a_plugin_or_has_another_protocol_is_refused(monkeypatch):
    plan = make_plan(Request(backbone="popularity"))
    manifest = workers.Packer([SharedFit(list(plan.trials.values()))], plan.data).manifest
    workers.check(manifest)
    monkeypatch.setattr(workers, "PROTOCOL", -1)
    with pytest.raises(UsageError, match="revision -1 of the protocol"):
        workers.check(manifest)
    monkeypatch.delattr(sys.modules[Popularity.__module__], "Popularity")
    with pytest.raises(UsageError, match=r"lacks a plugin.*Popularity"):
        workers.check(manifest)


def test_a_worker_names_the_module_that_a_users_class_needs():
    manifest, job = pickle.dumps((workers.PROTOCOL, {})), b"cmy_helpers\nLayer\n."
    with pytest.raises(UsageError, match="lacks what your class uses: No module named 'my_helpers'"):
        workers.work(manifest, job, {}, FitEnvironment())


def test_an_unreachable_scheduler_is_named(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("bundlebench.running.executors.dask.CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    with pytest.raises(UsageError, match=f"No Dask scheduler answers at '{address}'"):
        bundlebench.run(backbone="popularity", scheduler=address, out=tmp_path)


def test_workers_take_the_gpus_in_turn():
    assert share("auto", 3, 2) == ["cuda:0", "cuda:1", "cuda:0"]
    assert share("cuda:1", 2, 2) == ["cuda:1", "cuda:1"]
    assert share("cpu", 1, 2) == ["cpu"]
    assert share("auto", 1, 0) == ["auto"]


@pytest.mark.parametrize("executor", [{"workers": 0}, {"threads": -1}, {"workers": 2, "scheduler": "x"}])
def test_a_wrong_choice_of_compute_is_refused(tmp_path, executor):
    with pytest.raises(UsageError, match=next(iter(executor))):
        bundlebench.run(backbone="popularity", out=tmp_path, **executor)


def test_a_lazy_import_that_is_still_unused_travels_with_its_code():
    scope = {"__name__": "__main__"}
    exec(
        "lazy import math\nlazy from statistics import fmean\ndef f(): return math.sqrt(fmean([3, 5]))", scope
    )
    assert pickle.loads(workers.Packer([], {}).pack(scope["f"]))() == 2
