"""Widths around every tile boundary of the CPU kernels, in float32."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from hypothesis import given, settings
from hypothesis import strategies as st

import graphnn as gnn
from graphnn.kernels.cpu_only.linear.op import linear


@pytest.mark.usefixtures("kernels")
def test_gather_at_every_width():
    edges = random_edges(9, 9, 60)
    matrix = torch.zeros(9, 9).index_put((edges[1], edges[0]), torch.ones(60), accumulate=True)
    for width in [*range(1, 160), 255, 256, 257, 1433]:
        x = torch.randint(-9, 9, (9, width)).float()
        assert torch.equal(gnn.propagate(edges, src=x), matrix @ x), width


@settings(max_examples=30)
@given(
    extra_rows=st.integers(0, 200),
    widths=st.tuples(*[st.sampled_from([1, 7, 16, 17, 47, 130, 256, 300])] * 2),
    has_bias=st.booleans(),
    has_plus=st.booleans(),
)
def test_linear_equals_torch(extra_rows, widths, has_bias, has_plus):
    rows = max(2 ** (19 if widths[0] > 16 else 17) // max(widths), 512) + 1 + extra_rows
    shapes = (widths[0], rows), widths[::-1], widths[1:], (rows, widths[1])
    # Small integers, so that every order of summation is exact.
    leaves = [torch.randint(-2, 3, shape).float().requires_grad_() for shape in shapes]
    x, weight, bias, plus = leaves
    out = linear(x.T, weight, bias if has_bias else None, plus if has_plus else None)
    expected = x.T @ weight.T + bias * has_bias + plus * has_plus
    assert "_Linear" in out.grad_fn.name()
    direction = torch.randint(-2, 3, out.shape).float()
    found, exact = (
        (y, *torch.autograd.grad(y, leaves, direction, materialize_grads=True))
        for y in (out, expected)
    )
    torch.testing.assert_close(found, exact, rtol=0, atol=0)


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
