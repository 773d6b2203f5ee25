"""Users and items: a network for several kinds of node, and a recommender."""

from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Embedding, Module, ModuleList
from torch.nn.functional import cross_entropy, logsigmoid
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import coalesce, to_undirected

import graphnn as gnn
from benchmarks.graphs import power_law
from benchmarks.steps.contenders import Contenders, Loss, as_pyg, csr, training

COUNTS = {"user": 20_000, "item": 10_000, "tag": 500}
WIDTH = 64


def _links(source: str, target: str, count: int) -> Tensor:
    ends = [power_law(COUNTS[source], count)[0][0], power_law(COUNTS[target], count)[0][1]]
    return coalesce(torch.stack(ends))


class Sage(Module):
    def __init__(self, layers: Any) -> None:
        super().__init__()
        self.first, self.second = (layers.SAGEConv(WIDTH, WIDTH) for _ in range(2))
        self.last = layers.SAGEConv(WIDTH, 16)

    def forward(self, x: Tensor, edge_index: Any) -> Tensor:
        x = self.first(x, edge_index).relu()
        x = self.second(x, edge_index).relu()
        return self.last(x, edge_index)


def to_hetero() -> Contenders:
    edges = {}
    for source, target, count in ("user", "item", 300_000), ("item", "tag", 40_000):
        edges[source, "to", target] = _links(source, target, count)
        edges[target, "to", source] = edges[source, "to", target].flip(0)
    x = {kind: torch.randn(count, WIDTH) for kind, count in COUNTS.items()}
    y = torch.randint(16, (COUNTS["item"],))

    def model(layers: Any) -> Module:
        return pyg.to_hetero(Sage(layers), ([*COUNTS], [*edges]))

    def loss(form: Any) -> Loss:
        given = {key: form(each, (COUNTS[key[0]], COUNTS[key[2]])) for key, each in edges.items()}
        return lambda model: cross_entropy(model(x, given)["item"], y)

    return as_pyg(model(pyg), loss(lambda edges, size: edges)) | {
        "csr": lambda: training(model(pyg), loss(csr)),
        "graphnn": lambda: training(model(gnn.nn), loss(gnn.Graph)),
    }


class LightGcn(Module):
    """The mean of the embeddings after none to three layers."""

    def __init__(self, layer: Any, nodes: int) -> None:
        super().__init__()
        self.embedding, self.convs = Embedding(nodes, WIDTH), ModuleList(layer() for _ in range(3))

    def forward(self, edges: Any) -> Tensor:
        x = total = self.embedding.weight
        for conv in self.convs:
            x = conv(x, edges)
            total = total + x
        return total / 4


def light_gcn() -> Contenders:
    users, nodes = COUNTS["user"], COUNTS["user"] + COUNTS["item"]
    liked = _links("user", "item", 500_000) + torch.tensor([[0], [users]])
    edges = to_undirected(liked)

    def loss(graph: Any) -> Loss:
        def ranking_loss(model: Module) -> Tensor:
            user, good = liked[:, torch.randint(liked.shape[1], (4096,))]
            h, other = model(graph), torch.randint(users, nodes, (4096,))
            return -logsigmoid((h[user] * (h[good] - h[other])).sum(1)).mean()

        return ranking_loss

    weights = gcn_norm(edges, num_nodes=nodes, add_self_loops=False)[1]
    matrix, as_given = csr(edges, (nodes, nodes), weights), partial(pyg.LGConv, normalize=False)
    return as_pyg(LightGcn(pyg.LGConv, nodes), loss(edges)) | {
        "csr": lambda: training(LightGcn(as_given, nodes), loss(matrix)),
        "graphnn": lambda: training(LightGcn(gnn.nn.LGConv, nodes), loss(gnn.Graph(edges, nodes))),
    }
