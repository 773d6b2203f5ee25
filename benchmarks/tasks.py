"""Whole jobs against PyG: training steps, molecules, new graphs and start-up. Times are in ms."""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential
from torch.nn.functional import cross_entropy, dropout, normalize

import graphnn as gnn
from benchmarks.graphs import GRAPHS, molecules
from benchmarks.peers import ATTENDING, GATHERING, make_layer
from benchmarks.timing import Step, forward_and_backward, race, report
from examples.citation import Recipe, make_recipe


class PygNetwork(torch.nn.Module):
    """Two PyG layers with dropout before each. It also takes features in CSR form."""

    def __init__(self, first: Any, second: Any, act: str, p: float) -> None:
        super().__init__()
        self.convs, self.act, self.p = (
            torch.nn.ModuleList([first, second]),
            getattr(torch.nn.functional, act),
            p,
        )

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        first, second = self.convs
        if x.is_sparse_csr:
            values = dropout(x.values(), self.p, self.training)
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        else:
            x = dropout(x, self.p, self.training)
        if x.is_sparse_csr and isinstance(first, pyg.SAGEConv):  # it cannot aggregate sparse rows
            h = (
                first.propagate(edges, x=(x @ first.lin_l.weight.T, None))
                + first.lin_l.bias
                + first.lin_r(x)
            )
        else:
            h = first(x, edges)
        return second(dropout(self.act(h), self.p, self.training), edges)


def _pyg_stack(layer: Any, **fixed: Any) -> Any:
    def build(
        features: int, hidden: int, _: int, classes: int, dropout: float, **unused: Any
    ) -> PygNetwork:
        return PygNetwork(
            layer(features, hidden, **fixed), layer(hidden, classes, **fixed), "relu", dropout
        )

    return build


def _pyg_gat(
    features: int, hidden: int, _: int, classes: int, heads: int, out_heads: int, **options: Any
) -> PygNetwork:
    p = options["dropout"]
    first = pyg.GATConv(features, hidden // heads, heads, dropout=p)
    return PygNetwork(
        first, pyg.GATConv(hidden, classes, out_heads, False, dropout=p), options["act"], p
    )


PYG_MODELS = SimpleNamespace(
    GCN=_pyg_stack(pyg.GCNConv, cached=True), GraphSAGE=_pyg_stack(pyg.SAGEConv), GAT=_pyg_gat
)


def training_step(recipe: Recipe, x: Any, graph: Any, data: gnn.data.GraphData) -> Step:
    def step() -> None:
        recipe.optimizer.zero_grad()
        cross_entropy(recipe.model(x, graph)[data.train_mask], data.y[data.train_mask]).backward()
        recipe.optimizer.step()

    return step


def training() -> None:
    for dataset in ("cora", "pubmed"):
        data = gnn.data.load(dataset)
        x, edges = normalize(data.x, p=1, dim=1), data.graph.edge_index
        for model in ("gcn", "sage", "gat"):
            ways = {
                "graphnn": (gnn.models, gnn.SparseFeatures.from_tensor(x), data.graph),
                "graphnn-dense": (gnn.models, x, edges),
                "pyg": (PYG_MODELS, x, edges),
                "pyg-sparse": (PYG_MODELS, x.to_sparse_csr(), edges),
            }
            sizes = model, dataset, data.num_features, data.num_classes
            steps = {
                name: training_step(make_recipe(*sizes, models), *inputs, data)
                for name, (models, *inputs) in ways.items()
            }
            times = race(steps, budget=1.5)
            for ours, theirs in (
                ("graphnn", "pyg"),
                ("graphnn-dense", "pyg"),
                ("graphnn", "pyg-sparse"),
            ):
                report(f"{model} {dataset} {ours}", {"graphnn": times[ours], theirs: times[theirs]})


def bonds() -> None:
    for count, width, kinds in ((64, 64, 8), (256, 32, 12), (16, 100, 4), (64, 64, None)):
        edges, nodes = molecules(count)
        x, z = torch.randn(nodes, width, requires_grad=True), torch.randn(edges.shape[1], 11)
        z = z if kinds is None else z[torch.randint(kinds, (len(z),))]
        network = Sequential(Linear(11, 128), ReLU(), Linear(128, width * width))
        ours, theirs = (
            library.NNConv(width, width, copy.deepcopy(network)) for library in (gnn.nn, pyg)
        )
        torch.compiler.reset()
        layers = {"graphnn": ours, "pyg": theirs, "pyg-compiled": torch.compile(theirs)}
        times = race(
            {name: forward_and_backward(layer, x, edges, z) for name, layer in layers.items()},
            budget=1.0,
        )
        report(f"NNConv {count} x {width}, {kinds or 'all'} kinds", times)


class OnNewEdges(torch.nn.Module):
    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.layer(x, edges.clone())


def new_edges() -> None:
    graphs = {
        "one molecule": molecules(1),
        **{name: GRAPHS[name]() for name in ("cora", "small-graphs", "pubmed", "power-law")},
    }
    for graph, (edges, nodes) in graphs.items():
        for width in (16, 64):
            x = torch.randn(nodes, width, requires_grad=True)
            for name in GATHERING + ATTENDING:
                layers = {
                    "graphnn": make_layer(gnn.nn, name, width),
                    "pyg": make_layer(pyg, name, width),
                }
                steps = {
                    key: forward_and_backward(OnNewEdges(layer), x, edges)
                    for key, layer in layers.items()
                }
                report(f"{name} {graph} {width}", race(steps))


START_UP = """
import time, torch
start = time.perf_counter()
import graphnn as gnn
imported = time.perf_counter() - start
x, y = (torch.rand(2708, 1433) < 0.013).float(), torch.randint(7, (2708,))
edges = torch.randint(2708, (2, 10556))
model = gnn.models.GCN(1433, 16, 2, 7, dropout=0.5, input_dropout=0.5)
optimizer = torch.optim.Adam(model.parameters())
start = time.perf_counter()
torch.nn.functional.cross_entropy(model(x, edges), y).backward()
optimizer.step()
print(f"import {imported:.2f} s, first step {time.perf_counter() - start:.2f} s")
"""


def start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for label in ("empty cache", "later process", "later process"):
            print(f"{label}: ", end="", flush=True)
            subprocess.run(
                [sys.executable, "-c", START_UP],
                env={**os.environ, "NUMBA_CACHE_DIR": cache},
                check=True,
            )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (training, bonds, new_edges, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", default=list(jobs), choices=list(jobs))
    for chosen in parser.parse_args().jobs:
        print(f"\n{chosen}")
        jobs[chosen]()
