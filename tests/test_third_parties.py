"""Plugins from other packages, installed by pip into a scratch folder."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bundlebench
from bundlebench import interfaces, nn, registry
from bundlebench.boards import figures
from bundlebench.cli import app

ROOT = Path(__file__).parents[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"

    def install(package):
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-index",
            "--no-deps",
            "--no-build-isolation",
        ]
        subprocess.run([*pip, "--target", site, package], check=True)
        monkeypatch.syspath_prepend(site)
        registry.entries.cache_clear()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(figures, "_draw", lambda panels: "<svg/>")
    yield install
    registry.entries.cache_clear()


def command(line):
    outcome = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def test_installing_the_example_adds_its_rows_and_trains_nothing_else(install, tmp_path, monkeypatch):
    built_in = registry.plugins

    def without_slow_backbones(kind):
        found = built_in(kind).items()
        return {name: p for name, p in found if kind != "backbone" or name in ("popularity", "example")}

    def stored():
        return {
            path: path.stat().st_mtime_ns
            for path in tmp_path.rglob("*")
            if path.suffix in (".json", ".safetensors")
        }

    monkeypatch.setattr(registry, "plugins", without_slow_backbones)
    bundlebench.run(all=True, epochs=1, task="recommendation")
    before = stored()
    install(shutil.copytree(ROOT / "plugins/example", tmp_path / "example"))
    frame = bundlebench.run(all=True, epochs=1, task="recommendation")
    assert before and before.items() < stored().items()
    enhancers = {"none", "rdiffbr", "rdiffbr-post-hoc", "shrink", "remember", "discount"}
    assert set(frame[frame.backbone == "example"].enhancer) == {*enhancers, "jitter"}
    assert "light-users" in set(frame.scenario) and set(frame.dataset) == {"demo", "clubs"}
    assert bundlebench.load("clubs").preset == "demo"

    commands = re.findall(r"```sh\n(.*)", (tmp_path / "leaderboards/clubs/runs.md").read_text("utf-8"))
    assert "True" in command(next(line for line in commands if "rdiffbr" in line))


def test_a_broken_package_or_a_taken_name_stops_no_other_plugin(install, tmp_path):
    for name, (old, new) in {
        "broken": ("from pydantic", "from absent"),
        "rival": ('"rival"', '"knn"'),
    }.items():
        (model,) = (path for path in bundlebench.new_plugin(name) if path.name == "backbone.py")
        model.write_text(model.read_text().replace(old, new))
        install(tmp_path / name)
    statuses = {entry["package"]: entry["status"] for entry in json.loads(command("bundlebench list --json"))}
    assert "No module named 'absent'" in statuses["bundlebench-broken"]
    assert "taken by bundlebench" in statuses["bundlebench-rival"]
    assert set(bundlebench.run("demo", "knn").epochs) == {0}


def follow(page, install, monkeypatch):
    """Run a page's blocks in order. Gives the names that they define, and the last command's output."""
    names, printed = {"__name__": "__main__"}, ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S):
        if language == "python":
            exec(compile(block, page, "exec", dont_inherit=True), names)
            continue
        for line in block.splitlines():
            match line.split():
                case ["cd", folder]:
                    monkeypatch.chdir(folder)
                case ["pip", "install", *_, package]:
                    install(package)
                case ["pytest"]:
                    subprocess.run([sys.executable, "-m", "pytest", "-q"], check=True)
                case [program, *_]:
                    assert program == "bundlebench"
                    printed = command(line)
    return names, printed


def test_the_tutorial_leads_to_rows_on_a_board(install, monkeypatch):
    names, printed = follow("tutorial.md", install, monkeypatch)
    assert set(names["results"].query("backbone == 'walk'").variant) == {"", "walk.damping=1.0"}
    gains = bundlebench.results(gains=True, backbone="my-method")
    assert (
        set(gains.enhancer) == {"rdiffbr", "shrink", "remember", "unit-length"}
        and gains.verdict.notna().all()
    )
    assert "Improvement" in printed and r"\end{table*}" in printed


def test_the_examples_of_the_neural_reference_run(install, monkeypatch):
    follow("nn.md", install, monkeypatch)
    assert set(bundlebench.results().backbone) == {"factors", "two-stages"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("used", "not empty"), ("CrossCBR", "taken"), ("plugins", "taken"), ("模型", "ASCII")],
)
def test_new_plugin_refuses_what_would_not_work(tmp_path, name, message):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/README.md").write_text("mine")
    with pytest.raises(bundlebench.UsageError, match=message):
        bundlebench.new_plugin(tmp_path / name)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def members(*classes):
    return {name for each in classes for name in [*vars(each), *each.__annotations__] if name[0] != "_"}


def unnamed(page, names):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return {name for name in names if not re.search(rf"`{name}[`(]", text)}


def test_the_reference_names_every_member_hook_and_tap():
    kinds = [getattr(interfaces, kind.capitalize()) for kind in registry.HOOKS]
    wanted = members(*kinds, interfaces.Plugin, interfaces.View, interfaces.Context) - {"kind"}
    assert unnamed("interfaces.md", {*wanted, *interfaces.TAPS, *registry.HOOKS.values()}) == set()


def test_the_neural_reference_names_every_public_name():
    added = members(nn.NeuralBackbone, nn.Stage) - members(interfaces.Backbone)
    operators = re.findall(r" as (\w+)", Path(nn.__file__).read_text("utf-8"))
    assert len(operators) > 40
    assert unnamed("nn.md", {*operators, *added, *nn.TrainingOptions.model_fields}) == set()
