"""Typed graphs beside PyG: the default on ACM, the layers' speed, and sampling by time.

`$GRAPHNN_DATA` needs `acm` and `large` too. Times are in ms.
"""

import os
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import scatter

import graphnn as gnn
from benchmarks.links import until_no_gain
from benchmarks.scale import BATCH, FANOUTS, exhaust, large_graphs
from benchmarks.timing import race, report, run_jobs


def acm_data() -> HeteroData:
    """Authors and subjects have no features."""
    folder, data = Path(os.environ["GRAPHNN_DATA"], "acm"), HeteroData()
    data["paper"].x = torch.tensor(scipy.sparse.load_npz(folder / "p_feat.npz").toarray()).float()
    data["paper"].y = torch.tensor(numpy.load(folder / "labels.npy")).long()
    for part in ("train", "val", "test"):
        rows = torch.tensor(numpy.load(folder / f"{part}_40.npy"))
        data["paper"][f"{part}_mask"] = torch.isin(torch.arange(len(data["paper"].y)), rows)
    for kind in ("author", "subject"):
        edges = torch.tensor(numpy.loadtxt(folder / f"p{kind[0]}.txt", dtype=int)).T
        data[kind].num_nodes, data["paper", "has", kind].edge_index = int(edges[1].max()) + 1, edges
    return data


class Peer(torch.nn.Module):
    """Two of PyG's layers. A node without features has its papers' mean, or a learned vector."""

    def __init__(self, data: HeteroData, layer: Callable[[], Module], learns_ids: bool) -> None:
        super().__init__()
        self.data, self.embed = data, torch.nn.Linear(data["paper"].x.shape[1], 64)
        kinds = ("author", "subject") if learns_ids else ()
        self.vectors = torch.nn.ParameterDict(
            {kind: 0.02 * torch.randn(data[kind].num_nodes, 64) for kind in kinds}
        )
        self.layers, self.head = torch.nn.ModuleList([layer(), layer()]), torch.nn.Linear(64, 3)

    def forward(self) -> Tensor:
        h = {"paper": self.embed(self.data["paper"].x), **self.vectors}
        for kind in ("author", "subject") if not self.vectors else ():
            papers, own = self.data["paper", "has", kind].edge_index
            h[kind] = scatter(h["paper"][papers], own, 0, self.data[kind].num_nodes, "mean")
        for layer in self.layers:
            h = {kind: dropout(x, 0.5, self.training) for kind, x in h.items()}
            h = {kind: x.relu() for kind, x in layer(h, self.data.edge_index_dict).items()}
        return self.head(h["paper"])


class OneLayer(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = pyg.SAGEConv(width, width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv(x, edge_index)


def peer_accuracy(data: HeteroData, layer: Callable[[], Module]) -> float:
    """On the test papers, at the setting that is best in validation."""
    settings = product((False, True), (0, 1e-3, 2e-2))
    runs = [trained(Peer(data, layer, learns_ids), decay) for learns_ids, decay in settings]
    return max(runs, key=lambda run: run[0])[1]


def trained(model: Peer, decay: float) -> tuple[float, float]:
    """The accuracy on the validation and the test papers."""
    papers = model.data["paper"]
    optimizer = torch.optim.Adam(model.parameters(), 0.005, weight_decay=decay)

    def train() -> None:
        optimizer.zero_grad()
        cross_entropy(model.train()()[papers.train_mask], papers.y[papers.train_mask]).backward()
        optimizer.step()

    def accuracy(mask: Tensor) -> float:
        return float((model.eval()().argmax(1) == papers.y)[mask].float().mean())

    until_no_gain(model, train, partial(accuracy, papers.val_mask), 50)
    return accuracy(papers.val_mask), accuracy(papers.test_mask)


def acm() -> None:
    data, scores = acm_data(), dict[str, list[float]]()
    both_ways = ToUndirected()(data)
    peers = {
        "HGT": partial(pyg.HGTConv, 64, 64, both_ways.metadata(), 4),
        "SAGE": lambda: pyg.to_hetero(OneLayer(64), both_ways.metadata()),
    }
    for seed in range(3):
        torch.manual_seed(seed)
        found = gnn.fit(gnn.models.for_data(data, seed=seed), data, seed=seed, progress=False)
        print(f"  {seed}: in {found.seconds:.0f} s, {found.chosen}", flush=True)
        scores.setdefault("graphnn", []).append(found.test["accuracy"])
        for who, layer in peers.items():
            scores.setdefault(who, []).append(peer_accuracy(both_ways, layer))
    for who, own in scores.items():
        print(f"ACM: {who} {100 * statistics.mean(own):.1f} +- {100 * statistics.stdev(own):.1f}")


def step_of(layer: Any, x: dict[str, Tensor], edges: Any) -> Callable[[], Any]:
    leaves, grads = [*x.values(), *layer.parameters()], [*map(torch.randn_like, x.values())]

    def step() -> Any:
        out = layer(x, edges)
        return torch.autograd.grad([out[kind] for kind in x], leaves, grads)

    return step


def layers() -> None:
    """Forward and backward at width 64, with 10 edges a node, given as an `edge_index_dict`."""
    for nodes, (num_kinds, num_edge_kinds) in product((2_000, 50_000), ((2, 4), (5, 50))):
        names = [f"kind{at}" for at in range(num_kinds)]
        ends = [*product(names, repeat=2)] * 2
        kinds = [(a, f"to{at}", b) for at, (a, b) in enumerate(ends[:num_edge_kinds])]
        count, each = nodes // num_kinds, 10 * nodes // num_edge_kinds
        edges = {kind: torch.randint(count, (2, each)) for kind in kinds}
        x = {name: torch.randn(count, 64, requires_grad=True) for name in names}
        contenders = {
            "SAGE": (
                gnn.nn.HeteroSAGEConv(64, 64, (names, kinds)),
                pyg.to_hetero(OneLayer(64), (names, kinds)),
            ),
            "HGT": (
                gnn.nn.HGTConv(64, 64, (names, kinds), 4),
                pyg.HGTConv(64, 64, (names, kinds), 4),
            ),
        }
        if nodes > 2_000 and num_edge_kinds > 4:
            del contenders["HGT"]  # PyG's takes a minute a step
        for name, (ours, theirs) in contenders.items():
            steps = {"graphnn": step_of(ours, x, edges), "pyg": step_of(theirs, x, edges)}
            report(f"{name}, {nodes:,} nodes, {num_edge_kinds} kinds", race(steps, 1.5))


def sampling() -> None:
    """The times are late enough to leave most edges. Each different one has its own copies."""
    for name, (edges, nodes) in large_graphs():
        graph, seeds = gnn.Graph(edges, nodes), torch.randperm(nodes)[: 10 * BATCH]
        timed = {
            "times": torch.rand(graph.num_edges),
            "seed_times": 0.9 + torch.rand(len(seeds)) / 10,
        }
        for fanouts in (FANOUTS[:2], FANOUTS):
            make = partial(gnn.data.NeighborLoader, graph, seeds, fanouts, BATCH)
            loaders = {
                "plain": make(),
                "uniform": make(**timed),
                "latest": make(**timed, latest=True),
                "one time": make(times=timed["times"], seed_times=torch.full(seeds.shape, 0.95)),
            }
            times = race({who: partial(exhaust, own.__iter__) for who, own in loaders.items()}, 2)
            for who, loader in loaders.items():
                drawn = sum(block.num_edges for batch in loader for block in batch.blocks)
                each = 1e6 * times[who] / drawn
                print(f"{name} {fanouts} {who}: {times[who]:.1f} ms, {each:.1f} ns an edge")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    run_jobs(__doc__, acm, layers, sampling)
