"""What `benchmarks.gpu` times: for each case, a step of graphnn and of each peer."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from itertools import chain, cycle, repeat

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import graphnn as gnn
from benchmarks.classic import training
from benchmarks.graphs import molecules, power_law
from benchmarks.messages import REDUCTIONS, WIDTH, InPyG, Messages
from benchmarks.networks import step_of
from benchmarks.peers import ATTENDING, GATHERING, contenders
from benchmarks.timing import Step, forward_and_backward

Steps = dict[str, Step]
CLASSES = 40
ADAM = partial(torch.optim.Adam, fused=True)
GRAPHS = {
    "power-law": partial(power_law, 100_000, 2_000_000),
    "molecules": partial(molecules, 4096),
    "small": partial(power_law, 2708, 10_556),  # the size of Cora
    "knowledge": partial(power_law, 14_541, 544_230),  # that of FB15k-237, with inverse edges
}


@cache
def edges_of(graph: str, device: str) -> tuple[Tensor, int]:
    """Sorted by target, which suits PyG."""
    edges, nodes = GRAPHS[graph]() if device == "cuda" else power_law(50, 300)
    return edges[:, edges[1].argsort(stable=True)].to(device), nodes


def gather(graph: str, width: int, device: str) -> Steps:
    """A sum over the edges, forward only. torch's CSR product is cuSPARSE."""
    edges, nodes = edges_of(graph, device)
    x, ours = torch.randn(nodes, width, device=device), gnn.Graph(edges, nodes)
    offsets, sources, _ = ours.csr()
    if device == "cuda":
        matrix = torch.sparse_csr_tensor(offsets, sources, x.new_ones(len(sources)), (nodes, nodes))
    else:  # the stand-in has no sparse tensors
        matrix = x.new_zeros(nodes, nodes)
    return {"graphnn": lambda: gnn.propagate(ours, src=x), "cusparse": lambda: matrix @ x}


def layer(name: str, graph: str, width: int, device: str) -> Steps:
    edges, nodes = edges_of(graph, device)
    x = torch.randn(nodes, width, device=device, requires_grad=True)
    return contenders(name, x, edges, ["pyg", "compiled"])


def relational(count: int, width: int, device: str) -> Steps:
    edges, nodes = edges_of("knowledge", device)
    relations = power_law(count, edges.shape[1])[0][0].to(device)
    x = torch.randn(nodes, width, device=device, requires_grad=True)
    ours, theirs = (each.RGCNConv(width, width, count).to(device) for each in (gnn.nn, pyg))
    return {
        "graphnn": forward_and_backward(ours, x, gnn.Graph(edges, nodes, relations=relations)),
        "pyg": forward_and_backward(theirs, x, edges, relations),
    }


def message(name: str, graph: str, device: str) -> Steps:
    edges, nodes = edges_of(graph, device)
    weights, reduce, ours = Messages().to(device), REDUCTIONS[name], gnn.Graph(edges, nodes)
    x = torch.randn(nodes, WIDTH, device=device, requires_grad=True)
    function, z = getattr(weights, name), torch.rand(edges.shape[1], 1, device=device)
    theirs = InPyG(function, reduce)
    calls = {
        "graphnn": partial(gnn.propagate, ours, function, reduce, src=x, dst=x, edge=z),
        "pyg": partial(theirs, x, edges, z),
        "pyg-compiled": partial(torch.compile(theirs, dynamic=False), x, edges, z),
    }
    calls["graphnn"]().sum().backward()
    leaves = [x, *(weight for weight in weights.parameters() if weight.grad is not None)]
    return {key: training(call, leaves) for key, call in calls.items()}


def whole_graph(name: str, graph: str, device: str) -> Steps:
    """A training step of three layers of width 128, with Adam."""
    edges, nodes = edges_of(graph, device)
    x, y = torch.randn(nodes, 128, device=device), torch.randint(CLASSES, (nodes,), device=device)
    options = {"GAT": {"heads": 4}, "GCN": {"cached": True}}.get(name, {})

    def step(library: object, edges: object, wrap: Callable = lambda model: model) -> Step:
        model = getattr(library, name)(128, 128, 3, CLASSES, **options).to(device)
        return step_of(wrap(model), lambda model: cross_entropy(model(x, edges), y), ADAM)

    return {
        "graphnn": step(gnn.models, gnn.Graph(edges, nodes)),
        "pyg": step(pyg, edges),
        "pyg-compiled": step(pyg, edges, partial(torch.compile, dynamic=False)),
    }


def lifted(name: str, device: str) -> Steps:
    """The same, for PyG's own model after `lift`."""
    edges, nodes = edges_of("power-law", device)
    x, y = torch.randn(nodes, 128, device=device), torch.randint(CLASSES, (nodes,), device=device)
    model = getattr(pyg, name)(128, 128, 3, CLASSES, **({"heads": 4} if name == "GAT" else {}))
    models = {"graphnn": gnn.lift(deepcopy(model)), "pyg": model}
    return {
        key: step_of(each.to(device), lambda model: cross_entropy(model(x, edges), y), ADAM)
        for key, each in models.items()
    }


def loaded_batches(device: str) -> Steps:
    """A step of GIN on 128 molecules, which each library's own loader brings from the host."""
    members = []
    for seed in range(256):
        edges, nodes = molecules(1, seed)
        members.append(Data(torch.randn(nodes, 32), edges, y=torch.randint(CLASSES, (1,))))
    loaders = gnn.data.GraphLoader(members, 128, True), DataLoader(members, 128, True)
    ours, theirs = (chain.from_iterable(repeat(loader)) for loader in loaders)

    def our_loss(model: Module) -> Tensor:
        batch = next(ours).to(device)
        return cross_entropy(gnn.readout(batch.graph, model(batch.x, batch.graph)), batch.y)

    def their_loss(model: Module) -> Tensor:
        batch = next(theirs).to(device, non_blocking=True)
        rows = model(batch.x, batch.edge_index)
        return cross_entropy(pyg.global_add_pool(rows, batch.batch, batch.num_graphs), batch.y)

    return {
        "graphnn": step_of(gnn.models.GIN(32, 128, 5, CLASSES).to(device), our_loss, ADAM),
        "pyg": step_of(pyg.GIN(32, 128, 5, CLASSES).to(device), their_loss, ADAM),
    }


def new_batches(name: str, device: str) -> Steps:
    """A training step on 256 molecules, whose raw edges are new at every step."""
    edges, nodes = molecules(256)
    batches = cycle([edges[:, torch.randperm(edges.shape[1])].to(device) for _ in range(4)])
    x, y = torch.randn(nodes, 128, device=device), torch.randint(CLASSES, (nodes,), device=device)
    options = {"heads": 4} if name == "GAT" else {}

    def step(library: object) -> Step:
        model = getattr(library, name)(128, 128, 3, CLASSES, **options).to(device)
        return step_of(model, lambda model: cross_entropy(model(x, next(batches).clone()), y), ADAM)

    return {"graphnn": step(gnn.models), "pyg": step(pyg)}


def cases() -> dict[str, Callable[[str], Steps]]:
    """Each takes the device. Those that take longest to compile come first."""
    models, large = ("GAT", "GCN", "GraphSAGE", "GIN"), ("power-law", "molecules")
    sizes = [("power-law", 64), ("molecules", 64), ("power-law", 256)]
    table = [
        *(
            ("step", whole_graph, name, graph)
            for name in models
            for graph in ("power-law", "small")
        ),
        *(("attention", layer, name, *size) for name in ATTENDING for size in sizes),
        *(("message", message, name, "power-law") for name in REDUCTIONS),
        *(("layer", layer, name, *size) for name in GATHERING for size in sizes[:2]),
        *(("lifted", lifted, name) for name in models),
        ("loader", loaded_batches),
        *(("batches", new_batches, name) for name in models),
        *(("RGCN", relational, count, 128) for count in (8, 474)),
        *(("gather", gather, graph, width) for graph in large for width in (16, 47, 64, 256)),
    ]
    return {" ".join(map(str, (group, *a))): partial(make, *a) for group, make, *a in table}
