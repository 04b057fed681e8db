"""Citations and published figures, which `papers.toml` holds, and the settings in `presets.toml`."""

import tomllib
from importlib import resources
from typing import Any

from bundlebench.interfaces import Backbone, Plugin, Published

PAPERS, PRESETS = (
    tomllib.loads(resources.files(__name__).joinpath(file).read_text("utf-8"))
    for file in ("papers.toml", "presets.toml")
)
RDIFFBR, DIET = PAPERS["rdiffbr"]["paper"], PAPERS["diet"]["paper"]


def _figure(source: str, **fields: Any) -> Published:
    """A source starts with the short name of its paper, such as `RDiffBR, Table 2`."""
    name, comma, rest = source.partition(",")
    return Published(source=PAPERS[name.lower()]["paper"] + comma + rest, **fields)


def cited[P: Plugin](plugin: type[P]) -> type[P]:
    """Give the plugin its `paper`, its `published` figures, and its `presets` for the public datasets."""
    entry = PAPERS[plugin.name]
    plugin.paper = entry["paper"]
    plugin.published = tuple(_figure(**figure) for figure in entry.get("published", ()))
    plugin.presets = {**plugin.presets, **PRESETS.get(plugin.name, {})}
    if issubclass(plugin, Backbone) and "developed_on" in entry:
        plugin.developed_on = tuple(entry["developed_on"])
    return plugin
