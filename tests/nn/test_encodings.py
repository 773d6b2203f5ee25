import networkx
import pytest
import torch
from helpers import random_edges
from torch.testing import assert_close
from torch_geometric import transforms

import graphnn as gnn
from graphnn.nn import laplacian_eigenvector_pe, random_walk_pe
from graphnn.ops.encodings import eigenvectors, random_walks


def matrix(graph, weight):
    zeros = torch.zeros(graph.num_nodes, graph.num_nodes).double()
    return zeros.index_put(tuple(graph.edge_index), weight, accumulate=True)


def mixed(*sizes):
    return gnn.batch(gnn.Graph(random_edges(n, n, 2 * n) if n else [], n) for n in sizes)


@pytest.mark.usefixtures("route")
def test_random_walks_equal_powers_of_the_matrix(monkeypatch):
    monkeypatch.setattr(random_walks, "_WALKS", 5)
    ring = gnn.Graph([list(range(5)), [1, 2, 3, 4, 0]])
    path = gnn.Graph.from_networkx(networkx.path_graph(12)).to(ring.device)
    big = gnn.batch([mixed(0, 12, 1, 0, 4), ring, path, gnn.Graph([], 2)])
    weight = torch.rand(big.num_edges).double().mul(3).floor()
    for given, used in (weight, weight), (None, torch.ones_like(weight)):
        a = matrix(big, used)
        p = (a / a.sum(1, keepdim=True)).nan_to_num()
        expected = torch.stack([p.matrix_power(t).diag() for t in range(1, 6)], 1)
        assert_close(random_walk_pe(big, 5, given, dtype=torch.float64), expected)


def test_both_equal_pyg():
    graph = gnn.Graph.from_networkx(networkx.connected_watts_strogatz_graph(90, 4, 0.3, seed=0))
    data = transforms.AddRandomWalkPE(8)(graph.to_pyg())
    data = transforms.AddLaplacianEigenvectorPE(4, is_undirected=True)(data)
    assert_close(random_walk_pe(data.edge_index, 8), data.random_walk_pe)
    ours, theirs = laplacian_eigenvector_pe(data.edge_index, 4), data.laplacian_eigenvector_pe
    assert_close(ours, theirs * (ours * theirs).sum(0).sign(), atol=1e-4, rtol=0)


def assert_lowest_eigenvectors(found, a):
    a = a + a.T - 2 * a.diag().diag()
    root = a.sum(1).rsqrt().nan_to_num(posinf=0)
    laplacian = torch.eye(len(a)) - root[:, None] * a * root
    values = torch.linalg.eigvalsh(laplacian)[1 : found.shape[1] + 1]
    vectors, rest = found.tensor_split([len(values)], 1)
    assert_close(laplacian @ vectors, vectors * values, atol=1e-6, rtol=0)
    assert_close(vectors.T @ vectors, torch.eye(len(values)).double(), atol=1e-6, rtol=0)
    assert not rest.any()


def test_each_graph_of_a_batch_has_its_own_eigenvectors():
    sizes = [0, 12, 1, 0, 4, 30, 4, 0]
    big = mixed(*sizes)
    weight = torch.rand(big.num_edges).double()
    found, a = laplacian_eigenvector_pe(big, 5, weight, dtype=torch.float64), matrix(big, weight)
    for nodes in torch.arange(big.num_nodes).split(sizes):
        assert_lowest_eigenvectors(found[nodes], a[nodes][:, nodes])
    raw = laplacian_eigenvector_pe(big.edge_index, 5, weight, big.graph_index)
    assert_close(raw, found.float())


@pytest.mark.parametrize("thin", [-1, 1000])
@pytest.mark.parametrize(
    "make",
    [
        lambda: networkx.cycle_graph(200),
        lambda: networkx.hypercube_graph(7),
        lambda: networkx.grid_2d_graph(12, 12, periodic=True),
        lambda: networkx.star_graph(100),
        lambda: networkx.complete_graph(50),
        lambda: networkx.gnm_random_graph(200, 300, seed=0),
    ],
)
def test_large_graphs_keep_repeated_eigenvalues(monkeypatch, make, thin):
    monkeypatch.setattr(eigenvectors, "_DENSE_NODES", 10)
    monkeypatch.setattr(eigenvectors, "_THIN", thin)
    graph = gnn.Graph.from_networkx(make())
    found = laplacian_eigenvector_pe(graph, 9, dtype=torch.float64)
    assert_lowest_eigenvectors(found, matrix(graph, torch.ones(graph.num_edges).double()))


def test_a_long_ring_needs_no_dense_matrix():
    nodes = torch.arange(20_000)
    graph = gnn.Graph(
        [nodes.repeat(2).tolist(), [*nodes.roll(1).tolist(), *nodes.roll(-1).tolist()]]
    )
    assert_close(random_walk_pe(graph, 4), torch.tensor([0, 0.5, 0, 0.375]).expand(20_000, 4))
    circle = laplacian_eigenvector_pe(graph, 2).norm(dim=1)
    assert_close(circle, torch.full((20_000,), 0.01), atol=1e-6, rtol=0)


@pytest.mark.parametrize("encode", [random_walk_pe, laplacian_eigenvector_pe])
def test_empty_and_bad_input(encode):
    assert encode(gnn.Graph([], 0), 3).shape == (0, 3)
    assert encode(torch.zeros(2, 0).long(), 3, num_nodes=2).isfinite().sum() == 6
    assert encode(gnn.chain(3), 0).shape == (3, 0)
    for weight, cause in (-torch.ones(2), "at least 0"), (torch.ones(2).requires_grad_(), "detach"):
        with pytest.raises(ValueError, match=cause):
            encode(gnn.chain(3), 2, weight)
    with pytest.raises(ValueError, match="two node sets"):
        encode(gnn.complete_bipartite(2, 3), 2)


def test_an_edge_between_two_graphs_is_refused():
    with pytest.raises(ValueError, match="joins two graphs"):
        laplacian_eigenvector_pe(gnn.chain(3), 1, batch=torch.tensor([0, 0, 1]))
