import os

import numpy as np
import pandas as pd

from bundlebench import load

ROWS = int(os.environ.get("BUNDLEBENCH_BENCHMARK_ROWS", 2_000_000))


def test_loading_shuffled_feedback_with_text_ids(benchmark, tmp_path):
    random = np.random.default_rng(0)
    counts = {"user": ROWS // 20, "item": ROWS // 100, "bundle": ROWS // 400}
    for table, rows in (("user_item", ROWS), ("user_bundle", ROWS // 40), ("bundle_item", ROWS // 80)):
        skew = {role: random.random(rows) ** (3 if role == "item" else 1) for role in table.split("_")}
        ids = {
            role: role[0] + pd.Series(counts[role] * at).astype(int).astype(str) for role, at in skew.items()
        }
        pd.DataFrame(ids).to_csv(tmp_path / f"{table}.csv", index=False)
    data = benchmark.pedantic(load, [tmp_path], rounds=1)
    assert data.splits["recommendation"][0].train.user_item.nnz > 0.9 * ROWS
