import pytest

import bundlebench
from bundlebench import registry
from bundlebench.evaluation import validate
from bundlebench.testing import fitted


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


def test_stackers_test_pass_on_instacart(benchmark, real_data):
    (split,) = bundlebench.load("instacart", real_data).splits["construction"]
    model = fitted(split, registry.find("backbone", "stacker"))

    def test_pass():
        with model.scoring(model.view) as scorer:
            return validate(scorer, split.test, split.train)

    assert benchmark.pedantic(test_pass, rounds=1)["recall@20"] > 0.1
