"""Writes a new plugin package from the templates in this folder."""

import re
from importlib import resources
from pathlib import Path

from bundlebench import registry
from bundlebench.errors import UsageError

TEMPLATES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".gitignore": "gitignore.in",
    ".github/workflows/board.yml": "board.yml.in",
    "@MODULE@/__init__.py": "hooks.py.in",
    "@MODULE@/backbone.py": "backbone.py.in",
    "tests/test_backbone.py": "test_backbone.py.in",
}


def new_plugin(folder: Path | str) -> list[Path]:
    """Write a package whose backbone is named after the folder, and return its files."""
    folder = Path(folder)
    name = re.sub(r"[\W_]+", "-", folder.resolve().name.lower()).strip("-").removeprefix("bundlebench-")
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise UsageError(f"{folder} names a Python package, so spell it with ASCII letters and digits.")
    if folder.exists() and (not folder.is_dir() or any(path.name != ".git" for path in folder.iterdir())):
        raise UsageError(f"{folder} is not empty. Name a new folder.")
    module = f"bundlebench_{name.replace('-', '_')}"
    if module == "bundlebench_plugins" or any(name in registry.plugins(kind) for kind in registry.HOOKS):
        raise UsageError(f"The name '{name}' is taken. Name the folder after your own method.")

    def filled(text: str) -> str:
        return text.replace("@NAME@", name).replace("@MODULE@", module)

    paths = {folder / filled(place): template for place, template in TEMPLATES.items()}
    for path, template in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(filled((resources.files(__name__) / template).read_text("utf-8")), "utf-8")
    return list(paths)
