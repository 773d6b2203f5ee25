"""The table gives reasons, and what it remembers never goes stale."""

import pytest
import torch
from helpers import random_edges
from torch.testing import assert_close

import graphnn as gnn
from graphnn import messages
from graphnn.ops.routes import table
from graphnn.ops.tracing.tracer import Trace


def graph_of(edges):
    return gnn.Graph(random_edges(9, 9, edges), 9)


def test_explain_gives_the_reason_of_each_route_that_declined():
    x = torch.randn(9, 4)

    def step(graph, message):
        return gnn.explain(gnn.propagate, graph, message, src=x, dst=x)[0]

    assert step(graph_of(20), messages.copy).declined == ""
    assert step(graph_of(200), messages.copy).declined == "few edges: there are 128 edges or more"
    assert "once per node: below 256 edges" in step(graph_of(200), lambda s, d, e: s * d).declined
    found = step(graph_of(300), lambda s, d, e: (s * d).softmax(1))
    assert "generated: softmax has no kernel; chunks: a row for each edge is" in found.declined
    with gnn.backend("reference"):
        reasons = step(graph_of(9), messages.copy).declined
    assert reasons == "few edges, built-in, as written: backend 'reference' was chosen"


def test_explain_says_why_a_dense_operator_was_not_used():
    signal = gnn.Grid((8, 8), torch.eye(8, dtype=torch.bool)).signal(torch.randn(2, 16, 8, 8))
    steps = gnn.explain(gnn.nn.Conv2d(16, 16, 3), signal)
    assert "dense grid: so few sites are present" in str(steps)


def test_batches_share_one_choice_and_one_trace(monkeypatch):
    def run(nodes):
        graph = gnn.Graph(random_edges(nodes, nodes, 600 + nodes), nodes)
        x, vector = torch.randn(nodes, 2, 7), torch.randn(2, 7)
        arguments = graph, messages.GATv2Attention(vector), "softmax"
        return [
            gnn.backend(name)(gnn.propagate)(*arguments, src=x, dst=x)
            for name in ("auto", "reference")
        ]

    run(10)
    misses = table._remembered.cache_info().misses
    monkeypatch.setattr(Trace, "run", None)
    for nodes in (11, 50):
        assert_close(*run(nodes))
    assert table._remembered.cache_info().misses == misses


def test_a_built_in_message_is_read_afresh():
    graph, x = graph_of(300), torch.randn(9, 2, 4)
    message = messages.GATv2Attention(torch.randn(2, 4))

    def run():
        return gnn.propagate(graph, message, "softmax", src=x, dst=x)

    for slope, vector in [(0.2, torch.randn(2, 4)), (0.7, torch.randn(4)), (0.7, torch.ones(2, 1))]:
        message.negative_slope, message.vector = slope, vector
        assert_close(run(), gnn.backend("reference")(run)())
    message.vector = torch.ones(3)
    with pytest.raises(RuntimeError, match="size"):
        run()


def test_a_subclass_of_a_built_in_message_runs_its_own_code():
    class Doubled(messages.DotAttention):
        def __call__(self, src, dst, edge):
            score, value = super().__call__(src, dst, edge)
            return score, 2 * value

    x = torch.randn(9, 2, 4)
    for graph in (graph_of(300), gnn.complete(9)):
        plain, doubled = (
            gnn.propagate(graph, kind(), "softmax", src=(x, x), dst=x)
            for kind in (messages.DotAttention, Doubled)
        )
        assert_close(doubled, 2 * plain)
