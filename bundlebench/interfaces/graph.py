"""DGL graphs of a view. DGL is no longer maintained, and needs the help that this module gives it to load."""

import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch
from scipy.sparse import csr_array

from bundlebench.dgl_install import missing_dgl
from bundlebench.errors import UsageError

if reason := missing_dgl():
    raise UsageError(f"{reason}.")

# Without this, the first import prints to stdout and writes to the home folder.
os.environ.setdefault("DGLBACKEND", "pytorch")
# DGL 2 imports GraphBolt, which is built for old versions of torch only. Nothing here uses it.
sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))

import dgl as dgl  # noqa: E402

type Graph = Any


def heterograph(relations: Mapping[str, csr_array]) -> Graph:
    """A graph with an edge type for each relation. The name `user_item` gives edges from users to items."""
    edges, nodes = {}, {}
    for name, matrix in relations.items():
        source, target = name.split("_")
        nodes[source], nodes[target] = matrix.shape
        indptr, indices = (torch.tensor(part, dtype=torch.int32) for part in (matrix.indptr, matrix.indices))
        edges[source, name, target] = ("csr", (indptr, indices, indices[:0]))
    return dgl.heterograph(edges, num_nodes_dict=nodes)
