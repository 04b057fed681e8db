"""Whole commands on one thread, with their start-up. Each also gives its CPU seconds."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def command(benchmark, request):
    def run(*arguments):
        line, environment = (
            [sys.executable, "-m", "bundlebench", *arguments],
            os.environ | {"OMP_NUM_THREADS": "1"},
        )
        settings = {"capture_output": True, "text": True, "env": environment, "cwd": request.config.rootpath}
        before = sum(os.times()[2:4])
        done = benchmark.pedantic(subprocess.run, [line], settings, rounds=1)
        benchmark.extra_info["cpu_seconds"] = round(sum(os.times()[2:4]) - before, 2)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(("argument", "word"), [("--help", "run"), ("list", "crosscbr")])
def test_start_up(command, argument, word):
    assert word in command(argument)


@pytest.mark.parametrize("dataset", ["demo", "examples/shop"])
def test_every_method(command, tmp_path, dataset):
    assert "crosscbr" in command(
        "run", "--all", "--dataset", dataset, "--threads", "1", "--out", tmp_path / "out"
    )


def test_train_on_a_year_of_the_gift_shop(command, real_data, tmp_path):
    orders = real_data / "online-retail" / "online_retail_II.parquet"
    assert "stacker" in command("train", "--dataset", orders, "--save", tmp_path / "model")


def test_train_on_few_orders_of_a_huge_catalogue(command, tmp_path):
    random, shop, items = np.random.default_rng(0), tmp_path / "shop", 200_000
    shop.mkdir()
    order = np.repeat(np.arange(5000), random.integers(2, 7, 5000))
    lines = {
        "order": order,
        "user": order % 2000,
        "item": (items * random.random(len(order)) ** 4).astype(int),
    }
    pd.DataFrame(lines).to_csv(shop / "orders.csv", index=False)
    titles = [
        " ".join(f"w{word}" for word in row) for row in (20_000 * random.random((items, 5)) ** 3).astype(int)
    ]
    pd.DataFrame({"item": np.arange(items), "title": titles}).to_csv(shop / "items.csv", index=False)
    assert "stacker" in command("train", "--dataset", shop, "--save", tmp_path / "model")
