"""Classifying the nodes of one graph, whole or sampled."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Module, ModuleList
from torch.nn.functional import cross_entropy, elu
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_undirected

import graphnn as gnn
from benchmarks.dgl_import import import_dgl
from benchmarks.graphs import power_law
from benchmarks.steps.contenders import Contenders, Loss, as_pyg, csr, endless, in_turn, training
from benchmarks.timing import Step

FEATURES, CLASSES = 128, 40
FANOUTS = [15, 10, 5]
Layer = Callable[[int, int], Module]


class Deep(Module):
    """Five layers with batch norm, dropout and residuals, as for ogbn-arxiv."""

    def __init__(self, layer: Layer, dense: Any = torch.nn, width: int = 256) -> None:
        super().__init__()
        self.convs = ModuleList(layer(*pair) for pair in pairwise([FEATURES, *[width] * 4]))
        self.norms = ModuleList(dense.BatchNorm1d(width) for _ in self.convs)
        self.dropout, self.last = dense.Dropout(0.5), layer(width, CLASSES)

    def forward(self, x: Tensor, edges: Any) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            residual = x if x.shape[1] == norm.num_features else None
            x = in_turn(conv(x, edges), norm, torch.relu, self.dropout, plus=residual)
        return self.last(x, edges)


class Attending(Module):
    """Three layers of four heads."""

    def __init__(self, layer: Callable[..., Module], dense: Any = torch.nn) -> None:
        super().__init__()
        self.convs = ModuleList(layer(FEATURES, FEATURES // 4, 4) for _ in range(2))
        self.dropout, self.last = dense.Dropout(0.5), layer(FEATURES, CLASSES, 1)

    def forward(self, x: Tensor, edges: Any) -> Tensor:
        for conv in self.convs:
            x = in_turn(conv(x, edges), elu, self.dropout)
        return self.last(x, edges)


class Sampled(Module):
    """Three layers, each of which computes only the targets that the next one reads."""

    def __init__(self, layer: Layer, dense: Any = torch.nn) -> None:
        super().__init__()
        self.convs = ModuleList(layer(*pair) for pair in pairwise([FEATURES, 256, 256, CLASSES]))
        self.dropout = dense.Dropout(0.5)

    def forward(self, x: Tensor, blocks: list[tuple[Any, int]]) -> Tensor:
        for conv, (edges, targets) in zip(self.convs, blocks, strict=True):
            x = conv((x, x[:targets]), edges)
            if conv is not self.convs[-1]:
                x = in_turn(x, torch.relu, self.dropout)
        return x


class Dgl(Module):
    """One of DGL's layers, called as PyG's are."""

    def __init__(self, name: str, *sizes: int, **options: Any) -> None:
        super().__init__()
        self.layer = getattr(import_dgl().nn, name)(*sizes, **options)

    def forward(self, x: Any, graph: Any) -> Tensor:
        return self.layer(graph, x).flatten(1)


DGL_SAGE = partial(Dgl, "SAGEConv", aggregator_type="mean")


class Problem:
    def __init__(self, nodes: int, pairs: int) -> None:
        self.size, self.edges = (nodes, nodes), to_undirected(power_law(nodes, pairs)[0])
        self.x, self.y = torch.randn(nodes, FEATURES), torch.randint(CLASSES, (nodes,))
        self.train = torch.randperm(nodes)[: nodes // 2]
        self.graph = gnn.Graph(self.edges, nodes)

    def loss(self, edges: Any, in_bf16: bool = False) -> Loss:
        def loss(model: Module) -> Tensor:
            with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
                return cross_entropy(model(self.x, edges)[self.train], self.y[self.train])

        return loss

    def dgl_graph(self, with_loops: bool) -> Any:
        graph = import_dgl().graph(tuple(self.edges), num_nodes=self.size[0])
        graph = (graph.remove_self_loop().add_self_loop() if with_loops else graph).int()
        graph.create_formats_()
        return graph


def deep_gcn() -> Contenders:
    task = Problem(20_000, 140_000)
    edges, weights = gcn_norm(task.edges, num_nodes=task.size[0])
    matrix = csr(edges, task.size, weights)
    return as_pyg(Deep(partial(pyg.GCNConv, cached=True)), task.loss(task.edges)) | {
        "csr": lambda: training(Deep(partial(pyg.GCNConv, normalize=False)), task.loss(matrix)),
        "dgl": lambda: training(Deep(partial(Dgl, "GraphConv")), task.loss(task.dgl_graph(True))),
        "graphnn": lambda: training(Deep(gnn.nn.GCNConv, gnn.nn), task.loss(task.graph)),
    }


def deep_sage() -> Contenders:
    task = Problem(20_000, 140_000)
    return as_pyg(Deep(pyg.SAGEConv), task.loss(task.edges)) | {
        "csr": lambda: training(Deep(pyg.SAGEConv), task.loss(csr(task.edges, task.size))),
        "dgl": lambda: training(Deep(DGL_SAGE), task.loss(task.dgl_graph(False))),
        "graphnn": lambda: training(Deep(gnn.nn.SAGEConv, gnn.nn), task.loss(task.graph)),
    }


def gatv2_bf16() -> Contenders:
    task = Problem(10_000, 70_000)
    loss = partial(task.loss, in_bf16=True)
    return as_pyg(Attending(pyg.GATv2Conv), loss(task.edges)) | {
        "dgl": lambda: training(Attending(partial(Dgl, "GATv2Conv")), loss(task.dgl_graph(True))),
        "graphnn": lambda: training(Attending(gnn.nn.GATv2Conv, gnn.nn), loss(task.graph)),
    }


def sampled_sage() -> Contenders:
    """PyG's sampler needs a compiled extension, so PyG takes its batches from ours."""
    task = Problem(200_000, 2_000_000)
    batches = endless(gnn.data.NeighborLoader(task.graph, task.train[:51_200], FANOUTS, 512))

    def loss(form: Callable[[gnn.Block], Any]) -> Loss:
        def on_next_batch(model: Module) -> Tensor:
            batch = next(batches)
            blocks = [(form(block), block.num_dst) for block in batch.blocks]
            out = model(task.x.index_select(0, batch.nodes), blocks)
            return cross_entropy(out, task.y[batch.seeds])

        return on_next_batch

    def with_dgl() -> Step:
        graph = task.dgl_graph(False).long().formats("csc")
        sampler = import_dgl().dataloading.NeighborSampler(FANOUTS[::-1], fused=True)
        seeds = endless(task.train[:51_200].split(512))

        def on_next_batch(model: Module) -> Tensor:
            inputs, outputs, blocks = sampler.sample(graph, next(seeds))
            blocks = [(block, block.num_dst_nodes()) for block in blocks]
            return cross_entropy(model(task.x.index_select(0, inputs), blocks), task.y[outputs])

        return training(Sampled(DGL_SAGE), on_next_batch)

    as_matrix = loss(lambda block: csr(block.edge_index, (block.num_src, block.num_dst)))
    return as_pyg(Sampled(pyg.SAGEConv), loss(lambda block: block.edge_index), True) | {
        "csr": lambda: training(Sampled(pyg.SAGEConv), as_matrix),
        "dgl": with_dgl,
        "graphnn": lambda: training(Sampled(gnn.nn.SAGEConv, gnn.nn), loss(lambda block: block)),
    }
