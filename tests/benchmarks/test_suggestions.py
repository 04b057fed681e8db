import pytest

import bundlebench


@pytest.mark.parametrize("backbone", ["stacker", "crosscbr"])
def test_recommend_for_one_user_of_youshu(benchmark, real_data, tmp_path, backbone):
    bundlebench.train(
        "youshu", backbone, task="recommendation", epochs=1, save=tmp_path / "m", data_dir=real_data
    )
    model = bundlebench.load_model(tmp_path / "m")
    assert len(benchmark(model.recommend, "5")) == 10


@pytest.mark.parametrize("backbone", ["stacker", "clhe"])
def test_complete_one_bundle_of_youshu(benchmark, real_data, tmp_path, backbone):
    options = (
        {"clhe": {"feedback": False}} if backbone == "clhe" else {}
    )  # quick to train, and the same to ask
    arguments = {"task": "construction", "epochs": 1, "options": options, "data_dir": real_data}
    bundlebench.train("youshu", backbone, save=tmp_path / "m", **arguments)
    model = bundlebench.load_model(tmp_path / "m")
    assert len(benchmark(model.complete, ["5", "50", "500"])) == 10
