"""Compiled kernels against the reference at sizes where hubs, races and rounding show."""

import mmap
import sys

import pytest
import torch
from helpers import random_edges, with_gradients

import graphnn as gnn


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
@pytest.mark.parametrize("route", ["numba", *["triton"] * torch.cuda.is_available()], indirect=True)
def test_float32_is_accurate_and_repeats(name, route):
    options = {"GCNConv": {}, "SAGEConv": {"aggr": "max"}}.get(name, {"heads": 4})
    layer, g = (
        getattr(gnn.nn, name)(32, 16, **options),
        gnn.Graph(random_edges(5000, 5000, 100_000), 5000),
    )
    x = torch.randn(5000, 32, requires_grad=True)
    first, second = (with_gradients(lambda: layer(x, g), [x]) for _ in range(2))
    with gnn.backend("reference"):
        exact = with_gradients(lambda: layer.double()(x.double(), g), [x])
    for found, again, expected in zip(first, second, exact, strict=True):
        assert torch.equal(found, again)
        assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.skipif(sys.platform != "linux", reason="needs memory that is committed lazily")
def test_positions_past_2_to_the_31():
    rows, width = 2**25 + 9, 64
    memory = mmap.mmap(-1, rows * width * 2)  # only the pages that are touched exist
    x = torch.frombuffer(memory, dtype=torch.bfloat16).view(rows, width)
    x[-2], x[-1] = 3, torch.arange(width)
    graph = gnn.Graph([[rows - 2, rows - 1], [0, 0]], (rows, 1))
    with gnn.backend("sparse"):
        assert gnn.propagate(graph, src=x)[0].tolist() == [*range(3, width + 3)]
        assert gnn.propagate(graph, reduce="max", src=x)[0, 2:5].tolist() == [3, 3, 4]
        dots = gnn.map_edges(graph, gnn.messages.dot, src=x, dst=x.new_ones(1, width))
        assert dots.tolist() == [192, 2016]
