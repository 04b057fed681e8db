import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from bundlebench import BundleBenchError, DataError, UsageError, leaderboard
from bundlebench.boards import figures
from bundlebench.boards.writing import write_boards
from bundlebench.records.store import write_record
from tests.boards.factory import part, record


def store(out, *records):
    for each in records:
        write_record(out, each)
    return out


def contents(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def page(out, *records):
    return leaderboard(store(out, *records))[1].read_text("utf-8")


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    out = tmp_path_factory.mktemp("boards")
    for seed in range(3):
        for name, level, stack in [("strong", 0.3, ()), ("weak", 0.1, ()), ("strong", 0.3, ("halve",))]:
            level += seed / 1000
            recall = {"rho=0": level, "rho=-4": level - 0.05 * (not stack), "rho=5": None}
            store(out, record(name, recall, *stack, scenario="variability", seed=seed))
    leaderboard(out)
    return out


@pytest.fixture
def out(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "out")


def test_the_board_says_what_wins_and_where_an_enhancer_helps(drawn):
    text = (drawn / "shop/README.md").read_text("utf-8")
    assert re.search(
        r"\| 1 \| \[strong\]\S+ \| \*\*0.3010 ± 0.0025\*\* \|  \| 0.1505 ± 0.0012 \| 3 \| 10 s \| 400", text
    )
    # No score differs at rho=0, but 64 queries could miss a gain of 3 / 64.
    assert "+0.0000 ± 0.0469 unclear, at most +16%<br><sub>helps at rho=-4</sub>" in text
    assert "Empty at rho=5: no target is rare enough." in text
    assert "+0.2000 over weak: **clear**" in (drawn / "README.md").read_text("utf-8")


def test_every_link_leads_somewhere(drawn):
    links = [
        (path, link)
        for path in drawn.rglob("*.md")
        for link in re.findall(r"\]\((.+?)\)", path.read_text("utf-8"))
    ]
    assert sum(link.endswith(".json") for _, link in links) == 9
    assert sum(link.endswith(".svg") for _, link in links) == 2
    for path, link in links:
        file, _, anchor = link.partition("#")
        target = (path.parent / file if file else path).read_text("utf-8")
        assert not anchor or target.count(f'id="{anchor}"') == 1


def test_drawing_afresh_in_another_process_gives_the_same_bytes_without_torch(drawn, tmp_path):
    shutil.copytree(drawn / "shop/records", tmp_path / "again/shop/records")
    code = "import bundlebench, sys; bundlebench.leaderboard(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "again"], check=True)
    assert contents(tmp_path / "again") == contents(drawn)


def test_another_matplotlib_neither_fails_the_check_nor_rewrites_a_file(out, monkeypatch):
    monkeypatch.setattr(figures, "_draw", lambda panels: "<svg/>")
    before = {path: path.stat().st_ino for path in out.rglob("*")}
    leaderboard(out, check=True)
    leaderboard(out)
    assert {path: path.stat().st_ino for path in out.rglob("*")} == before


@pytest.mark.parametrize("name", ["README.md", "shop/README.md", "shop/runs.md", "shop/figures/*-cost.svg"])
def test_the_check_finds_an_edited_or_missing_file(out, drawn, name):
    (path,) = out.glob(name)
    for damage in (lambda: path.write_bytes(path.read_bytes().replace(b"3", b"4")), path.unlink):
        damage()
        with pytest.raises(BundleBenchError, match=path.name):
            leaderboard(out, check=True)
        leaderboard(out)
        assert contents(out) == contents(drawn)


def test_figures_leave_out_methods_far_below_the_best(tmp_path):
    page(tmp_path, record("best", 0.4), record("third", 0.13), record("chance", 0.01))
    (figure,) = (path.read_text("utf-8") for path in tmp_path.rglob("*.svg"))
    assert [f">{name}<" in figure for name in ("best", "third", "chance")] == [True, True, False]


def test_a_gpus_time_is_labelled_and_never_averaged_with_a_cpus(tmp_path):
    text = page(
        tmp_path,
        record("mixed", 0.4, seconds=40),
        record("mixed", 0.4, seconds=2, seed=1, device="Some GPU"),
        record("quick", 0.3, seconds=12, device="Some GPU"),
    )
    assert "| 2 | 40 s |" in text and "| 1 | 12 s<br><sub>GPU</sub> |" in text
    (figure,) = (path.read_text("utf-8") for path in tmp_path.rglob("*.svg"))
    assert ">mixed<" in figure and ">quick (GPU)<" in figure


def test_a_figure_is_stale_when_its_records_change(out):
    store(out, record("weak", {"rho=0": 0.2, "rho=-4": 0.2, "rho=5": None}, scenario="variability", seed=3))
    with pytest.raises(BundleBenchError, match=r"variability\.svg"):
        leaderboard(out, check=True)


def test_a_synthetic_dataset_changes_no_file_outside_its_folder(out, drawn):
    assert write_boards(store(out, record("a", 0.2, dataset="demo")), ["demo"]) == [out / "demo/README.md"]
    leaderboard(out, check=True)
    shutil.rmtree(out / "demo")
    assert contents(out) == contents(drawn)


def test_no_records_pass_the_check(tmp_path):
    assert leaderboard(tmp_path / "none", check=True) == leaderboard(tmp_path / "none") == []
    assert not (tmp_path / "none").exists()


def test_only_its_own_files_are_removed_and_studies_are_linked(out):
    kept = [out / "shop/studies/depth.md", out / "shop/figures/mine.svg"]
    for path in kept:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert "[depth](studies/depth.md)" in page(out)
    shutil.rmtree(out / "shop/records")
    with pytest.raises(BundleBenchError, match="runs"):
        leaderboard(out, check=True)
    leaderboard(out)
    assert {out / path for path in contents(out)} == {out / "README.md", *kept}


def test_a_readme_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "README.md").write_text("My project")
    with pytest.raises(UsageError, match="not a board"):
        page(tmp_path, record("a", 0.2))
    assert (tmp_path / "README.md").read_text() == "My project"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format": 9}), "format 9"),
    ],
)
def test_a_damaged_or_newer_record_is_named_and_left_alone(out, spoil, message):
    path = next(out.glob("*/records/*.json"))
    path.write_text(spoil(path.read_text()))
    before = contents(out)
    with pytest.raises(DataError, match=f"{path.name}.*{message}"):
        leaderboard(out)
    assert contents(out) == before


def test_names_stay_text_and_inside_the_folder(tmp_path):
    name = "=../../<b>|$x_*y*\n```"
    plugin, recall = part(name, changed={name: name}), {f"{name[:9]}=1": 0.2, f"{name[:9]}=2": 0.1}
    methods = [(name,), ("b",), (plugin,), (name, name)]
    records = [record(first, recall, *rest, dataset=name, scenario=name) for first, *rest in methods]
    leaderboard(store(tmp_path / "a/b/out", *records))
    assert all(path.parts[:3] == ("a", "b", "out") for path in contents(tmp_path))
    for path in tmp_path.rglob("*.md"):
        shown = MarkdownIt().enable("table").render(path.read_text("utf-8"))
        assert "&lt;b&gt;|$x_*y*" in shown and "<b>" not in shown and "<em>" not in shown
    assert all("&lt;b&gt;|$x_*y*" in path.read_text("utf-8") for path in tmp_path.rglob("*.svg"))


def test_published_figures_stand_only_beside_the_usual_runs(tmp_path):
    figure = {"condition": "all", "recall": 0.25, "ndcg": None, "source": "A paper", "second_hand": True}
    variants = [
        {"backbone": "a"},
        {"backbone": "a", "epoch_cap": 2},
        {"backbone": part("a", changed={"width": 1})},
    ]
    text = page(tmp_path, *(record(**each, recall=0.2, published=[figure]) for each in variants))
    assert "| a | 0.2500 / – | 0.2000 / 0.1000 | 80.0% | (1) second-hand |\n\n1. A paper" in text
    assert text.count("0.2500") == 1


def test_a_row_gives_the_command_that_verifies_it(tmp_path):
    backbone = part("a", changed={"sizes": [1, 2], "kind": "sum"})
    page(tmp_path, record(backbone, 0.2, "halve", dataset="my shop", epoch_cap=4, seed=2))
    (command,) = re.findall(r"```sh\n(.*)", next(tmp_path.glob("*/runs.md")).read_text("utf-8"))
    assert shlex.split(command) == shlex.split(
        "bundlebench run --verify --dataset 'my shop' --task recommendation --scenario standard --backbone a "
        "--enhancer halve --set a.kind=sum --set 'a.sizes=[1, 2]' --epochs 4 --seeds 3 --threads 2"
    )
