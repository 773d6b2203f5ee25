"""Variances, lists, and what every reduction in the table must do."""

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, dense_reduce, leaf, random_edges
from hypothesis import given
from hypothesis import strategies as st

import graphnn as gnn
from graphnn.ops.reductions.base import NAMED

pytestmark = pytest.mark.usefixtures("short_segments")
PLAIN = sorted(set(NAMED) - {"softmax", "add"})


@pytest.mark.parametrize("reduce", ["var", "std", PLAIN, ["max"]], ids=str)
@given(st.integers(1, 7), st.integers(0, 40), st.sampled_from([(), (3,), (2, 13)]))
def test_equals_the_formula(route, reduce, nodes, count, row):
    edges = random_edges(nodes, nodes, count)
    graph, values, x = gnn.Graph(edges, nodes), leaf(count, *row), leaf(nodes, *row)

    def expected():
        names = [reduce] if isinstance(reduce, str) else reduce
        outs = [dense_reduce(name, values + x[edges[0]], edges[1], nodes) for name in names]
        return outs[0] if isinstance(reduce, str) else torch.stack(outs, -1)

    plus = leaf(*expected().shape[1:])
    assert_same(
        lambda: gnn.propagate(graph, lambda s, d, e: e + s, reduce, src=x, edge=values, plus=plus),
        lambda: expected() + plus,
        [values, x, plus],
        tolerance=1e-9,
    )


@pytest.mark.parametrize("reduce", [*PLAIN, PLAIN], ids=str)
@pytest.mark.usefixtures("kernels")
def test_derivatives_of_every_kind(reduce):
    graph, values = gnn.Graph(random_edges(5, 5, 40), 5), leaf(40, 3)

    def run(values):
        return gnn.propagate(graph, gnn.messages.copy_edge, reduce, edge=values)

    assert gnn.explain(run, values)[0].why == "one fused kernel"
    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(
        run, values, check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert torch.autograd.gradgradcheck(run, values, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize(
    ("offset", "dtype"), [(1e4, torch.float32), (-4e6, torch.float32), (299, torch.float16)]
)
def test_std_is_stable_far_from_zero(route, count, offset, dtype):
    steps = torch.arange(count) % 3
    graph = gnn.Graph([range(count), [0] * count], (count, 2))
    out = gnn.propagate(graph, reduce="std", src=(steps + offset).to(dtype))
    expected = torch.tensor([steps.double().std(correction=0), 0.0], dtype=dtype)
    torch.testing.assert_close(out, expected)


def test_an_outlier_that_comes_first_does_not_spoil_a_hub(route):
    x = torch.cat([torch.tensor([3e3]), torch.randn(400)])
    graph = gnn.Graph([range(401), [0] * 401], (401, 1))
    expected = x.double().var(correction=0).float()
    torch.testing.assert_close(
        gnn.propagate(graph, reduce="var", src=x)[0], expected, rtol=1e-5, atol=0
    )


def test_equal_messages_have_a_std_of_zero_with_no_slope(route):
    graph = gnn.Graph([[0] * 30, [0] * 29 + [1]], 3)
    x, w = torch.full((3, 2), 0.1, requires_grad=True), torch.full((30,), 7.3)
    out = gnn.propagate(graph, gnn.messages.weighted, "std", src=x, edge=w)
    assert not out.any()
    assert not torch.autograd.grad(out.sum(), x)[0].any()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("at", [0, 17])
def test_a_value_that_is_not_finite_spoils_only_its_own_variance(route, bad, at):
    values = torch.arange(32.0).index_fill(0, torch.tensor(at), bad)
    graph = gnn.Graph([range(32), [0] * 30 + [1, 1]], (32, 3))
    out = gnn.propagate(graph, reduce=["var", "std"], src=values)
    expected = torch.tensor([[torch.nan] * 2, [0.25, 0.5], [0, 0]])
    torch.testing.assert_close(out, expected, equal_nan=True)


@pytest.mark.parametrize("node_dim", [1, 2, -1, -2])
def test_a_list_is_stacked_last_on_any_axis_of_nodes(node_dim):
    graph, x = gnn.Graph(random_edges(4, 3, 20), (4, 3)), leaf(2, 4, 4)
    outs = [gnn.propagate(graph, reduce=name, src=x, node_dim=node_dim) for name in PLAIN]
    together = gnn.propagate(graph, reduce=PLAIN, src=x, node_dim=node_dim)
    torch.testing.assert_close(together, torch.stack(outs, -1))


@pytest.mark.parametrize("reduce", [[], ["sum", "softmax"], ["sum", ["max"]], ["median"], None])
def test_bad_reductions_are_named(reduce):
    with pytest.raises(ValueError, match="reduction"):
        gnn.propagate(gnn.Graph([[0], [0]]), reduce=reduce, src=torch.ones(1))


@pytest.mark.parametrize("aggr", ["var", "std", ["mean", "std", "max"]], ids=str)
@pytest.mark.parametrize("name", ["SAGEConv", "EdgeConv"])
@pytest.mark.usefixtures("default_and_kernels")
def test_aggr_is_pygs(name, aggr):
    def build(library):
        sizes = (6, 2) if name == "SAGEConv" else (torch.nn.Linear(12, 2),)
        return getattr(library, name)(*sizes, aggr=aggr).double()

    ours, theirs, edges, x = build(gnn.nn), build(pyg), random_edges(150, 150, 400), leaf(150, 6)
    ours.load_state_dict(theirs.state_dict())
    assert_same(lambda: ours(x, edges), lambda: theirs(x, edges), [x], tolerance=1e-8)


@pytest.mark.parametrize("name", ["GCNConv", "RGCNConv"])
@pytest.mark.parametrize("aggr", ["var", "std"])
def test_shortcuts_for_sums_are_not_taken_for_a_variance(name, aggr):
    def build(library):
        return getattr(library, name)(6, 2, *[2] * (name == "RGCNConv"), aggr=aggr).double()

    ours, theirs, edges, x = build(gnn.nn), build(pyg), random_edges(9, 9, 60), leaf(9, 6)
    ours.load_state_dict(theirs.state_dict())
    more = [torch.arange(60) % 2] * (name == "RGCNConv")
    assert_same(lambda: ours(x, edges, *more), lambda: theirs(x, edges, *more), [x], tolerance=1e-8)


@pytest.mark.parametrize(
    "build",
    [
        lambda: gnn.nn.APPNP(2, 0.1, aggr="var"),
        lambda: gnn.nn.EGNNConv(4, aggr="mean"),
        lambda: gnn.nn.GCNConv(4, 4, aggr=["sum", "max"]),
        lambda: gnn.nn.SAGEConv(4, 4, aggr="softmax"),
    ],
)
def test_an_aggr_that_a_layer_cannot_take_is_refused(build):
    with pytest.raises(ValueError, match="aggr="):
        build()
