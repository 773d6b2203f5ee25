"""Counts waits, launches and programs on a stand-in for a GPU, and fails if one is over budget.

Every count is of a forward and a backward pass. It needs no GPU, data or network.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

import graphnn as gnn
from benchmarks import stand_in
from benchmarks.device_layers import LAYERS, RELATIONS, WIDTH
from benchmarks.graphs import molecules, power_law
from graphnn.training.loop import Training

DEVICE = stand_in.NAME
NODES, EDGES = 300, 3000
KNOWLEDGE = {"FB15k-237": (14_541, 544_230, 474, 128), "AIFB": (8285, 58_086, 90, 16)}
"""Nodes, edges and relations, with the inverse ones; and a usual width."""
RAW = "in 3 layers on a new edge_index"
NOT_ON_BLOCKS = ("weighted GCN", "APPNP", "Cheb", "GPS", "CF", "own")


class Count(NamedTuple):
    name: str
    found: int
    least: int
    most: int | None
    details: list[str]

    @property
    def is_met(self) -> bool:
        return self.least <= self.found and (self.most is None or self.found <= self.most)


def at_most(budget: int, name: str, events: list[str]) -> Count:
    return Count(name, len(events), 0, budget, events)


def related_graph(nodes: int = NODES, edges: int = EDGES, count: int = RELATIONS) -> gnn.Graph:
    """With hubs and self-loops."""
    return gnn.Graph(*power_law(nodes, edges), relations=power_law(count, edges)[0][0])


def labelled_molecules() -> gnn.data.GraphSet:
    members = []
    for seed in range(40):
        edges, nodes = molecules(1, seed)
        graph = gnn.Graph(edges, nodes, relations=torch.randint(RELATIONS, edges.shape[1:]))
        members.append(gnn.data.GraphData(graph, torch.randn(nodes, WIDTH), torch.randn(1, 2)))
    return gnn.data.GraphSet.from_graphs(members)


def step_of(layer: torch.nn.Module, graph: gnn.Graph, rows: Any = ()) -> Callable[[Any], None]:
    """It takes edges on the device, of the sizes of `graph`."""
    layer = layer.to(DEVICE)
    x = torch.randn(graph.num_src, WIDTH).to(DEVICE).requires_grad_()
    edge_data = [torch.rand(graph.num_edges, *row).to(DEVICE) for row in rows]

    def step(edges: Any, *more: Tensor) -> None:
        out = layer(x, edges, *edge_data, *more)
        torch.autograd.grad(out, [x, *layer.parameters()], out.detach(), allow_unused=True)

    return step


def counted(*steps: Callable[[], object]) -> stand_in.Counts:
    with stand_in.counting(runs_kernels=False) as counts:
        for step in steps:
            step()
    return counts


def layer_waits(name: str) -> dict[str, list[str]]:
    make, rows = LAYERS[name]
    graph = related_graph()
    batch = next(iter(gnn.data.GraphLoader(labelled_molecules(), 16)))
    sample = next(iter(gnn.data.NeighborLoader(graph, None, [5, 5], 50)))
    step, on_batch = (step_of(make(), each, rows) for each in (graph, batch.graph))
    warm = graph.to(DEVICE)
    counted(partial(step, warm))
    found = {
        "in a layer on a warm Graph": counted(partial(step, warm)),
        "in a layer on a batch of small graphs": counted(lambda: on_batch(batch.to(DEVICE).graph)),
    }
    if name not in NOT_ON_BLOCKS:
        on_block = step_of(make(), sample.blocks[0], rows)
        found["in a layer on a sampled batch"] = counted(
            lambda: on_block(sample.to(DEVICE).blocks[0])
        )
    if not name.startswith("RGCN"):
        found[RAW] = counted(*[partial(step, graph.edge_index.to(DEVICE))] * 3)
    return {situation: counts.waits for situation, counts in found.items()}


def layers() -> Iterator[Count]:
    waits = {name: layer_waits(name) for name in LAYERS}
    for situation in waits["GCN"]:
        by_layer = [
            [f"{name}: {wait}" for wait in each.get(situation, [])] for name, each in waits.items()
        ]
        yield at_most(int(situation == RAW), f"most waits {situation}", max(by_layer, key=len))


def raw_relations() -> Iterator[Count]:
    graph = related_graph()
    step = step_of(LAYERS["RGCN"].make(), graph)
    ids = graph.edge_index.to(DEVICE), graph.relations.to(DEVICE)
    waits = counted(*[partial(step, *ids)] * 3).waits
    yield at_most(2, f"waits {RAW} and a new edge_type", waits)
    layer, warm = gnn.nn.RGCNConv(NODES, 8, RELATIONS).to(DEVICE), graph.to(DEVICE)
    waits = counted(lambda: layer(None, warm).sum().backward()).waits
    yield at_most(0, "waits in an RGCN layer without features", waits)


def lifted() -> Iterator[Count]:
    from torch_geometric import nn as pyg

    graph = related_graph()
    for model in (pyg.GCN, pyg.GraphSAGE, pyg.GIN, pyg.GAT):
        step = step_of(gnn.lift(model(WIDTH, 16, 3, dropout=0.1)), graph)
        waits = counted(partial(step, graph.edge_index.to(DEVICE))).waits
        yield at_most(1, f"waits in a lifted {model.__name__} on a new edge_index", waits)


def waits_in_epoch(model: torch.nn.Module, data: Any, **options: Any) -> list[str]:
    waits, train_epoch = [], Training._train_epoch

    def counted_epoch(*arguments: Any) -> Tensor:
        with stand_in.counting() as counts:
            losses = train_epoch(*arguments)
        waits.extend(counts.waits)
        return losses

    with patch.object(Training, "_train_epoch", counted_epoch):
        gnn.fit(model, data, epochs=1, progress=False, device=DEVICE, **options)
    return waits


def fitting() -> Iterator[Count]:
    small = labelled_molecules()
    nodes = gnn.data.GraphData(related_graph(), torch.randn(NODES, 8), torch.arange(NODES) % 3)
    jobs = {
        "small graphs": (gnn.models.for_data(small, ensemble=1), small, {"batch_size": 16}),
        "a whole graph": (gnn.models.GAT(8, 8, 2, 3, dropout=0.5), nodes, {}),
        "samples": (gnn.models.GCN(8, 8, 2, 3), nodes, {"fanouts": [3, 3], "batch_size": 120}),
    }
    for name, (model, data, options) in jobs.items():
        waits = waits_in_epoch(model, data, **options)
        yield at_most(0, f"waits in the training steps of fit on {name}", waits)


def attention() -> Iterator[Count]:
    graph = related_graph()
    step = partial(step_of(LAYERS["GAT"].make(), graph), graph.to(DEVICE))
    counted(step)
    yield at_most(14, "launches in a GAT layer, on a graph with hubs", counted(step).launches)


def relations() -> Iterator[Count]:
    for name, (nodes, edges, count, width) in KNOWLEDGE.items():
        graph = related_graph(nodes, edges, count).to(DEVICE)
        layer = gnn.nn.RGCNConv(width, width, count).to(DEVICE)
        x = torch.randn(nodes, width).to(DEVICE).requires_grad_()
        counts = counted(lambda: layer(x, graph).sum().backward())  # noqa: B023
        launches = zip(counts.launches, counts.programs, strict=True)
        fewest = min(programs for kernel, programs in launches if kernel in ("_product", "_outer"))
        yield Count(f"programs of a per-relation kernel at {name}'s sizes", fewest, 264, None, [])


def main() -> None:
    stand_in.install()
    torch.manual_seed(0)
    are_met = []
    for job in (layers, raw_relations, lifted, fitting, attention, relations):
        for count in job():
            budget = f"at least {count.least}" if count.most is None else f"at most {count.most}"
            print(f"{count.name:<62} {count.found:>5}   {budget}", flush=True)
            if not count.is_met:
                print("    MISSED", *dict.fromkeys(count.details), sep="\n    ")
            are_met.append(count.is_met)
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
