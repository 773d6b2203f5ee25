"""Layers, models and conversions beside their peers, called in every way, on odd sizes.

Each case changes one thing from the first: training in float32 on two threads, at width 48, on a
`Graph` of 3,000 nodes and 30,000 random edges. A cell is the fastest peer's time over graphnn's.
"""

import copy
import statistics
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import networkx
import torch
import torch_geometric.nn as pyg
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph
from torch import Tensor, nn
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import utils
from torch_geometric.data import Batch
from torch_geometric.nn.models import schnet

import graphnn as gnn
from benchmarks.peers import ATTENDING, GATHERING, DglLayer
from benchmarks.timing import Step, forward_and_backward, race, report, run_jobs


@dataclass(frozen=True)
class Case:
    nodes: int = 3_000
    edges: int = 30_000
    width: int = 48
    is_star: bool = False
    given: str = "graph"
    dtype: torch.dtype = torch.float32
    threads: int = 2
    trains: bool = True


CASES = {
    "base": Case(),
    "raw": Case(given="raw"),
    "infer": Case(trains=False),
    "f64": Case(dtype=torch.float64),
    "bf16": Case(dtype=torch.bfloat16),
    "1 thread": Case(threads=1),
    "star": Case(nodes=15_000, is_star=True),
    "width 1": Case(width=1),
    "width 1000": Case(nodes=300, edges=3_000, width=1_000),
    "tiny": Case(nodes=12, edges=26),
    "tiny infer": Case(nodes=12, edges=26, trains=False),
    "tiny new": Case(nodes=12, edges=26, given="new"),
}
_DEGREES = torch.ones(20)
# How to build each from a library at a width, and what it takes after x and the edges.
LAYERS: dict[str, tuple[Callable[[Any, int], Any], tuple[str, ...]]] = {
    "GCNConv": (lambda new, w: new(w, w), ()),
    "SAGEConv": (lambda new, w: new(w, w), ()),
    "GINConv": (lambda new, w: new(Linear(w, w)), ()),
    "GATConv": (lambda new, w: new(w, max(w // 4, 1), min(w, 4)), ()),
    "GATv2Conv": (lambda new, w: new(w, max(w // 4, 1), min(w, 4)), ()),
    "TransformerConv": (lambda new, w: new(w, max(w // 4, 1), min(w, 4)), ()),
    "GINEConv": (lambda new, w: new(Linear(w, w), edge_dim=4), ("bond",)),
    "NNConv": (
        lambda new, w: new(w, 8, Sequential(Linear(4, 16), ReLU(), Linear(16, 8 * w))),
        ("bond",),
    ),
    "RGCNConv": (lambda new, w: new(w, w, 4), ("kind",)),
    "EdgeConv": (lambda new, w: new(Sequential(Linear(2 * w, w), ReLU())), ()),
    "ResGatedGraphConv": (lambda new, w: new(w, w), ()),
    "CGConv": (lambda new, w: new(w, 4), ("bond",)),
    "PNAConv": (lambda new, w: new(w, w, ["mean", "max", "std"], ["identity"], _DEGREES), ()),
    "CFConv": (lambda new, w: new(w, w, w, Linear(4, w), 5.0), ("length", "bond")),
    "GCN2Conv": (lambda new, w: new(w, 0.1, 0.5, 1), ()),
    "APPNP": (lambda new, w: new(5, 0.1), ()),
    "GCN": (lambda new, w: new(w, w, 3, dropout=0.5), ()),
    "GraphSAGE": (lambda new, w: new(w, w, 3, dropout=0.5), ()),
    "GIN": (lambda new, w: new(w, w, 3, dropout=0.5), ()),
    "GAT": (lambda new, w: new(w, w, 3, dropout=0.5, heads=min(w, 4)), ()),
}


def edges_of(case: Case) -> Tensor:
    if not case.is_star:
        return torch.randint(case.nodes, (2, case.edges))
    spokes = torch.stack([torch.arange(1, case.nodes), torch.zeros(case.nodes - 1).long()])
    return torch.cat([spokes, spokes.flip(0)], dim=1)


class Called(torch.nn.Module):
    """A layer with its graph and edge data."""

    def __init__(self, layer: Any, edges: Any, data: Iterable[Tensor], is_new: bool) -> None:
        super().__init__()
        self.layer, self.edges, self.data, self.is_new = layer, edges, [*data], is_new

    def forward(self, x: Tensor) -> Tensor:
        features = (x, x) if type(self.layer).__name__ == "GCN2Conv" else (x,)
        return self.layer(*features, self.edges.clone() if self.is_new else self.edges, *self.data)


def contenders(name: str, case: Case, is_compiled: bool = False) -> dict[str, Step] | None:
    """PyG runs on the edge list and, where that is fused, on a CSR matrix; DGL where it can."""
    (build, takes), edges, width = LAYERS[name], edges_of(case), case.width
    kind = torch.randint(4, edges.shape[1:])
    data = {
        "kind": kind,
        "bond": torch.eye(4)[kind].to(case.dtype),
        "length": torch.rand(len(kind), dtype=case.dtype),
    }
    theirs = build(getattr(pyg, name, None) or getattr(schnet, name), width)
    ours = build(getattr(gnn.nn, name, None) or getattr(gnn.models, name), width)
    call = partial(Called, data=[data[part] for part in takes], is_new=case.given == "new")
    graph = gnn.Graph(edges, case.nodes) if case.given == "graph" else edges
    models = {"graphnn": call(ours, graph), "pyg": call(theirs, edges)}
    short, is_usual = name.removesuffix("Conv"), case.dtype != torch.bfloat16 and not is_compiled
    if is_usual and case.given != "new":
        if name in ("GCNConv", "SAGEConv", "GINConv", "GCN2Conv", "APPNP"):
            cached = copy.deepcopy(theirs)
            cached.cached = True
            matrix = utils.to_torch_csr_tensor(edges.flip(0), size=case.nodes).to(case.dtype)
            models |= {"cached": call(cached, edges), "csr": call(copy.deepcopy(cached), matrix)}
        if short != name and short in GATHERING + ATTENDING and width >= 4:
            models["dgl"] = DglLayer(short, width, edges, case.nodes)
    x = torch.randn(case.nodes, width, dtype=case.dtype, requires_grad=case.trains)
    models = {who: model.to(case.dtype).train(case.trains) for who, model in models.items()}
    if is_compiled:
        torch.compiler.reset()
        models = {who: torch.compile(model, dynamic=False) for who, model in models.items()}
    return steps_of(models, x)


def steps_of(models: dict[str, Any], x: Tensor) -> dict[str, Step]:
    if x.requires_grad:
        return {who: forward_and_backward(model, x) for who, model in models.items()}
    return {who: torch.no_grad()(partial(model, x)) for who, model in models.items()}


def ratio(steps: dict[str, Step]) -> float:
    times = race(steps, budget=0.06)
    return min(ms for who, ms in times.items() if who != "graphnn") / times["graphnn"]


def layers(names: Iterable[str] = LAYERS, cases: Iterable[str] = CASES) -> None:
    print("| |", " | ".join(cases), "|")
    found = []
    for name in names:
        cells = []
        for case in map(CASES.__getitem__, cases):
            torch.set_num_threads(case.threads)
            steps = contenders(name, case)
            found += [ratio(steps)] if steps else []
            cells.append(f"{found[-1]:.2f}" if steps else "")
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
    mean, slower = statistics.geometric_mean(found), sum(each < 1 for each in found)
    print(f"geometric mean {mean:.2f}; {slower} of {len(found)} below 1")


def compiled() -> None:
    for name in ("GCNConv", "SAGEConv", "GATConv", "ResGatedGraphConv", "CGConv"):
        report(f"{name}, both compiled", race(contenders(name, Case(), is_compiled=True)))


# A layer of torch.nn at a width, and its input's shape at that width and a length.
CLASSIC: dict[str, Callable[[int, int], tuple[torch.nn.Module, tuple[int, ...]]]] = {
    "Linear": lambda w, n: (nn.Linear(w, w), (8 * n * n, w)),
    "Conv1d": lambda w, n: (nn.Conv1d(w, w, 5), (4, w, 5 + n * n)),
    "Conv2d": lambda w, n: (nn.Conv2d(w, w, 3, padding=1), (4, w, n, n)),
    "Conv3d": lambda w, n: (nn.Conv3d(w, w, 2), (1, w, 3, n, n)),
    "ConvTranspose2d": lambda w, n: (nn.ConvTranspose2d(w, w, 2, 2), (4, w, n, n)),
    "MaxPool2d": lambda w, n: (nn.MaxPool2d(2), (16, w, n, n)),
    "AvgPool2d": lambda w, n: (nn.AvgPool2d(2), (16, w, n, n)),
    "AdaptiveAvgPool2d": lambda w, n: (nn.AdaptiveAvgPool2d(2), (16, w, n, n)),
    "Upsample": lambda w, n: (nn.Upsample(scale_factor=2, mode="bilinear"), (4, w, n, n)),
    "BatchNorm2d": lambda w, n: (nn.BatchNorm2d(w), (16, w, n, n)),
    "RNN": lambda w, n: (nn.RNN(w, w), (n, 8, w)),
    "GRU": lambda w, n: (nn.GRU(w, w), (n, 8, w)),
    "LSTM": lambda w, n: (nn.LSTM(w, w), (n, 8, w)),
    "TransformerEncoderLayer": lambda w, n: (nn.TransformerEncoderLayer(w, 1, 64), (n, 8, w)),
}


class FirstOutput(torch.nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        out = self[0](x)
        return out[0] if isinstance(out, tuple) else out


def classic() -> None:
    """The cases that apply to torch.nn's layers, each lifted and against its original."""
    for label in (
        "base",
        "infer",
        "f64",
        "bf16",
        "1 thread",
        "width 1",
        "width 1000",
        "tiny infer",
    ):
        case, found = CASES[label], {}
        torch.set_num_threads(case.threads)
        for name, build in CLASSIC.items():
            layer, shape = build(case.width, 23 if case.nodes > 1_000 else 3)
            theirs = FirstOutput(layer).to(case.dtype).train(case.trains)
            x = torch.randn(shape, dtype=case.dtype, requires_grad=case.trains)
            found[name] = ratio(steps_of({"graphnn": gnn.lift(theirs), "torch": theirs}, x))
        mean, worst = statistics.geometric_mean(found.values()), min(found, key=found.__getitem__)
        print(f"{label}: {mean:.2f}; the worst is {worst} at {found[worst]:.2f}", flush=True)


def conversions() -> None:
    for nodes in (30, 30_000):
        for name, steps in _conversions(nodes).items():
            report(
                f"{name}, {nodes:,} nodes",
                race(dict(zip(("graphnn", "peer"), steps, strict=True)), 0.1),
            )


def _conversions(nodes: int) -> dict[str, tuple[Step, Step]]:
    """The peer is PyG, except for points (scikit-learn) and files (torch and networkx)."""
    edges, x, points = (
        torch.randint(nodes, (2, 5 * nodes)).unique(dim=1),
        torch.randn(nodes, 16),
        torch.rand(nodes, 3),
    )
    data = gnn.data.GraphData(graph := gnn.Graph(edges, nodes), x)
    theirs, nx, matrix, radius = (
        data.to_pyg(),
        graph.to_networkx(),
        graph.to_scipy().tocsr(),
        (3 / nodes) ** (1 / 3),
    )
    small = gnn.Graph(torch.randint(15, (2, 30)), 15)
    members, their_members = [small] * (nodes // 15), [small.to_pyg()] * (nodes // 15)
    joined = gnn.batch(members)
    index, attend, their_attend = joined.graph_index, gnn.nn.Set2Set(16, 3), pyg.Set2Set(16, 3)
    folder = tempfile.TemporaryDirectory()
    file = partial(Path, folder.name)
    gnn.data.save_graph(data, file("ours")), torch.save(theirs.to_dict(), file("theirs"))
    networkx.write_graphml(nx, file("a.graphml"))
    return {
        "from_networkx": (partial(gnn.Graph.from_networkx, nx), partial(utils.from_networkx, nx)),
        "to_networkx": (graph.to_networkx, partial(utils.to_networkx, theirs)),
        "from_scipy": (
            partial(gnn.Graph.from_scipy, matrix),
            partial(utils.from_scipy_sparse_matrix, matrix),
        ),
        "to_scipy": (graph.to_scipy, partial(utils.to_scipy_sparse_matrix, edges, None, nodes)),
        "to_undirected": (data.to_undirected, partial(utils.to_undirected, edges, num_nodes=nodes)),
        "batch": (partial(gnn.batch, members), partial(Batch.from_data_list, their_members)),
        "readout": (
            partial(gnn.readout, joined, x, "mean"),
            partial(pyg.global_mean_pool, x, index),
        ),
        "Set2Set": (partial(attend, x, joined), partial(their_attend, x, index)),
        "knn_graph": (
            partial(gnn.knn_graph, points, 8),
            partial(kneighbors_graph, points.numpy(), 8),
        ),
        "radius_graph": (
            partial(gnn.radius_graph, points, radius),
            partial(radius_neighbors_graph, points.numpy(), radius),
        ),
        "open_graph": (
            lambda kept=folder: gnn.data.open_graph(file("ours")),
            partial(torch.load, file("theirs")),
        ),
        "GraphML": (
            partial(gnn.data.read_graph, file("a.graphml")),
            lambda: utils.from_networkx(networkx.read_graphml(file("a.graphml"))),
        ),
    }


def bandwidth() -> None:
    """Bytes that a gather must move, per second, as a share of what torch's best stream moves."""
    a, b = torch.ones(2, 1 << 27)
    times = race({"graphnn": a.sum, "copy": partial(b.copy_, a)}, 1)
    peak = max(a.nbytes / times["graphnn"], 2 * a.nbytes / times["copy"]) / 1e6
    print(f"streaming: {peak:.1f} GB/s")
    for width in (16, 64, 256):
        nodes = (1 << 27) // width  # 512 MiB of features, far beyond the caches
        graph, x = gnn.Graph(torch.randint(nodes, (2, 8 * nodes)), nodes), a.view(nodes, width)
        moved = graph.num_edges * (4 * width + 4) + x.nbytes
        for reduce in ("sum", "max"):
            taken = race({"graphnn": partial(gnn.propagate, graph, reduce=reduce, src=x)})[
                "graphnn"
            ]
            rate = (moved + x.nbytes * (reduce == "max")) / taken / 1e6
            print(f"{reduce} at width {width}: {rate:.1f} GB/s, {rate / peak:.0%}", flush=True)


if __name__ == "__main__":
    run_jobs(__doc__, layers, compiled, classic, conversions, bandwidth)
