"""Citations and published figures, which `papers.toml` holds, and the settings in `presets.toml`."""

import tomllib
from importlib import resources
from typing import TypeVar

from bundlebench.interfaces import Plugin, Published

PAPERS, PRESETS = (
    tomllib.loads(resources.files(__name__).joinpath(file).read_text("utf-8"))
    for file in ("papers.toml", "presets.toml")
)
RDIFFBR, DIET = PAPERS["rdiffbr"]["paper"], PAPERS["diet"]["paper"]
P = TypeVar("P", bound=Plugin)


def cited(plugin: type[P]) -> type[P]:
    """Give the plugin its `paper`, its `published` figures, and its `presets` for the public datasets."""
    entry = PAPERS[plugin.name]
    plugin.paper = entry["paper"]
    plugin.published = tuple(Published(**figure) for figure in entry.get("published", ()))
    plugin.presets = {**plugin.presets, **PRESETS.get(plugin.name, {})}
    return plugin
