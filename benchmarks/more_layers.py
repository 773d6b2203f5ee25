"""Layers, poolings and encodings beyond those of `layers`, against PyG's. Times are in ms.

Layers run forward and backward. A batch of molecules has new tensors at each call, as in training.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric import transforms
from torch_geometric.data import Data

import graphnn as gnn
from benchmarks.graphs import molecules, power_law
from benchmarks.timing import race, report, run_jobs
from graphnn.ops.encodings.matrices import components, weight_matrix

WIDTH = 64
# How to build each from a library, and which of (edge_index, batch) it takes.
LAYERS: dict[str, tuple[Callable[[Any], torch.nn.Module], tuple[str, ...]]] = {
    "GraphConv": (lambda nn: nn.GraphConv(WIDTH, WIDTH), ("edge_index",)),
    "LGConv": (lambda nn: nn.LGConv(), ("edge_index",)),
    "ChebConv": (lambda nn: nn.ChebConv(WIDTH, WIDTH, 3), ("edge_index",)),
    "GPSConv": (lambda nn: nn.GPSConv(WIDTH, nn.GCNConv(WIDTH, WIDTH), 4), ("edge_index", "batch")),
    "GraphNorm": (lambda nn: nn.GraphNorm(WIDTH), ("batch",)),
    "TopKPooling": (lambda nn: nn.TopKPooling(WIDTH), ("edge_index", "batch")),
}


def graphs() -> Iterator[tuple[str, Tensor, Tensor | None, int]]:
    for count in 32, 256:
        edges, nodes = molecules(count)
        batch = components(weight_matrix(gnn.Graph(edges, nodes), None))
        yield f"{count} molecules", edges, torch.from_numpy(batch).long(), nodes
    edges, nodes = power_law(5_000, 50_000)
    yield "100,000 edges", torch.cat([edges, edges.flip(0)], 1), None, nodes


def step(layer: torch.nn.Module, x: Tensor, given: dict[str, Tensor], is_new: bool) -> None:
    out = layer(x, **{name: ids.clone() if is_new else ids for name, ids in given.items()})
    out = out[0] if isinstance(out, tuple) else out
    torch.autograd.grad(out, [x, *layer.parameters()], out.detach())


def layers() -> None:
    for label, edges, batch, nodes in graphs():
        x, known = (
            torch.randn(nodes, WIDTH, requires_grad=True),
            {"edge_index": edges, "batch": batch},
        )
        for name, (build, takes) in LAYERS.items():
            given = {key: known[key] for key in takes if known[key] is not None}
            steps = {
                who: partial(step, build(library), x, given, batch is not None)
                for who, library in (("graphnn", gnn.nn), ("pyg", pyg))
            }
            report(f"{name} {label}", race(steps, budget=0.6, rounds=6))


def encodings() -> None:
    """PyG's transforms take one graph at a time."""
    for label, edges, batch, nodes in graphs():
        whole = Data(edge_index=edges, num_nodes=nodes)
        parts = [whole] if batch is None else [whole.subgraph(batch == at) for at in batch.unique()]
        pairs = {
            "random walks": (
                partial(gnn.nn.random_walk_pe, edges, 8, num_nodes=nodes),
                transforms.AddRandomWalkPE(8),
            ),
            "eigenvectors": (
                partial(gnn.nn.laplacian_eigenvector_pe, edges, 8, batch=batch, num_nodes=nodes),
                transforms.AddLaplacianEigenvectorPE(8, is_undirected=True),
            ),
        }
        for name, (ours, theirs) in pairs.items():
            steps = {"graphnn": ours, "pyg": lambda f=theirs, parts=parts: [*map(f, parts)]}
            report(f"{name} {label}", race(steps))


if __name__ == "__main__":
    run_jobs(__doc__, layers, encodings)
