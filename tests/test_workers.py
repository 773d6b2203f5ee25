"""Graphs in `DataLoader` workers that start as Python starts them by default, from a pickle."""

from multiprocessing.reduction import ForkingPickler

import torch
from helpers import run_python

import graphnn as gnn

PROGRAM = """
import torch
import graphnn as gnn

def describe(items):
    graph, joined, loader = items[0]
    sampled = next(iter(loader)).blocks[0]
    return graph.relations.tolist(), joined.graph_index.tolist(), sampled.num_edges

if __name__ == "__main__":
    graph = gnn.Graph([[0, 1], [1, 0]], relations=[3, 4])
    items = graph, gnn.batch([graph, graph]), gnn.data.NeighborLoader(graph, fanouts=[1])
    print(*torch.utils.data.DataLoader(
        [items], num_workers=1, collate_fn=describe, multiprocessing_context="forkserver"
    ))
"""


def test_graphs_reach_a_new_process(tmp_path):
    (script := tmp_path / "workers.py").write_text(PROGRAM)
    assert run_python(script).strip() == "([3, 4], [0, 0, 1, 1], 2)"


def test_sending_a_loader_leaves_its_graph_where_kernels_look_for_it():
    graph = gnn.Graph(torch.randint(300, (2, 3000)), 300)
    loaders = gnn.data.NeighborLoader(graph), gnn.data.LinkLoader(graph)
    own = graph.endpoints(), *graph.csr()
    addresses = [tensor.data_ptr() for tensor in own]
    ForkingPickler.loads(ForkingPickler.dumps(loaders))
    assert [tensor.data_ptr() for tensor in own] == addresses
