"""The same layer in graphnn, PyG and DGL, each with its graph prepared ahead as it likes best."""

import warnings
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import (
    add_self_loops,
    remove_self_loops,
    sort_edge_index,
    to_torch_csr_tensor,
)

import graphnn as gnn
from benchmarks.dgl_import import import_dgl
from benchmarks.timing import Step, forward_and_backward

warnings.filterwarnings("ignore")

GATHERING = ("GCN", "SAGE", "GIN")
ATTENDING = ("GAT", "GATv2", "Transformer")
HEADS = 4


def make_layer(library: Any, name: str, width: int, **options: Any) -> torch.nn.Module:
    """From `gnn.nn` or PyG's `nn`. Attention has four heads, each a quarter of `width`."""
    layer = getattr(library, f"{name}Conv")
    if name == "GIN":
        return layer(torch.nn.Linear(width, width), **options)
    return (
        layer(width, width // HEADS, HEADS, **options)
        if name in ATTENDING
        else layer(width, width, **options)
    )


def pyg_steps(name: str, x: Tensor, edges: Tensor, compiled: bool) -> dict[str, Step]:
    """Edges are sorted, and self-loops and GCN's normalisation are taken out of the timing."""
    nodes, width = x.shape
    edges, weights, options = sort_edge_index(edges, sort_by_row=False), (), {}
    if name == "GCN":
        edges, *weights = gcn_norm(edges, num_nodes=nodes)
        options = {"normalize": False}
    elif name in ("GAT", "GATv2"):
        edges = add_self_loops(remove_self_loops(edges)[0], num_nodes=nodes)[0]
        options = {"add_self_loops": False}
    layer = make_layer(pyg, name, width, **options).to(x.device)
    steps = {"pyg": forward_and_backward(layer, x, edges, *weights)}
    # PyG turns a CSR matrix back into an edge list for attention.
    if name in GATHERING and (x.is_cpu or x.is_cuda):
        matrix = to_torch_csr_tensor(edges.flip(0), *weights, size=(nodes, nodes))
        steps["pyg-csr"] = forward_and_backward(layer, x, matrix)
    if compiled:
        if x.is_cpu:  # on a GPU, several cases are compiled before any is timed
            torch.compiler.reset()
        steps["pyg-compiled"] = forward_and_backward(
            torch.compile(layer, dynamic=False), x, edges, *weights
        )
    return steps


class DglLayer(torch.nn.Module):
    """DGL's own layer; for TransformerConv, which it lacks, its fused operators."""

    def __init__(self, name: str, width: int, edges: Tensor, nodes: int) -> None:
        super().__init__()
        dgl = import_dgl()
        graph = dgl.graph(tuple(sort_edge_index(edges, sort_by_row=False)), num_nodes=nodes)
        if name in ("GCN", "GAT", "GATv2"):
            graph = graph.remove_self_loop().add_self_loop()
        self.graph, self.ops, head = graph.int(), dgl.ops, width // HEADS
        self.graph.create_formats_()
        unchecked = {"allow_zero_in_degree": True}
        self.layer = {
            "GCN": lambda: dgl.nn.GraphConv(width, width, **unchecked),
            "SAGE": lambda: dgl.nn.SAGEConv(width, width, "mean"),
            "GIN": lambda: dgl.nn.GINConv(torch.nn.Linear(width, width)),
            "GAT": lambda: dgl.nn.GATConv(width, head, HEADS, **unchecked),
            "GATv2": lambda: dgl.nn.GATv2Conv(width, head, HEADS, **unchecked),
            "Transformer": lambda: torch.nn.ModuleList(
                torch.nn.Linear(width, head * HEADS) for _ in range(4)
            ),
        }[name]()

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(self.layer, torch.nn.ModuleList):
            return self.layer(self.graph, x)
        query, key, value, own = (lin(x).view(len(x), HEADS, -1) for lin in self.layer)
        scores = self.ops.u_dot_v(self.graph, key, query) / key.shape[-1] ** 0.5
        return own + self.ops.u_mul_e_sum(
            self.graph, value, self.ops.edge_softmax(self.graph, scores)
        )


def contenders(name: str, x: Tensor, edges: Tensor, peers: list[str]) -> dict[str, Step]:
    """A forward and backward step for graphnn and for each of "pyg", "compiled" and "dgl"."""
    nodes, width = x.shape
    ours = make_layer(gnn.nn, name, width).to(x.device)
    steps = {"graphnn": forward_and_backward(ours, x, gnn.Graph(edges, nodes))}
    if "pyg" in peers:
        steps |= pyg_steps(name, x, edges, "compiled" in peers)
    if "dgl" in peers:
        steps["dgl"] = forward_and_backward(DglLayer(name, width, edges, nodes), x)
    return steps
