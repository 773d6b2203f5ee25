"""Widths around every tile boundary of the CPU kernels, in float32."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges

import graphnn as gnn


@pytest.mark.usefixtures("kernels")
def test_gather_at_every_width():
    edges = random_edges(9, 9, 60)
    matrix = torch.zeros(9, 9).index_put((edges[1], edges[0]), torch.ones(60), accumulate=True)
    for width in [*range(1, 160), 255, 256, 257, 1433]:
        x = torch.randint(-9, 9, (9, width)).float()
        assert torch.equal(gnn.propagate(edges, src=x), matrix @ x), width


@pytest.mark.parametrize(
    "network", [gnn.models.GCN, gnn.models.GraphSAGE, gnn.models.GIN, gnn.models.GAT]
)
def test_large_models_differentiate_twice(network):
    model, edges, x = (
        network(17, 17, 2, act="tanh"),
        torch.randint(32_000, (2, 80_000)),
        leaf(32_000, 17, dtype=torch.float32),
    )

    def force():
        return torch.autograd.grad(model(x, edges).square().mean(), x, create_graph=True)[0] * 100

    assert_same(force, gnn.backend("reference")(force), [x, *model.parameters()], tolerance=1e-4)
