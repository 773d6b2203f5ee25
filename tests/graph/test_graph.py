import copy
import gc
import weakref

import networkx
import pytest
import scipy.sparse
import torch
from helpers import random_edges
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data

import graphnn as gnn
from graphnn.graph import as_graph
from graphnn.graph.checks import TINY
from graphnn.graph.csr import sort_with_torch


@given(nodes=st.integers(1, 30), count=st.integers(0, 200))
def test_segments_cover_each_edge_once_in_order(short_segments, nodes, count):
    edges = random_edges(nodes, nodes, count)
    segments = gnn.Graph(edges, nodes).segments()
    order, lengths = edges[1].argsort(stable=True), segments.offsets.diff()
    assert segments.edge.tolist() == order.tolist()
    assert segments.neighbour.tolist() == edges[0, order].tolist()
    assert segments.row.repeat_interleave(lengths).tolist() == edges[1, order].tolist()
    assert set(segments.row.tolist()) == set(range(nodes))
    assert lengths.max() <= 11
    assert (segments.tasks[0], segments.tasks[-1]) == (0, len(lengths))


@pytest.mark.parametrize(("tiny", "binned_from"), [(0, 0), (0, 10**6), (TINY, 10**6)])
@given(num_src=st.integers(1, 90), num_dst=st.integers(1, 90), count=st.integers(0, 300))
def test_the_cpu_sort_equals_the_one_for_other_devices(
    monkeypatch, tiny, binned_from, num_src, num_dst, count
):
    monkeypatch.setattr("graphnn.graph.csr.TINY", tiny)
    monkeypatch.setattr("graphnn.graph.graph.TINY", tiny)
    monkeypatch.setattr("graphnn.graph.csr.BINNED_EDGES", binned_from)
    g = gnn.Graph(random_edges(num_src, num_dst, count), (num_src, num_dst), shared_ids=True)
    for view in (g, g.with_self_loops(), g.with_self_loops(keep_existing=True)):
        for side in (view, view.reversed()):
            torch.testing.assert_close(
                side.csr(), sort_with_torch(side.endpoints(), 1, side.num_dst)
            )


def test_a_star_is_cut_into_even_tasks():
    star = gnn.Graph(
        torch.stack([torch.arange(100_000), torch.zeros(100_000, dtype=torch.int64)]), (100_000, 1)
    )
    segments = star.segments()
    assert segments.offsets[segments.tasks].diff().max() < 4000


@pytest.mark.usefixtures("default_and_kernels")
def test_nothing_outside_can_change_a_graph():
    edges = torch.tensor([[0, 1], [1, 2]], dtype=torch.int32)
    g = gnn.Graph(edges)
    edges.fill_(99)
    g.edge_index.fill_(99)
    g.in_degree().fill_(99)
    assert g.edge_index.tolist() == [[0, 1], [1, 2]]
    assert gnn.propagate(g, reduce="mean", src=torch.arange(3.0)).tolist() == [0, 0, 1]
    with pytest.raises(AttributeError):
        g.num_src = 5


@pytest.mark.parametrize("copies", [1, 5_000])
def test_a_raw_edge_index_is_sorted_once_and_never_stale(copies):
    edges = torch.tensor([[0, 1], [1, 2]]).repeat(1, copies)
    assert as_graph(edges, 3) is as_graph(edges, 3)
    assert as_graph(edges, 4).num_nodes == 4
    edges.numpy()[1, 1] = 0
    assert as_graph(edges, 3).edge_index[:, :2].tolist() == [[0, 1], [1, 0]]
    edges.data = edges.view(torch.int32)  # the same bytes, as twice the edges
    assert as_graph(edges, 3).num_edges == 4 * copies
    edges.data[0, 0] = -1
    with pytest.raises(ValueError, match="out of range"):
        as_graph(edges, 3)


@pytest.mark.usefixtures("default_and_kernels")
def test_a_graph_is_freed_with_its_tensor_without_the_cycle_collector():
    edges, layer = random_edges(5, 5, 20), gnn.nn.GCNConv(2, 2)
    layer(torch.ones(5, 2), edges).sum().backward()
    gc.collect()
    gc.disable()
    try:
        edges = edges.clone()
        layer(torch.ones(5, 2), edges).sum().backward()
        graph = weakref.ref(as_graph(edges, 5))
        del edges
        assert graph() is None
    finally:
        gc.enable()


def test_derived_graphs():
    g = gnn.Graph([[0, 1, 1], [1, 1, 2]])
    assert g.reversed().edge_index.tolist() == [[1, 1, 2], [0, 1, 1]]
    assert g.without_self_loops().edge_index.tolist() == [[0, 1], [1, 2]]
    assert g.with_self_loops().edge_index.tolist() == [[0, 1, 0, 1, 2], [1, 2, 0, 1, 2]]
    assert g.with_self_loops(keep_existing=True).num_edges == 6
    assert (g.in_degree().tolist(), g.out_degree().tolist()) == ([0, 2, 1], [1, 2, 0])


def test_batch_equals_pygs():
    parts = [
        Data(edge_index=random_edges(max(n, 1), max(n, 1), 3 * n), num_nodes=n)
        for n in (3, 0, 5, 0)
    ]
    theirs = Batch.from_data_list(parts)
    for ours in (gnn.batch(map(gnn.Graph.from_pyg, parts)), gnn.Graph.from_pyg(theirs)):
        assert torch.equal(ours.edge_index, theirs.edge_index)
        assert torch.equal(ours.graph_index, theirs.batch)
        assert gnn.readout(copy.deepcopy(ours.with_self_loops()), torch.ones(8)).tolist() == [
            3,
            0,
            5,
            0,
        ]


@pytest.mark.usefixtures("default_and_kernels")
def test_bipartite_and_empty_batches():
    big = gnn.batch([gnn.Graph([[2], [0]], (3, 1)), gnn.Graph([[0], [1]], (1, 2))])
    assert (big.num_src, big.num_dst, big.edge_index.tolist()) == (4, 3, [[2, 3], [0, 2]])
    assert gnn.readout(gnn.batch([]), torch.ones(0, 2)).shape == (0, 2)
    assert gnn.readout(gnn.Graph([], 3), torch.ones(3, 2)).tolist() == [[3, 3]]


def test_undirected_networkx_edges_go_both_ways_and_loops_once():
    source = networkx.Graph([("b", "a"), ("a", "a")])
    source.add_node("alone")
    g = gnn.Graph.from_networkx(source)
    assert (g.num_nodes, sorted(g.edge_index.T.tolist())) == (3, [[0, 1], [1, 0], [1, 1]])


def test_scipy_rows_are_sources_and_stored_zeros_are_no_edges():
    g = gnn.Graph.from_scipy(scipy.sparse.csr_array(([2.0, 0.0], ([0, 1], [2, 0])), shape=(2, 3)))
    assert (g.num_src, g.num_dst, g.edge_index.tolist()) == (2, 3, [[0], [2]])
    assert g.to_scipy().toarray().tolist() == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.usefixtures("default_and_kernels")
def test_pygs_edge_index_class():
    edges, x = random_edges(5, 5, 20), torch.randn(5, 3)
    assert torch.equal(gnn.propagate(EdgeIndex(edges), src=x), gnn.propagate(edges, src=x))
