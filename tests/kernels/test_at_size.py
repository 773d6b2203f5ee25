"""Compiled kernels against the reference at sizes where hubs, races and rounding show."""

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
