import json

import pytest
import torch

from bundlebench import DataError, load
from bundlebench.data import at_hand

PAIRS = {
    "Tiny_data_size.txt": "4\t5\t9\r\n",
    "bundle_item.txt": "0\t0\n0\t1\n1\t1\n1\t2\n3\t3\n",
    "user_item.txt": "0\t5\n\n1 6",
    "user_bundle_train.txt": "0\t0\n1\t0\n",
    "user_bundle_tune.txt": "0\t1\n",
    "user_bundle_test.txt": "1\t3\n2\t1\n",
}
CLHE = {
    "count.json": json.dumps({"#U": 2, "#B": 4, "#I": 6, "#B-I": 10}),
    "bi_train.txt": "0, 0, 1\n3, 1, 2, 3\n",
    "bi_valid_input.txt": "2, 0\n",
    "bi_valid_gt.txt": "2, 4\n",
    "bi_test_input.txt": "1, 2\n",
    "bi_test_gt.txt": "1, 5, 4\n",
    "ui_full.txt": "0, 3, 3, 0\n1\n",
    "item_info.json": json.dumps(
        {"0": {"title": "Coat", "cate_id": 7}, "1": {"track_name": "Air", "artist_name": "Bach"}}
    ),
}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder


def release(folder):
    write(folder, CLHE)
    for width, kind in enumerate(["content", "description", "item_cf"], 1):
        torch.save(torch.arange(6.0).repeat(width, 1).T.half(), folder / f"{kind}_feature.pt")
    return folder


def test_the_pair_layout_keeps_its_ids_and_declared_counts(tmp_path):
    (split,) = load(write(tmp_path, PAIRS)).splits["recommendation"]
    assert (split.train.users, split.train.bundles, split.train.items) == (4, 5, 9)
    assert split.test.queries.ids.tolist() == [1, 2]
    assert split.test.targets.indices.tolist() == [3, 1]
    assert split.train.user_item.indices.tolist() == [5, 6]


def test_without_a_size_file_memory_follows_the_number_of_ids(tmp_path):
    files = {name: text for name, text in PAIRS.items() if "size" not in name}
    data = load(write(tmp_path, {**files, "user_item.txt": "4000000000\t1\n"}))
    assert data.users.tolist() == ["0", "1", "2", "4000000000"]


@pytest.mark.parametrize(
    ("layout", "name", "text", "message"),
    [
        (PAIRS, "user_item.txt", "0\t1\n\n0\t9\n", "line 3: the item id is beyond the declared 9"),
        (PAIRS, "user_item.txt", "0\t1\n0\n", "line 2: there should be two ids"),
        (PAIRS, "bundle_item.txt", "0\t-1\n", "line 1: an id is not a whole number"),
        (PAIRS, "bundle_item.txt", "", "is empty"),
        (PAIRS, "Tiny_data_size.txt", "4 5 4000000000", "each up to"),
        (CLHE, "count.json", "{", "not a JSON object"),
        (CLHE, "bi_train.txt", "0, 1, 2\n3, 1,, 2\n", "line 2: an id is empty"),
    ],
)
def test_faults_name_the_file(tmp_path, layout, name, text, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        load(write(tmp_path, {**layout, name: text}))


@pytest.mark.parametrize("name", ["pog", "pog-dense", "spotify", "spotify-sparse"])
def test_released_splits_and_features_are_used(tmp_path, name):
    folder = release(tmp_path / name)
    assert at_hand(tmp_path) == ["demo", name]
    data = load(name, tmp_path)
    assert data.fingerprint == load(folder).fingerprint
    assert (data.selector, data.preset, list(data.splits)) == (name, name, ["construction"])
    (split,) = data.splits["construction"]
    assert split.train.bundle_item.indices.tolist() == [0, 1, 1, 2, 3]
    assert (split.valid.queries.ids.tolist(), split.test.queries.ids.tolist()) == ([2], [1])
    assert (split.test.queries.known.indices.tolist(), split.test.targets.indices.tolist()) == ([2], [4, 5])
    assert split.train.user_item.toarray()[0].tolist() == [1, 0, 0, 1, 0, 0]
    last = {kind: rows[5].tolist() for kind, rows in split.train.features.items()}
    assert last == {"media": [5], "text": [5, 5], "feedback": [5, 5, 5]}
    assert (split.train.texts[:3], split.train.categories[0]) == (("Coat", "Air Bach", ""), "7")


def test_a_pickled_object_is_refused_unrun(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save(Touch(), release(tmp_path) / "content_feature.pt")
    with pytest.raises(DataError, match=r"content_feature\.pt.*pickle"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()
