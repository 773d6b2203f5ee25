"""The graph layers that are tested on a GPU, and whose waits are counted."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

import graphnn as gnn

WIDTH, RELATIONS = 32, 11


class Layer(NamedTuple):
    make: Callable[[], nn.Module]
    edge_rows: tuple[tuple[int, ...], ...] = ()
    """The shape of a row of each tensor of edge data that it takes."""


def network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


class OwnLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(2 * WIDTH, WIDTH)

    def message(self, src: Tensor, dst: Tensor, edge: None) -> Tensor:
        return self.gate(torch.cat([src, dst], -1)).sigmoid() * src

    def forward(self, x: Tensor, graph: gnn.Graph | Tensor) -> Tensor:
        return gnn.propagate(graph, self.message, "mean", src=x, dst=x)


def pna() -> nn.Module:
    scalers, degrees = ["identity", "amplification"], torch.tensor([1, 5, 3, 1])
    return gnn.nn.PNAConv(WIDTH, 8, ["mean", "max"], scalers, degrees)


LAYERS = {
    "GCN": Layer(lambda: gnn.nn.GCNConv(WIDTH, 47)),
    "weighted GCN": Layer(lambda: gnn.nn.GCNConv(WIDTH, 300), ((),)),
    "SAGE": Layer(lambda: gnn.nn.SAGEConv(WIDTH, 16, ["mean", "max", "std"])),
    "GraphConv": Layer(lambda: gnn.nn.GraphConv(WIDTH, 16), ((),)),
    "GIN": Layer(lambda: gnn.nn.GINConv(network(WIDTH, 8, 8))),
    "GINE": Layer(lambda: gnn.nn.GINEConv(network(WIDTH, 8, 8)), ((WIDTH,),)),
    "GAT": Layer(lambda: gnn.nn.GATConv(WIDTH, 16, 4)),
    "GAT with edges": Layer(
        lambda: gnn.nn.GATConv(WIDTH, 7, 3, edge_dim=2, fill_value=1.0), ((2,),)
    ),
    "GATv2": Layer(lambda: gnn.nn.GATv2Conv(WIDTH, 64, 4)),
    "GATv2 with edges": Layer(lambda: gnn.nn.GATv2Conv(WIDTH, 8, edge_dim=2), ((2,),)),
    "Transformer": Layer(lambda: gnn.nn.TransformerConv(WIDTH, 8, 8, edge_dim=3), ((3,),)),
    "APPNP": Layer(lambda: gnn.nn.APPNP(2, 0.1)),
    "LG": Layer(gnn.nn.LGConv),
    "Cheb": Layer(lambda: gnn.nn.ChebConv(WIDTH, 8, 3)),
    "CG": Layer(lambda: gnn.nn.CGConv(WIDTH, 2, "mean"), ((2,),)),
    "gated": Layer(lambda: gnn.nn.ResGatedGraphConv(WIDTH, 8)),
    "deep Edge": Layer(lambda: gnn.nn.EdgeConv(network(2 * WIDTH, 24, 8), "mean")),
    "NN": Layer(lambda: gnn.nn.NNConv(WIDTH, 4, network(2, 8, 4 * WIDTH), "mean"), ((2,),)),
    "CF": Layer(lambda: gnn.nn.CFConv(WIDTH, 8, 8, network(2, 8, 8), 2.0), ((), (2,))),
    "PNA": Layer(pna),
    "GPS": Layer(lambda: gnn.nn.GPSConv(WIDTH, gnn.nn.GCNConv(WIDTH, WIDTH), norm=None)),
    "RGCN": Layer(lambda: gnn.nn.RGCNConv(WIDTH, 70, RELATIONS)),
    "RGCN in blocks": Layer(
        lambda: gnn.nn.RGCNConv(WIDTH, 12, RELATIONS, num_blocks=4, aggr="sum")
    ),
    "RGCN by maximum": Layer(lambda: gnn.nn.RGCNConv(WIDTH, 8, RELATIONS, aggr="max")),
    "own": Layer(OwnLayer),
}
