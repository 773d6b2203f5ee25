"""Neighbour graphs against all pairwise distances, and periodic ones against all images."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphnn as gnn
from graphnn.graph.spatial import products

SIZES = st.lists(st.integers(0, 12), min_size=1, max_size=4)
SEEDS = st.integers(0, 2**20)
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# `benchmarks.gpu` picks the tests for a GPU by the word triton.
ON_DEVICES = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU, id="triton-cuda")]
)


def members(sizes):
    return torch.repeat_interleave(torch.tensor(sizes))


def check_nearest(points, k, batch, loop, device):
    """The edges are those of a stable sort of all differences, in that order."""
    graph = gnn.knn_graph(points.to(device), k, batch.to(device), loop)
    assert graph.device.type == device
    expected = []
    for node, point in enumerate(exact := points.double()):
        distances = (exact - point).square().sum(1).sqrt().where(batch == batch[node], math.inf)
        distances[node] = -1 if loop else math.inf
        nearest, sources = distances.sort(stable=True)
        expected += [[source, node] for source in sources[nearest < math.inf][:k].tolist()]
    assert graph.edge_index.T.tolist() == expected


@ON_DEVICES
@pytest.mark.parametrize("dimensions", [1, 2, 7])
@given(SIZES, st.integers(0, 14), st.booleans())
def test_nearest_among_many_ties(device, dimensions, sizes, k, loop):
    points = torch.randint(3, (sum(sizes), dimensions)).double() + 1e6
    check_nearest(points, k, members(sizes), loop, device)


HARD_CLOUDS = {
    "plain": lambda x: x,
    "far from the origin": lambda x: x + 1e4,
    "far clusters": lambda x: x.double() + 1e9 * torch.randint(3, (len(x), 1)),
    "an outlier first": lambda x: torch.cat([x[:1] * 1e30, x[1:]]),
    "copies": lambda x: x[torch.randint(40, (len(x),))],
    "near copies": lambda x: x[torch.randint(9, (len(x),))] + 1e-9 * x.double(),
    "a crowd": lambda x: x * (torch.rand(len(x), 1) < 0.3),
    "bits": lambda x: x > 0.5,
    "float16": lambda x: (x * 1000).half(),
    "bfloat16": lambda x: (x + 20).bfloat16(),
}


@ON_DEVICES
@pytest.mark.parametrize("dimensions", [3, 64])
@pytest.mark.parametrize("name", HARD_CLOUDS)
def test_nearest_are_exact(device, dimensions, name, monkeypatch):
    monkeypatch.setitem(products.SCORES_AT_ONCE, device, 5000)
    batch = members([300, 0, 2, 17, 20, 19])
    points = HARD_CLOUDS[name](torch.randn(len(batch), dimensions))
    check_nearest(points, 5, batch, False, device)


def test_nearest_on_a_large_grid():
    points = torch.cartesian_prod(torch.arange(65.0), torch.arange(65.0))[torch.randperm(65**2)]
    check_nearest(points, 6, members([65**2]), False, "cpu")


@ON_DEVICES
def test_nearest_ignore_lower_precision(device):
    points, before = torch.randn(600, 64) + 100, torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            check_nearest(points.requires_grad_(), 3, members([600]), True, device)
    finally:
        torch.set_float32_matmul_precision(before)


@ON_DEVICES
@given(SIZES, st.sampled_from([0, 1, 1.5, 1e9]), st.booleans())
def test_within_a_radius(device, sizes, r, loop):
    points, batch = torch.randint(3, (sum(sizes), 2)).double() + 1e6, members(sizes)
    is_allowed = (batch[:, None] == batch) & (loop | ~torch.eye(len(batch), dtype=torch.bool))
    is_near = (points[:, None] - points).norm(dim=2) <= r
    edges = gnn.radius_graph(points.to(device), r, batch, loop).edge_index
    assert edges.device.type == device
    assert sorted(edges.T.tolist()) == (is_allowed & is_near).nonzero().tolist()


def test_a_batch_keeps_its_empty_graphs_and_no_neighbour_is_dropped():
    members = gnn.batch([gnn.Graph([], size) for size in (0, 200, 0)])
    graph = gnn.radius_graph(torch.rand(200, 3), 2.0, members)
    assert (graph.num_graphs, graph.num_edges) == (3, 200 * 199)


def all_images(points, r, cell, repeats, loop, first):
    """Rows of source, target and shift. No longer shift than `most` can give an edge."""
    if not len(points):
        return []
    gaps = points[:, None] - points
    longest = r + gaps.norm(dim=2).max()
    most = (longest * cell.inverse().norm(dim=0)).ceil() * repeats
    ranges = [torch.arange(-n, n + 1, dtype=torch.float64) for n in most.tolist()]
    shifts = torch.cartesian_prod(*ranges).view(-1, len(cell))
    found = ((gaps[:, :, None] + shifts @ cell).norm(dim=3) <= r).nonzero()
    rows = torch.cat([found[:, :2] + first, shifts[found[:, 2]]], 1).tolist()
    return [row for row in rows if loop or row[0] != row[1] or any(row[2:])]


def listed(graph, shifts):
    return sorted(torch.cat([graph.edge_index.T, shifts], 1).tolist())


@ON_DEVICES
@settings(max_examples=60)
@given(SEEDS, st.sampled_from([3, 2, 1]), st.sampled_from([2, 1, 0.5, 0]), st.booleans())
def test_periodic_neighbours(device, seed, dimensions, r, is_on_a_grid):
    """On the grid, points lie on faces, on each other's images, and exactly `r` apart."""
    torch.manual_seed(seed)
    sizes, loop = [*torch.randint(6, (2,)).tolist(), 3], seed % 2 == 0
    points = torch.randn(sum(sizes), dimensions).double() + 50
    cells = torch.eye(dimensions) + torch.rand(3, dimensions, dimensions).double() * 0.6 - 0.3
    cells[:, 1:] += cells[:, :1] * torch.randint(-1, 2, (3, dimensions - 1, 1))
    if is_on_a_grid:
        points, cells = (points * 2).round() / 2, (cells * 4).round() / 4
    repeats = torch.rand(3, dimensions) < 0.8
    expected = []
    for graph, own in enumerate(points.split(sizes)):
        expected += all_images(own, r, cells[graph], repeats[graph], loop, sum(sizes[:graph]))
    options = {"cell": cells.to(device), "periodic": repeats.to(device), "return_shifts": True}
    graph, shifts = gnn.radius_graph(points.to(device), r, members(sizes), loop, **options)
    assert listed(graph, shifts) == sorted(expected)
    assert (graph.device.type, shifts.device.type, graph.num_graphs) == (device, device, 3)


def test_the_shells_of_a_face_centred_crystal():
    cell = [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    for r, count in (1.4, 0), (2**0.5, 12), (2, 18), (2.5, 42), (2.9, 54):
        graph = gnn.radius_graph(torch.rand(2, 3), r, [0, 1], cell=cell)
        assert graph.in_degree().tolist() == [count, count]


def test_a_skewed_cell_gives_the_edges_of_a_straight_one():
    """Its own images within reach of the cell would not fit in memory."""
    points, skew = torch.rand(30, 3), torch.tensor([[1.0, 0, 0], [300, 1, 0], [-200, 400, 1]])
    graph, shifts = gnn.radius_graph(points, 2, cell=skew, return_shifts=True)
    straight = gnn.radius_graph(points, 2, cell=torch.eye(3), return_shifts=True)
    assert listed(graph, shifts.double() @ skew.double()) == listed(*straight)


def test_rows_that_do_not_repeat_may_be_zero():
    points, wire = torch.tensor([[0.0, 0], [0, 100]]), [[1, 0], [0, 0]]
    found = gnn.radius_graph(points, 1, cell=wire, periodic=[True, False], return_shifts=True)
    assert listed(*found) == [[0, 0, -1, 0], [0, 0, 1, 0], [1, 1, -1, 0], [1, 1, 1, 0]]
    assert gnn.radius_graph(points, math.inf, cell=wire, periodic=[False] * 2).num_edges == 2


@pytest.mark.parametrize("batch", [None, []])
def test_no_points(batch):
    points = torch.empty(0, 3)
    graph, shifts = gnn.radius_graph(points, 1, batch, cell=torch.eye(3), return_shifts=True)
    assert (graph.num_edges, shifts.shape) == (0, (0, 3))
    assert gnn.knn_graph(points, 2, batch).num_edges == 0


def test_shifts_give_forces_and_stress():
    def energy(points, cell):
        graph, shifts = gnn.radius_graph(points, 1.5, cell=cell, return_shifts=True)
        sources, targets = graph.edge_index
        lengths = (points[sources] + shifts @ cell - points[targets]).norm(dim=1)
        return (1.5 - lengths).pow(3).sum()

    points, cell = torch.randn(3, 3).double(), (torch.eye(3) + torch.rand(3, 3) / 3).double()
    assert torch.autograd.gradcheck(energy, (points.requires_grad_(), cell.requires_grad_()))
    expected = torch.autograd.grad(energy(points, cell), (points, cell))
    torch.testing.assert_close(torch.func.grad(energy, (0, 1))(points, cell), expected)


def test_a_compiled_model_finds_new_neighbours_at_each_call():
    def model(x):
        return gnn.propagate(gnn.knn_graph(x, 3), src=x)

    compiled = torch.compile(model, backend="eager")
    for x in torch.randn(2, 30, 8):
        torch.testing.assert_close(compiled(x), model(x))


def test_bad_input():
    with pytest.raises(ValueError, match="vmap cannot"):
        torch.vmap(lambda points: gnn.knn_graph(points, 1).edge_index)(torch.rand(2, 4))
    with pytest.raises(ValueError, match=r"point 1 is \[nan\]"):
        gnn.knn_graph(torch.tensor([0, torch.nan]), 1)
    with pytest.raises(ValueError, match="graph by graph"):
        gnn.knn_graph(torch.rand(2, 2), 1, [1, 0])
    with pytest.raises(ValueError, match="about 10,000,000,000 edges"):
        gnn.radius_graph(torch.rand(10**5, 1), 1.0)
    with pytest.raises(ValueError, match=r"about [\d,]{13,} edges"):
        gnn.radius_graph(torch.rand(10**5, 1), 1.0, cell=[[1e6]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": [[1, 2], [2, 4]]}, "singular"),
        ({"cell": torch.tensor([[0.1, 0.7], [0.3, 2.1]])}, "singular"),
        ({"cell": [[[1, 0], [0, 1]], [[1, 0], [0, 0]]]}, "graph 1.* singular.* periodic"),
        ({"cell": [[1, 0], [0, math.nan]]}, "not finite"),
        ({"cell": torch.ones(3, 2, 2)}, r"shape \[2, 2\], or \[2, 2, 2\]"),
        ({"cell": torch.eye(2), "periodic": [0, 2]}, "True or False"),
        ({"cell": torch.eye(2), "r": 1e6}, "there is room for"),
        ({"cell": torch.eye(2), "r": math.inf}, "there is room for"),
        ({"cell": [[1e-11, 0], [0, 1e9]]}, "there is room for"),
        ({"cell": torch.eye(2) * 1e-14}, "cells from the origin"),
        ({"cell": torch.eye(2) * 1e-8, "r": 1e-8, "return_shifts": True}, "in float64"),
        ({"return_shifts": True}, "need a cell"),
        ({"periodic": [True, True]}, "need a cell"),
    ],
)
def test_bad_cells(options, message):
    points = torch.tensor([[0.0, 0], [1, 1], [0, 1]])
    with pytest.raises(ValueError, match=message):
        gnn.radius_graph(points, **{"r": 1, "batch": [0, 0, 1]} | options)
