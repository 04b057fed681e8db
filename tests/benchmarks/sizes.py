"""Seeded, long-tailed data with the sizes of the public datasets. It serves timing, not accuracy."""

import numpy as np

from bundlebench.interfaces import Holdout, Queries, Split, View, binary_matrix, row_counts

SIZES = {
    # users, bundles, items; user-bundle, user-item and bundle-item pairs; test queries; feature width
    "youshu": (8_039, 4_771, 32_770, 34_416, 138_515, 176_667, 2_959, 0),
    "netease": (18_528, 22_864, 123_628, 217_864, 1_128_065, 1_778_838, 18_528, 0),
    "ifashion": (53_897, 27_694, 42_563, 1_213_676, 2_290_645, 106_916, 53_897, 0),
    "food": (100_000, 1_248, 3_767, 0, 182_770, 4_474, 357, 384),
    "pog-dense": (2_311_431, 20_780, 31_217, 0, 6_345_137, 74_042, 5_938, 768),
    "spotify": (118_899, 14_000, 254_155, 0, 21_032_433, 887_000, 4_000, 512),
}
SIZES["youshu-x10"] = tuple(10 * size for size in SIZES["youshu"])


def task_of(size):
    return "recommendation" if SIZES[size][3] else "construction"


def generated(size):
    users, bundles, items, bought, used, members, queries, width = SIZES[size]
    random = np.random.default_rng(0)

    def relation(rows, columns, pairs):
        left = (rows * random.random(pairs) ** 1.3).astype(int)
        right = random.permutation(columns)[(columns * random.random(pairs) ** 3).astype(int)]
        return binary_matrix(left, right, (rows, columns))

    widths = {"text": width, "media": width, "feedback": 64} if width else {}
    view = View(
        task_of(size),
        relation(users, bundles, bought),
        relation(users, items, used),
        relation(bundles, items, members),
        features={name: random.standard_normal((items, width), np.float32) for name, width in widths.items()},
    )
    ids = np.flatnonzero(row_counts(view.examples))[:queries]
    known, targets = view.examples[ids], relation(len(ids), view.examples.shape[1], 3 * len(ids))
    test = Holdout(Queries(ids, known), (targets > known).astype(np.float32))
    return Split(view, test[: len(ids) // 2], test)
