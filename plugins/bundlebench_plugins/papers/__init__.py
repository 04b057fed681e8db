"""Citations and published figures, which `papers.toml` holds."""

import tomllib
from importlib import resources
from typing import TypeVar

from bundlebench.interfaces import Plugin, Published

PAPERS = tomllib.loads(resources.files(__name__).joinpath("papers.toml").read_text("utf-8"))
RDIFFBR, DIET = PAPERS["rdiffbr"]["paper"], PAPERS["diet"]["paper"]
P = TypeVar("P", bound=Plugin)


def cited(plugin: type[P]) -> type[P]:
    """Give the plugin its `paper` and its `published` figures."""
    entry = PAPERS[plugin.name]
    plugin.paper = entry["paper"]
    plugin.published = tuple(Published(**figure) for figure in entry.get("published", ()))
    return plugin
