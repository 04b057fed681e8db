import math
import os
from importlib import import_module
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test reads the user's cache or datasets, or writes to them."""
    monkeypatch.setenv("BUNDLEBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BUNDLEBENCH_DATA", str(tmp_path / "data"))


@pytest.fixture(autouse=True)
def seeded():
    """No test's draws depend on those that ran before it."""
    torch.manual_seed(0)


@pytest.fixture
def fusing(request, monkeypatch):
    """Gives a switch between the compiled kernels, however small the tables, and their formulas."""
    from bundlebench.nn import kernels

    with monkeypatch.context() as patch:  # all tests share what was compiled, from run to run too
        patch.setenv("BUNDLEBENCH_CACHE", str(request.config.rootpath / ".pytest_cache"))
        import_module("bundlebench.nn.kernels.fused")
    return lambda on: monkeypatch.setattr(kernels, "LEAST_FUSED", 0 if on else math.inf)


REAL_DATA = os.environ.get("BUNDLEBENCH_DATA")


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA or not (Path(REAL_DATA) / "youshu").is_dir():
        pytest.skip("BUNDLEBENCH_DATA does not hold the public datasets")
    return Path(REAL_DATA).resolve()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device(request.param)


@pytest.fixture(scope="session")
def cases():
    """Small made-up shops, each with one thing that real files do."""
    return Path(__file__).with_name("cases")
