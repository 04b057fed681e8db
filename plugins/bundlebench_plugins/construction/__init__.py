"""Backbones that rank items for a partial bundle."""

from bundlebench.interfaces import Backbone, hookimpl
from bundlebench_plugins.construction.bilstm import BiLSTM
from bundlebench_plugins.construction.clhe import CLHE
from bundlebench_plugins.construction.hypergraph import Hypergraph
from bundlebench_plugins.construction.multidae import MultiDAE
from bundlebench_plugins.construction.multivae import MultiVAE
from bundlebench_plugins.construction.transformer import Transformer


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [MultiDAE, MultiVAE, BiLSTM, Hypergraph, Transformer, CLHE]
