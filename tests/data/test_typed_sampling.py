"""Sampling in typed and bipartite graphs, and by time."""

import pickle
from collections import Counter

import numpy
import pytest
import torch
from helpers import random_edges
from hypothesis import given
from hypothesis import strategies as st
from typed import COUNTS, EDGE_KINDS, random_features, random_typed_edges

import graphnn as gnn
from graphnn.data import LinkLoader, NeighborLoader

METADATA = [*COUNTS], EDGE_KINDS


def through(layers, x, graphs):
    for layer, graph in zip(layers, graphs, strict=True):
        x = {kind: rows[: graph.num_targets[kind]] for kind, rows in x.items()} | layer(x, graph)
    return x


@pytest.mark.parametrize("kind", [gnn.nn.HeteroSAGEConv, gnn.nn.HGTConv])
def test_full_fanout_equals_the_whole_graph(kind):
    graph, x = gnn.TypedGraph(random_typed_edges(25), COUNTS), random_features()
    layers = [kind(6, 6, METADATA).double() for _ in range(2)]
    expected = through(layers, x, [graph] * 2)["items"]
    for batch in NeighborLoader(graph, ("items", [3, 0, 3, 9, 16]), [-1, -1], 3):
        own, seeds = {k: x[k][ids] for k, ids in batch.nodes.items()}, batch.seeds["items"]
        torch.testing.assert_close(through(layers, own, batch.blocks)["items"], expected[seeds])
        part, ids = batch.subgraph()
        found = through(layers, own, [part] * 2)["items"][: len(seeds)]
        torch.testing.assert_close(found, expected[seeds])
        for name, edges in part.edge_index_dict.items():
            ends = [batch.nodes[end][row] for end, row in zip(name[::2], edges, strict=True)]
            assert torch.equal(torch.stack(ends), graph.edge_index_dict[name][:, ids[name]])


def test_fanouts_are_for_each_kind_of_edge():
    edges = random_typed_edges(200)
    (batch,) = NeighborLoader(gnn.TypedGraph(edges, COUNTS), "items", [4], 99)
    for kind, drawn in batch.blocks[0].edge_index_dict.items():
        if kind[2] == "items":
            assert drawn[1].bincount().tolist() == edges[kind][1].bincount().clamp(max=4).tolist()


@given(seed=st.integers(0, 999))
def test_by_time_each_seed_gets_the_graph_as_it_was(seed):
    torch.manual_seed(seed)
    edges, times = random_edges(12, 12, 60), torch.randint(10, (60,))
    seeds, moments = torch.randint(12, (9,)), torch.randint(-1, 11, (9,))
    model, x = gnn.models.GCN(3, 4, 2).double(), torch.randn(12, 3).double()
    loader = NeighborLoader(gnn.Graph(edges, 12), seeds, [-1, -1], times=times, seed_times=moments)
    (batch,) = pickle.loads(pickle.dumps(loader))
    expected = [
        model(x, edges[:, times <= t])[node] for node, t in zip(seeds, moments, strict=True)
    ]
    torch.testing.assert_close(model(x[batch.nodes], batch.blocks), torch.stack(expected))


def test_typed_graphs_by_time():
    edges, x = random_typed_edges(), random_features()
    times = {kind: torch.randint(9, (60,)) for kind in EDGE_KINDS[:3]}
    layers = [gnn.nn.HeteroSAGEConv(6, 6, METADATA).double() for _ in range(2)]
    moments = torch.randint(9, (23,))
    graph = gnn.TypedGraph(edges, COUNTS)
    (batch,) = NeighborLoader(graph, "user", [-1, -1], times=times, seed_times=moments)
    found = through(layers, {k: x[k][ids] for k, ids in batch.nodes.items()}, batch.blocks)["user"]
    for moment in range(9):
        past = edges | {kind: edges[kind][:, own <= moment] for kind, own in times.items()}
        expected = through(layers, x, [gnn.TypedGraph(past, COUNTS)] * 2)["user"]
        torch.testing.assert_close(found[moments == moment], expected[moments == moment])
    with pytest.raises(ValueError, match="need times too"):
        NeighborLoader(graph, "user", times={EDGE_KINDS[0]: times[EDGE_KINDS[0]]})


def test_latest_and_uniform():
    star = gnn.Graph([[*range(1, 11)], [0] * 10], 11)
    dates = numpy.datetime64("2024-01-01") + numpy.array([5, 1, 9, 3, 7, 0, 8, 2, 6, 4])
    options = {"times": dates, "seed_times": dates[[8]]}
    (batch,) = NeighborLoader(star, [0], [3], latest=True, **options)
    assert sorted(batch.nodes.tolist()) == [0, 1, 9, 10]
    loader = NeighborLoader(star, [0], [2], seed=0, **options)
    counts = Counter(node for _ in range(700) for b in loader for node in b.nodes[1:].tolist())
    assert sorted(counts) == [1, 2, 4, 6, 8, 9, 10]
    assert all(150 < count < 250 for count in counts.values())


def test_workers_and_batches_change_no_draw():
    graph = gnn.TypedGraph(random_typed_edges(300), COUNTS)
    times = {kind: torch.rand(count) for kind, count in graph.num_edges.items()}
    options = {"times": times, "seed_times": torch.rand(23), "seed": 3, "shuffle": True}
    alone, ahead = (
        [b.nodes for b in NeighborLoader(graph, "user", [2, 2], 4, num_workers=n, **options)]
        for n in (0, 3)
    )
    torch.testing.assert_close(alone, ahead)


def test_links_of_a_bipartite_graph():
    edges = random_edges(9, 40, 60).unique(dim=1)
    linked = {*map(tuple, edges.T.tolist())}
    for batch in LinkLoader(gnn.Graph(edges, (9, 40)), None, [-1, -1], 8, negatives=2):
        ends = batch.seeds["source"][batch.pairs[0]], batch.seeds["target"][batch.pairs[1]]
        pairs = [*map(tuple, torch.stack(ends).T.tolist())]
        assert [pair in linked for pair in pairs] == batch.labels.bool().tolist()
        for block in batch.blocks:
            there, back = block.edge_index_dict.values()
            sources, targets = torch.cat([there, back.flip(0)], 1)
            seen = torch.stack([batch.nodes["source"][sources], batch.nodes["target"][targets]])
            assert not {*map(tuple, seen.T.tolist())} & {*pairs}


def test_links_by_time_see_only_earlier_edges():
    edges, times = random_edges(15, 15, 80), torch.randint(20, (80,))
    for at, batch in enumerate(LinkLoader(gnn.Graph(edges, 15), None, [-1, -1], 1, times=times)):
        assert batch.seeds[batch.pairs[:, 0]].tolist() == edges[:, at].tolist()
        assert all((times[block.edge_ids] < times[at]).all() for block in batch.blocks)
        assert (
            batch.blocks[-1].in_degree()[0]
            == ((edges[1] == edges[0, at]) & (times < times[at])).sum()
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 2]}, "both times= and seed_times="),
        ({"times": [1], "seed_times": [0, 0]}, "2 edges need as many times"),
        ({"times": [1, float("nan")], "seed_times": [0, 0]}, "position 1 of the edges is NaN"),
        ({"times": [2**60 + 1, 0], "seed_times": [0, 0]}, "too many digits"),
        ({"times": numpy.zeros(2, "datetime64[D]"), "seed_times": [0, 0]}, "all be dates"),
        ({"latest": True, "weights": [1, 1]}, "no weights"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        NeighborLoader(gnn.Graph([[0, 1], [1, 0]]), **options)
