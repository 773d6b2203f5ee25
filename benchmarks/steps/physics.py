"""Networks on the edges: a mesh simulator, and SchNet trained on forces."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Embedding, LayerNorm, Module, ModuleList, ReLU, Sequential
from torch.nn.functional import mse_loss
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn.models import schnet

import graphnn as gnn
from benchmarks.steps.contenders import Contenders, Loss, as_pyg, endless, training

WIDTH, GAUSSIANS, CUTOFF = 128, 50, 5.0


def _network(dense: Any, inputs: int) -> Module:
    layers = dense.Linear(inputs, WIDTH), ReLU(), dense.Linear(WIDTH, WIDTH)
    return Sequential(*layers, LayerNorm(WIDTH))


class TheirProcessor(pyg.MessagePassing):
    """A step of MeshGraphNets (Pfaff et al., 2021), which updates the edges and then the nodes."""

    def __init__(self) -> None:
        super().__init__("sum")
        self.on_edges, self.on_nodes = _network(torch.nn, 3 * WIDTH), _network(torch.nn, 2 * WIDTH)

    def forward(self, x: Tensor, edge_index: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        z = self.edge_updater(edge_index, x=x, z=z)
        heard = self.propagate(edge_index, z=z, size=(len(x), len(x)))
        return x + self.on_nodes(torch.cat([x, heard], 1)), z

    def edge_update(self, x_i: Tensor, x_j: Tensor, z: Tensor) -> Tensor:
        return z + self.on_edges(torch.cat([x_i, x_j, z], 1))

    def message(self, z: Tensor) -> Tensor:
        return z


class OurProcessor(Module):
    def __init__(self) -> None:
        super().__init__()
        self.on_edges, self.on_nodes = _network(gnn.nn, 3 * WIDTH), _network(gnn.nn, 2 * WIDTH)

    def forward(self, x: Tensor, graph: gnn.Graph, z: Tensor) -> tuple[Tensor, Tensor]:
        z = gnn.map_edges(graph, self.edge_update, src=x, dst=x, edge=z)
        heard = gnn.propagate(graph, lambda src, dst, z: z, edge=z)
        return x + self.on_nodes(torch.cat([x, heard], 1)), z

    def edge_update(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return z + self.on_edges(torch.cat([x_i, x_j, z], 1))


class Simulator(Module):
    def __init__(self, processor: Callable[[], Module], dense: Any) -> None:
        super().__init__()
        self.read_nodes, self.read_edges = _network(dense, 11), _network(dense, 3)
        self.steps = ModuleList(processor() for _ in range(5))
        self.head = Sequential(dense.Linear(WIDTH, WIDTH), ReLU(), dense.Linear(WIDTH, 2))

    def forward(self, x: Tensor, edges: Any, z: Tensor) -> Tensor:
        x, z = self.read_nodes(x), self.read_edges(z)
        for step in self.steps:
            x, z = step(x, edges, z)
        return self.head(x)


def mesh() -> Contenders:
    nodes = 4000
    graph = gnn.knn_graph(torch.rand(nodes, 2), 6)
    x, z, y = torch.randn(nodes, 11), torch.randn(graph.num_edges, 3), torch.randn(nodes, 2)

    def loss(edges: Any) -> Loss:
        return lambda model: mse_loss(model(x, edges, z), y)

    ours = partial(training, Simulator(OurProcessor, gnn.nn), loss(graph))
    return as_pyg(Simulator(TheirProcessor, torch.nn), loss(graph.edge_index)) | {"graphnn": ours}


class SchNet(Module):
    """PyG's model on given edges, since its search for them needs a compiled extension."""

    def __init__(self, conv: Callable[..., Module], dense: Any) -> None:
        super().__init__()

        def network(inputs: int, outputs: int) -> Module:
            act = schnet.ShiftedSoftplus()
            return Sequential(dense.Linear(inputs, WIDTH), act, dense.Linear(WIDTH, outputs))

        layer = partial(conv, WIDTH, WIDTH, WIDTH, cutoff=CUTOFF)
        self.atoms = Embedding(10, WIDTH)
        self.expand = schnet.GaussianSmearing(0.0, CUTOFF, GAUSSIANS)
        self.convs = ModuleList(layer(network(GAUSSIANS, WIDTH)) for _ in range(6))
        self.updates = ModuleList(network(WIDTH, WIDTH)[1:] for _ in range(6))
        self.head = network(WIDTH, 1)

    def forward(self, kinds: Tensor, edges: Any, distance: Tensor) -> Tensor:
        h, z = self.atoms(kinds), self.expand(distance)
        for conv, update in zip(self.convs, self.updates, strict=True):
            h = h + update(conv(h, edges, distance, z))
        return self.head(h)


def _conformation() -> Data:
    """As large as aspirin. x holds an atom's kind, its position and the force on it."""
    positions = 1.8 * torch.randn(21, 3)
    x = torch.cat([torch.randint(10, (21, 1)), positions, torch.randn(21, 3)], 1)
    return Data(x, gnn.radius_graph(positions, CUTOFF).edge_index, y=torch.randn(1, 1))


def _force_loss(energies: Tensor, positions: Tensor, data: Any) -> Tensor:
    (slopes,) = torch.autograd.grad(energies.sum(), positions, create_graph=True)
    return mse_loss(energies, data.y) + 100 * mse_loss(-slopes, data.x[:, 4:])


def schnet_forces() -> Contenders:
    conformations = [_conformation() for _ in range(512)]
    theirs = endless(DataLoader(conformations, 32, shuffle=True))
    ours = endless(gnn.data.GraphLoader(conformations, 32, shuffle=True))

    def their_loss(model: Module) -> Tensor:
        data = next(theirs)
        positions, (j, i) = data.x[:, 1:4].clone().requires_grad_(), data.edge_index
        distance = (positions[j] - positions[i]).norm(dim=-1)
        atoms = model(data.x[:, 0].long(), data.edge_index, distance)
        return _force_loss(pyg.global_add_pool(atoms, data.batch), positions, data)

    def our_loss(model: Module) -> Tensor:
        data = next(ours)
        positions = data.x[:, 1:4].clone().requires_grad_()
        distance = gnn.map_edges(data.graph, _distance, src=positions, dst=positions)
        atoms = model(data.x[:, 0].long(), data.graph, distance)
        return _force_loss(gnn.readout(data.graph, atoms), positions, data)

    peers = as_pyg(SchNet(schnet.CFConv, torch.nn), their_loss, sizes_vary=True)
    return peers | {"graphnn": partial(training, SchNet(gnn.nn.CFConv, gnn.nn), our_loss)}


def _distance(there: Tensor, here: Tensor, edge: None) -> Tensor:
    return (there - here).norm(dim=-1)
