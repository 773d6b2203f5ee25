"""The route that tiny graphs take by default, against the kernels."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from hypothesis import given
from hypothesis import strategies as st

import graphnn as gnn


def gated(src, dst, edge):
    return torch.sigmoid(src[0] + dst) * src[1]


@pytest.mark.parametrize(
    ("message", "reduce"),
    [
        (gnn.messages.weighted, "sum"),
        (gnn.messages.weighted, "mean"),
        (gated, "sum"),
        (gated, "max"),
    ],
)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 40))
def test_equals_the_kernels(message, reduce, num_src, num_dst, count):
    graph = gnn.Graph(random_edges(num_src, num_dst, count), (num_src, num_dst))
    inputs = x, y, w, bias = leaf(num_src, 3), leaf(num_dst, 3), leaf(count), leaf(3)

    def run():
        src = (x, x) if message is gated else x
        return gnn.propagate(graph, message, reduce, src=src, dst=y, edge=w, plus=bias)

    assert "so few edges" in gnn.explain(run)[0].why
    assert_same(run, gnn.backend("sparse")(run), inputs)


def test_half_types_and_wide_rows_keep_the_kernels():
    graph = gnn.Graph(random_edges(5, 5, 100), 5)
    for x in (torch.ones(5, 2).bfloat16(), torch.ones(5, 500)):
        assert gnn.explain(gnn.propagate, graph, src=x)[0].route == "sparse"
