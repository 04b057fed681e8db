"""The add-ons of the two papers, and their controls."""

from bundlebench.interfaces import Backbone, Enhancer, hookimpl
from bundlebench_plugins.enhancers.diet import DieT, Teacher
from bundlebench_plugins.enhancers.discount import Discount
from bundlebench_plugins.enhancers.post_hoc import RDiffBRPostHoc
from bundlebench_plugins.enhancers.rdiffbr import RDiffBR
from bundlebench_plugins.enhancers.remember import Remember
from bundlebench_plugins.enhancers.shrink import Shrink


@hookimpl
def bundlebench_enhancers() -> list[type[Enhancer]]:
    return [RDiffBR, RDiffBRPostHoc, Shrink, Remember, DieT, Discount]


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [Teacher]
