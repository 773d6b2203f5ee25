"""Neighbour graphs against all pairwise distances."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphnn as gnn

SIZES = st.lists(st.integers(0, 12), min_size=1, max_size=4)


def cloud(sizes, loop):
    """Points on a coarse lattice, so that many coincide, and which pairs may be joined."""
    batch = torch.repeat_interleave(torch.tensor(sizes))
    points = torch.randint(3, (len(batch), 2)).double() + 1e6
    is_allowed = (batch[:, None] == batch) & (loop | ~torch.eye(len(batch), dtype=torch.bool))
    return points, batch, (points[:, None] - points).norm(dim=2).where(is_allowed, torch.inf)


@given(SIZES, st.integers(0, 14), st.booleans())
def test_nearest(sizes, k, loop):
    points, batch, distances = cloud(sizes, loop)
    sources, targets = gnn.knn_graph(points, k, batch, loop).edge_index
    for node, row in enumerate(distances):
        mine, nearest = sources[targets == node], row.sort().values[:k]
        assert row[mine].tolist() == nearest[nearest.isfinite()].tolist()
        assert len(mine.unique()) == len(mine)
        assert (node in mine) == (loop and k > 0)


@given(SIZES, st.sampled_from([0, 1, 1.5, 1e9]), st.booleans())
def test_within_a_radius(sizes, r, loop):
    points, batch, distances = cloud(sizes, loop)
    edges = gnn.radius_graph(points, r, batch, loop).edge_index
    assert sorted(edges.T.tolist()) == (distances <= r).nonzero().tolist()


def test_a_batch_keeps_its_empty_graphs_and_no_neighbour_is_dropped():
    members = gnn.batch([gnn.Graph([], size) for size in (0, 200, 0)])
    graph = gnn.radius_graph(torch.rand(200, 3), 2.0, members)
    assert (graph.num_graphs, graph.num_edges) == (3, 200 * 199)


def test_bad_input():
    with pytest.raises(ValueError, match=r"point 1 is \[nan\]"):
        gnn.knn_graph(torch.tensor([0, torch.nan]), 1)
    with pytest.raises(ValueError, match="graph by graph"):
        gnn.knn_graph(torch.rand(2, 2), 1, [1, 0])
    with pytest.raises(ValueError, match="about 10,000,000,000 edges"):
        gnn.radius_graph(torch.rand(10**5, 1), 1.0)
