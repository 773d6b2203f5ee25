"""Implicit graphs list the edges that their rules give, and only when asked."""

import pickle

import pytest
import torch
from helpers import assert_same, dense_reduce, leaf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphnn as gnn
from graphnn import messages


@settings(max_examples=60)
@given(st.integers(0, 7), st.integers(0, 7), st.integers(1, 9))
def test_edges_follow_the_rule(n, m, window):
    rules = [
        (gnn.complete_bipartite(m, n), lambda j, i: True),
        (gnn.complete(n), lambda j, i: True),
        (gnn.causal(n), lambda j, i: j <= i),
        (gnn.chain(n), lambda j, i: j + 1 == i),
        (gnn.sliding_window(n, window), lambda j, i: abs(i - j) < window),
        (gnn.sliding_window(n, window, causal=True), lambda j, i: 0 <= i - j < window),
    ]
    for graph, rule in rules:
        edges = [[j, i] for i in range(n) for j in range(graph.num_src) if rule(j, i)]
        assert graph.num_edges == len(edges)
        assert graph.edge_index.T.tolist() == edges
        assert pickle.loads(pickle.dumps(graph)).edge_index.T.tolist() == edges
        assert eval(repr(graph), vars(gnn)).edge_index.T.tolist() == edges


@pytest.mark.parametrize(
    ("graph", "count"),
    [
        (gnn.complete(10**6), "1,000,000,000,000"),
        (gnn.complete_bipartite(10**5, 10**5), "10,000,000,000"),
        (gnn.Grid((1000, 1000, 1000)).window(3, padding=1), "27,000,000,000"),
    ],
    ids=["complete", "bipartite", "window"],
)
def test_a_huge_graph_is_free_until_listed(graph, count):
    assert graph.num_edges > 10**9
    with pytest.raises(MemoryError, match=count):
        graph.edge_index  # noqa: B018


def test_huge_complete_graphs_reduce_without_edges():
    out = gnn.propagate(gnn.complete(10**6), messages.copy, "mean", src=torch.ones(10**6, 1))
    assert torch.equal(out, torch.ones(10**6, 1))


@pytest.mark.parametrize("backend", ["auto", "sparse"])
@pytest.mark.parametrize(
    "graph",
    [
        gnn.complete(4),
        gnn.causal(4),
        gnn.sliding_window(4, 1),
        gnn.sliding_window(4, 3),
        gnn.chain(4),
    ],
    ids=repr,
)
def test_propagate_on_structured_graphs(backend, graph):
    (sources, targets), x, w = graph.edge_index, leaf(4, 2, 3), leaf(graph.num_edges)
    run = gnn.backend(backend)(gnn.propagate)
    for reduce in ("sum", "mean", "max", "min"):
        assert_same(
            lambda reduce=reduce: run(graph, messages.copy, reduce, src=x, plus=x[0]),
            lambda reduce=reduce: dense_reduce(reduce, x[sources], targets, 4) + x[0],
            [x],
        )
    assert_same(
        lambda: run(graph, messages.weighted, src=x, edge=w),
        lambda: dense_reduce("sum", x[sources] * w.view(-1, 1, 1), targets, 4),
        [x, w],
    )
    assert_same(
        lambda: run(graph, messages.DotAttention(0.3), "softmax", src=(x, x.cos()), dst=x.sin()),
        lambda: dense_reduce(
            "softmax", (0.3 * (x[sources] * x.sin()[targets]).sum(-1), x.cos()[sources]), targets, 4
        ),
        [x],
    )


def test_relations_follow_their_edges():
    g = gnn.Graph([[0, 1, 1], [1, 1, 0]], 2, relations=[4, 5, 6])
    g.relations.zero_()
    assert g.reversed().relations.tolist() == [4, 5, 6]
    assert g.without_self_loops().relations.tolist() == [4, 6]
    assert g.with_self_loops().relations is None
    both = pickle.loads(pickle.dumps(gnn.batch([g, gnn.Graph([], 1), g])))
    assert both.relations.tolist() == [4, 5, 6] * 2


def test_tree():
    assert gnn.tree([2, 2, -1, 0]).edge_index.tolist() == [[0, 1, 3], [2, 2, 0]]
    assert gnn.tree([]).num_nodes == 0


X = torch.ones(1, 2, 4, 4)
MASK = torch.eye(4, dtype=torch.bool)
NINE = gnn.Graph([[0], [1]], 2, relations=[9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gnn.tree([1, 2, 1]), "cycle"),
        (lambda: gnn.tree([0]), "cycle"),
        (lambda: gnn.tree([-1, 5]), "node 1 has parent 5"),
        (lambda: gnn.tree([-1.0]), "integers"),
        (lambda: gnn.chain(-1), "-1"),
        (lambda: gnn.sliding_window(4, 0), "window"),
        (lambda: gnn.Graph([[0], [1]], relations=[0, 1]), "2 relations for 1 edges"),
        (lambda: gnn.Graph([[0], [1]], relations=[-1]), "relations must be from 0"),
        (lambda: gnn.batch([NINE, gnn.chain(2)]), "every graph"),
        (lambda: gnn.Grid((2, 2, 2, 2)), "1, 2 or 3 axes"),
        (lambda: gnn.Grid((4, 0)), "at least 1"),
        (lambda: gnn.Grid((4, 4), MASK.float()), "bool"),
        (lambda: gnn.Grid((4, 5), MASK), r"\[4, 5\]"),
        (lambda: gnn.Grid((4, 4), wrap=(True,)), "wrap"),
        (lambda: gnn.Grid((4, 4)).window(5), "does not fit"),
        (lambda: gnn.Grid((4, 4)).window(3, 2, "same"), "stride"),
        (lambda: gnn.Grid((4, 5)).signal(X), r"\[B, C, 4, 5\]"),
        (lambda: gnn.Grid((4, 4), MASK.expand(3, 4, 4)).signal(X), r"\[3, C, 4, 4\]"),
        (lambda: gnn.Signal(gnn.Grid((4, 4), MASK), X.repeat(5000, 1, 1, 1)).dense(), "4 sites"),
        (lambda: gnn.nn.Conv2d(3, 1, 3)(gnn.Grid((4, 4), MASK).signal(X)), "3 channels"),
        (lambda: gnn.nn.Conv1d(2, 1, 3)(gnn.Grid((4, 4)).signal(X)), "1 axes"),
        (lambda: gnn.nn.Conv2d(2, 1, 3)(X[0, 0]), r"\[4, 4\]"),
        (lambda: gnn.nn.Conv2d(2, 1, 3)(X.double()), "float64"),
        (lambda: gnn.nn.Conv2d(2, 1, 3)(torch.ones(2, 2), graph=NINE), "from 0 to 8"),
        (lambda: gnn.nn.Conv2d(2, 1, 3)(torch.ones(2, 2), graph=gnn.chain(2)), "no relations"),
        (lambda: gnn.nn.MaxPool2d(2, 1, 2)(X), "half"),
        (lambda: gnn.nn.MaxUnpool2d(2)(X, X.long() * 64), "from 0 to 63"),
        (lambda: gnn.nn.Upsample(scale_factor=1.5, mode="nails")(X), "multiple"),
        (lambda: gnn.nn.Linear(3, 2)(X), "3 source nodes"),
        (lambda: gnn.nn.GRU(4, 2)(X[0, 0], graph=gnn.chain(5)), "5 nodes"),
        (lambda: gnn.nn.GRU(4, 2)(X[0], torch.ones(1, 3, 2)), "initial state"),
        (lambda: gnn.nn.MultiheadAttention(4, 2)(*[X[0]] * 3, graph=gnn.chain(5)), "2 keys"),
        (lambda: gnn.nn.MultiheadAttention(4, 2)(*[X[0]] * 3, attn_mask=MASK), "attn_mask"),
        (lambda: gnn.nn.RGCNConv(2, 2, 3)(torch.ones(2, 2), NINE), "from 0 to 2"),
    ],
)
def test_errors_name_the_cause(call, message):
    with gnn.backend("sparse"), pytest.raises((TypeError, ValueError), match=message):
        call()
