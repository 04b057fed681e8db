import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture
def shop(tmp_path):
    """A copy of the example shop, to change."""
    return shutil.copytree(EXAMPLE, tmp_path / "shop")


@pytest.fixture
def order_shop(shop):
    """The example shop with nothing but order lines and products."""
    for name in ("bundle_item.csv", "user_bundle.csv"):
        (shop / name).unlink()
    return shop


@pytest.fixture
def folder(tmp_path_factory):
    """Makes a folder from tables, each given as its header and rows."""

    def write(**tables):
        path = tmp_path_factory.mktemp("tables")
        for name, (header, rows) in tables.items():
            lines = [header, *(",".join(map(str, row)) for row in rows)]
            (path / f"{name}.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return write
