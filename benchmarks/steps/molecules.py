"""Shuffled batches of molecules. A step includes its loader's work."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Embedding, Module, ModuleList, ReLU, Sequential
from torch.nn.functional import l1_loss
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import graphnn as gnn
from benchmarks.graphs import molecules
from benchmarks.steps.contenders import Contenders, as_pyg, endless, in_turn, training

ATOMS, BONDS, WALK = 28, 4, 20  # kinds of each, and the steps of GPS's encoding

# A model is written once, and takes its parts from either of these.
THEIRS = SimpleNamespace(graph=pyg, dense=torch.nn)
OURS = SimpleNamespace(graph=gnn.nn, dense=gnn.nn)


def pooled(x: Tensor, edges: Any, batch: Tensor | None, reduce: str) -> Tensor:
    if isinstance(edges, gnn.Graph):
        return gnn.readout(edges, x, reduce)
    return (pyg.global_mean_pool if reduce == "mean" else pyg.global_add_pool)(x, batch)


class Gine(Module):
    """The network of the Open Graph Benchmark's molecule examples."""

    def __init__(self, parts: Any, width: int) -> None:
        super().__init__()
        linear, norm = parts.dense.Linear, parts.dense.BatchNorm1d

        def network() -> Module:
            wide = 2 * width
            return Sequential(linear(width, wide), norm(wide), ReLU(), linear(wide, width))

        self.atoms = Embedding(ATOMS, width)
        self.bonds = ModuleList(Embedding(BONDS, width) for _ in range(5))
        self.convs = ModuleList(parts.graph.GINEConv(network(), train_eps=True) for _ in range(5))
        self.norms = ModuleList(norm(width) for _ in range(5))
        self.dropout, self.head = parts.dense.Dropout(0.5), linear(width, 1)

    def forward(self, x: Tensor, edges: Any, bonds: Tensor, batch: Tensor | None) -> Tensor:
        h = self.atoms(x[:, 0].long())
        for embed, conv, norm in zip(self.bonds, self.convs, self.norms, strict=True):
            h = in_turn(conv(h, edges, embed(bonds)), norm, torch.relu, self.dropout)
        return self.head(pooled(h, edges, batch, "mean"))


class Pna(Module):
    """The network of PyG's example for ZINC."""

    def __init__(self, parts: Any) -> None:
        super().__init__()
        aggregators = ["mean", "min", "max", "std"]
        scalers = ["identity", "amplification", "attenuation"]
        degrees = torch.tensor([0, 30, 35, 25, 10])
        conv = partial(parts.graph.PNAConv, 75, 75, aggregators, scalers, degrees, 50, towers=5)
        self.atoms, self.bonds = Embedding(ATOMS, 75), Embedding(BONDS, 50)
        self.convs = ModuleList(conv() for _ in range(4))
        self.norms = ModuleList(parts.dense.BatchNorm1d(75) for _ in range(4))
        self.head = Sequential(parts.dense.Linear(75, 50), ReLU(), parts.dense.Linear(50, 1))

    def forward(self, x: Tensor, edges: Any, bonds: Tensor, batch: Tensor | None) -> Tensor:
        h, z = self.atoms(x[:, 0].long()), self.bonds(bonds)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = norm(conv(h, edges, z)).relu()
        return self.head(pooled(h, edges, batch, "sum"))


class Gps(Module):
    """The network of PyG's example for ZINC, with five layers."""

    def __init__(self, parts: Any) -> None:
        super().__init__()
        linear = parts.dense.Linear

        def layer() -> Module:
            local = parts.graph.GINEConv(Sequential(linear(64, 64), ReLU(), linear(64, 64)))
            return parts.graph.GPSConv(64, local, heads=4, attn_kwargs={"dropout": 0.5})

        self.atoms, self.bonds = Embedding(ATOMS, 56), Embedding(BONDS, 64)
        self.walks = Sequential(parts.dense.BatchNorm1d(WALK), linear(WALK, 8))
        self.convs = ModuleList(layer() for _ in range(5))
        self.head = Sequential(linear(64, 32), ReLU(), linear(32, 1))

    def forward(self, x: Tensor, edges: Any, bonds: Tensor, batch: Tensor | None) -> Tensor:
        h, z = torch.cat([self.atoms(x[:, 0].long()), self.walks(x[:, 1:])], 1), self.bonds(bonds)
        for conv in self.convs:
            h = conv(h, edges, batch, edge_attr=z)
        return self.head(pooled(h, edges, batch, "sum"))


def _data_set(count: int) -> list[Data]:
    """x holds an atom's kind, and then its encoding."""
    found = []
    for seed in range(count):
        edges, atoms = molecules(1, seed)
        x = torch.cat([torch.randint(ATOMS, (atoms, 1)), torch.rand(atoms, WALK)], 1)
        bonds = torch.randint(BONDS, (edges.shape[1] // 2,)).repeat(2)
        found.append(Data(x, edges, bonds, y=torch.randn(1, 1)))
    return found


def _contenders(build: Callable[[Any], Module], batch_size: int) -> Contenders:
    graphs = _data_set(16 * batch_size)
    theirs = endless(DataLoader(graphs, batch_size, shuffle=True))
    ours = endless(gnn.data.GraphLoader(graphs, batch_size, shuffle=True))

    def their_loss(model: Module) -> Tensor:
        data = next(theirs)
        return l1_loss(model(data.x, data.edge_index, data.edge_attr, data.batch), data.y)

    def our_loss(model: Module) -> Tensor:
        data = next(ours)
        return l1_loss(model(data.x, data.graph, data.edge_attr.view(-1).long(), None), data.y)

    peers = as_pyg(build(THEIRS), their_loss, sizes_vary=True)
    return peers | {"graphnn": partial(training, build(OURS), our_loss)}


def gine_64() -> Contenders:
    return _contenders(partial(Gine, width=64), 128)


def gine_300() -> Contenders:
    return _contenders(partial(Gine, width=300), 32)


def pna() -> Contenders:
    return _contenders(Pna, 128)


def gps() -> Contenders:
    return _contenders(Gps, 64)
