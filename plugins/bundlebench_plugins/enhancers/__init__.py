"""The add-ons of the two papers, and a control."""

from bundlebench.interfaces import Backbone, Enhancer, hookimpl
from bundlebench_plugins.enhancers.diet import DieT, Teacher
from bundlebench_plugins.enhancers.rdiffbr import RDiffBR
from bundlebench_plugins.enhancers.shrink import Shrink


@hookimpl
def bundlebench_enhancers() -> list[type[Enhancer]]:
    return [RDiffBR, Shrink, DieT]


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [Teacher]
