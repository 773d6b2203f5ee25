"""Sampling against DGL, building against scipy, and full batches of up to 100 million edges."""

import math
import multiprocessing
import resource
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import graphnn as gnn
from benchmarks.dgl_import import import_dgl
from benchmarks.graphs import GRAPHS, Edges, power_law
from benchmarks.timing import race, report, run_jobs, seconds
from graphnn.graph import locality

FANOUTS, BATCH = [15, 10, 5], 1024


def large_graphs() -> Iterator[tuple[str, Edges]]:
    yield "slashdot", GRAPHS["slashdot"]()
    yield "20M edges", power_law(1_000_000, 20_000_000)


def dgl_batches(edges: Tensor, nodes: int, seeds: Tensor, dtype: torch.dtype) -> Callable[[], Any]:
    """Its sampler, called directly. With int32 ids the fused one loses most of the edges."""
    dgl = import_dgl()
    graph = dgl.graph(tuple(edges.to(dtype)), num_nodes=nodes).formats("csc")
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1], fused=dtype == torch.int64)
    return lambda: (sampler.sample(graph, batch) for batch in seeds.to(dtype).split(BATCH))


def exhaust(batches: Callable[[], Any]) -> None:
    for _ in batches():
        pass


def sampling() -> None:
    for name, (edges, nodes) in large_graphs():
        seeds = torch.randperm(nodes)[: 10 * BATCH]
        sources = {
            "graphnn": gnn.data.NeighborLoader(
                gnn.Graph(edges, nodes), seeds, FANOUTS, BATCH
            ).__iter__,
            "dgl int64": dgl_batches(edges, nodes, seeds, torch.int64),
            "dgl int32": dgl_batches(edges, nodes, seeds, torch.int32),
        }
        report(f"{name}, 10 batches", race({k: partial(exhaust, v) for k, v in sources.items()}, 2))


def epoch() -> None:
    """Three layers of GraphSAGE with 100 features and 47 classes."""
    for name, (edges, nodes) in large_graphs():
        for width in (64, 256):
            report(f"{name}, width {width}", race(_epochs(edges, nodes, width), 2))


def _epochs(edges: Tensor, nodes: int, width: int) -> dict[str, Callable[[], None]]:
    dgl = import_dgl()
    x, y, seeds = (
        torch.randn(nodes, 100),
        torch.randint(47, (nodes,)),
        torch.randperm(nodes)[: 8 * BATCH],
    )
    ours = gnn.models.GraphSAGE(100, width, 3, 47, dropout=0.5)
    loader = gnn.data.NeighborLoader(gnn.Graph(edges, nodes), seeds, FANOUTS, BATCH)
    sizes = (100, width), (width, width), (width, 47)
    theirs = torch.nn.ModuleList(dgl.nn.SAGEConv(*size, "mean") for size in sizes)

    def our_losses() -> Iterator[Tensor]:
        for batch in loader:
            yield cross_entropy(ours(x.index_select(0, batch.nodes), batch.blocks), y[batch.seeds])

    def their_losses(batches: Callable[[], Any]) -> Iterator[Tensor]:
        for inputs, outputs, blocks in batches():
            h = theirs[0](blocks[0], x.index_select(0, inputs))
            for layer, block in zip(theirs[1:], blocks[1:], strict=True):
                h = layer(block, torch.nn.functional.dropout(h.relu(), 0.5))
            yield cross_entropy(h, y[outputs])

    def train(optimizer: torch.optim.Optimizer, losses: Callable[[], Iterator[Tensor]]) -> None:
        for loss in losses():
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return {
        "graphnn": partial(train, torch.optim.Adam(ours.parameters()), our_losses),
        **{
            f"dgl {dtype}": partial(
                train,
                torch.optim.Adam(theirs.parameters()),
                partial(their_losses, dgl_batches(edges, nodes, seeds, dtype)),
            )
            for dtype in (torch.int64, torch.int32)
        },
    }


def building() -> None:
    def ours(edges: Tensor, nodes: int) -> None:
        graph = gnn.Graph(edges, nodes)
        graph.csr(), graph.reversed().csr()

    def theirs(edges: Tensor, ids: numpy.ndarray, nodes: int, is_trusted: bool) -> None:
        matrix = scipy.sparse.coo_array((ids, tuple(edges.numpy())), (nodes, nodes))
        matrix.has_canonical_format = is_trusted  # then it does not look for duplicates
        matrix.tocsr(), matrix.tocsc()

    for name, (edges, nodes) in [("cora", GRAPHS["cora"]()), *large_graphs()]:
        ids, edges = numpy.arange(edges.shape[1], dtype=numpy.int32), edges.int()
        steps = {
            "graphnn": partial(ours, edges, nodes),
            "scipy": partial(theirs, edges, ids, nodes, False),
            "scipy, unchecked": partial(theirs, edges, ids, nodes, True),
        }
        report(name, race(steps, 1))


def full_batch() -> None:
    """Two layers of width 64. Each size runs in a new process, for its own peak of memory."""
    for edges, is_local in ((10**7, False), (10**7, True), (10**8, False), (10**8, True)):
        process = multiprocessing.get_context("spawn").Process(
            target=_steps, args=(edges, is_local)
        )
        process.start()
        process.join()


def _steps(count: int, is_local: bool) -> None:
    """Local edges span under 1,000 ids, so that their rows are in the cache."""
    before, nodes = _peak(), count * 24 // 1000
    edges = torch.randint(nodes, (2, count), dtype=torch.int32)
    if is_local:
        edges[0].remainder_(1000).add_(edges[1]).remainder_(nodes)
    graph, x, y = gnn.Graph(edges, nodes), torch.randn(nodes, 64), torch.randint(64, (nodes,))
    del edges
    for model in (gnn.models.GCN(64, 64), gnn.models.GAT(64, 64, heads=4)):
        step = _training_step(model, x, graph, y)
        first, taken = seconds(step), min(seconds(step) for _ in range(10**8 // count // 4 + 1))
        print(
            f"{count:,} {'local' if is_local else 'random'} edges, {type(model).__name__}: first "
            f"step {first:.1f} s, then {1e9 * taken / count:.0f} ns per edge; peak {_peak():.2f} "
            f"GiB, {_peak() - before:.2f} above the imports",
            flush=True,
        )


def _training_step(
    model: torch.nn.Module, x: Tensor, graph: gnn.Graph | Tensor, y: Tensor
) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        cross_entropy(model(x, graph), y).backward()
        optimizer.step()

    return step


def ordering() -> None:
    """The same step on 20M edges, with the targets visited by community and by id."""
    nodes, count = 500_000, 20_000_000
    edges = _communities(nodes, count, size=1000, inside=0.85)
    x, y = torch.randn(nodes, 64), torch.randint(64, (nodes,))
    graph, unordered = gnn.Graph(edges, nodes), gnn.Graph(edges, nodes)
    models = gnn.models.GCN(64, 64), gnn.models.GraphSAGE(64, 64), gnn.models.GAT(64, 64, heads=4)
    for model in models:
        ordered = _training_step(model, x, graph, y)
        by_id = patch.object(locality, "FREE_PASSES", math.inf)(
            _training_step(model, x, unordered, y)
        )
        ordered()  # the order comes with the second step, which is the race's warm-up
        report(type(model).__name__, race({"graphnn": ordered, "by id": by_id}, budget=0))

    graph = gnn.Graph(edges, nodes)
    views = graph, graph.reversed()
    sorting = seconds(lambda: [view.segments() for view in views])
    with patch.object(locality, "FREE_PASSES", 0):
        taken = seconds(lambda: [locality.ordered(view, x.nbytes) for view in views])
    print(f"once, for both directions: sorting {sorting:.2f} s, ordering {taken:.2f} s")


def _communities(nodes: int, count: int, size: int, inside: float) -> Tensor:
    """The share `inside` of the edges stay in a community of `size` nodes. Ids are shuffled."""
    sources, targets = torch.randint(nodes, (2, count), dtype=torch.int32)
    nearby = targets // size * size + sources % size
    sources = torch.where(torch.rand(count) < inside, nearby, sources)
    return torch.randperm(nodes, dtype=torch.int32)[torch.stack([sources, targets])]


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    run_jobs(__doc__, sampling, epoch, building, full_batch, ordering)
