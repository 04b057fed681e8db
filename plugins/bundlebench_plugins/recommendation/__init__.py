"""Backbones that rank bundles for a user."""

from bundlebench.interfaces import Backbone, hookimpl
from bundlebench_plugins.recommendation.bgcn import BGCN
from bundlebench_plugins.recommendation.bunca import BunCa
from bundlebench_plugins.recommendation.bundlegt import BundleGT
from bundlebench_plugins.recommendation.coheat import CoHeat
from bundlebench_plugins.recommendation.crosscbr import CrossCBR
from bundlebench_plugins.recommendation.dcbr import DCBR
from bundlebench_plugins.recommendation.hypermbr import HyperMBR
from bundlebench_plugins.recommendation.lightgcn import LightGCN
from bundlebench_plugins.recommendation.midgn import MIDGN
from bundlebench_plugins.recommendation.multicbr import MultiCBR


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [BGCN, MIDGN, HyperMBR, CrossCBR, MultiCBR, BundleGT, DCBR, CoHeat, BunCa, LightGCN]
