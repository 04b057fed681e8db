"""The only module that imports DGL, which is no longer maintained and needs help to load."""

import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array

# Without this, the first import prints to stdout and writes to the home folder.
os.environ.setdefault("DGLBACKEND", "pytorch")
# DGL 2 imports GraphBolt, which is built for old versions of torch only. Nothing here uses it.
sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))

import dgl  # noqa: E402

Graph: TypeAlias = Any


def heterograph(relations: Mapping[str, csr_array]) -> Graph:
    """A graph with an edge type for each relation. The name `user_item` gives edges from users to items."""
    edges, nodes = {}, {}
    for name, matrix in relations.items():
        source, target = name.split("_")
        nodes[source], nodes[target] = matrix.shape
        indptr, indices = (torch.tensor(part, dtype=torch.int32) for part in (matrix.indptr, matrix.indices))
        edges[source, name, target] = ("csr", (indptr, indices, indices[:0]))
    return dgl.heterograph(edges, num_nodes_dict=nodes)


def adjacency(graph: Graph, relation: str) -> csr_array:
    """One edge type of a graph, as a binary matrix of sources × targets."""
    source, _, target = graph.to_canonical_etype(relation)
    indptr, indices, _ = graph.adj_tensors("csr", etype=relation)
    ones = np.ones(len(indices), np.float32)
    shape = graph.num_nodes(source), graph.num_nodes(target)
    return csr_array((ones, indices.numpy(), indptr.numpy()), shape=shape)
