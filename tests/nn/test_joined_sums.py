"""Layers whose sum and product are one kernel, against PyG in float64."""

import copy

import pytest
import torch
from helpers import random_edges, with_gradients
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import graphnn as gnn
from graphnn.graph import csr
from graphnn.kernels.cpu_only.joined import op
from graphnn.kernels.cpu_only.linear import choice
from graphnn.ops.routes.limits import JOINED_NUMBERS

pytestmark = pytest.mark.skipif(not choice.suits_joining(600, 16), reason="for another processor")

LAYERS = {  # each one, and whether its edges have weights
    "GCN": (lambda of, w: of.GCNConv(w, w), False),
    "weighted GCN": (lambda of, w: of.GCNConv(w, w, bias=False, aggr="mean"), True),
    "SAGE": (lambda of, w: of.SAGEConv(w, w), False),
    "SAGE without roots": (lambda of, w: of.SAGEConv(w, w, "sum", root_weight=False), False),
    "GraphConv": (lambda of, w: of.GraphConv(w, w, "mean"), True),
    "GIN": (lambda of, w: of.GINConv(nn.Sequential(nn.Linear(w, w), nn.Tanh())), False),
}


@pytest.fixture
def runs(monkeypatch):
    found, run = [], op._run
    monkeypatch.setattr(op, "_run", lambda *given: found.append(given) or run(*given))
    return found


def problem(name, width=64, extra_rows=0):
    """Our layer, PyG's in float64, x, and the other arguments."""
    make, is_weighted = LAYERS[name]
    ours, theirs = make(gnn.nn, width), make(pyg, width).double()
    for parameter in ours.parameters():
        nn.init.normal_(parameter, std=0.1)
    theirs.load_state_dict(ours.state_dict())
    rows = -(-JOINED_NUMBERS // width) + extra_rows
    edges = random_edges(rows, rows, 3 * rows).unique(dim=1)
    weights = [torch.rand(edges.shape[1]) + 0.1] if is_weighted else []
    return ours, theirs, torch.randn(rows, width, requires_grad=True), [edges, *weights]


def results(call, layer, x, rest):
    x = x.to(next(layer.parameters()).dtype)
    rest = [each.to(x.dtype) if each.is_floating_point() else each for each in rest]
    leaves = [x, *(each for _, each in sorted(layer.named_parameters()))]
    return with_gradients(lambda: call(layer, x, *rest), [v for v in leaves if v.requires_grad])


def assert_agree(ours, theirs, x, rest, call=lambda layer, *given: layer(*given)):
    found, expected = (results(call, layer, x, rest) for layer in (ours, theirs))
    for value, exact in zip(found, expected, strict=True):
        assert (value - exact).norm() <= 1e-5 * exact.norm()


@pytest.mark.parametrize("name", LAYERS)
@given(width=st.integers(16, 96), extra_rows=st.integers(0, 24))
def test_values_and_gradients(name, runs, width, extra_rows):
    runs.clear()
    assert_agree(*problem(name, width, extra_rows))
    assert len(runs) == 2


@pytest.mark.parametrize("frozen", ["x", "lin_l.weight", "lin_l.bias", "lin_r.weight"])
def test_parts_without_gradients(frozen, runs):
    ours, theirs, x, rest = problem("SAGE", 256)
    for each in [x] if frozen == "x" else [m.get_parameter(frozen) for m in (ours, theirs)]:
        each.requires_grad_(False)
    assert_agree(ours, theirs, x, rest)
    assert runs


@pytest.mark.parametrize("name", ["weighted GCN", "SAGE"])
def test_second_derivatives(name, runs):
    def slopes(layer, x, *rest):
        found = torch.autograd.grad(layer(x, *rest).sin().sum(), x, create_graph=True)
        return found[0]

    assert_agree(*problem(name), slopes)
    assert runs


def test_a_huge_hub_is_summed_in_pieces(monkeypatch, runs):
    monkeypatch.setattr(csr, "BAND_EDGES", 20)
    assert_agree(*problem("SAGE"))
    assert runs and all(sparse.graph.bands() is None for sparse, *_ in runs)


def test_strided_features_and_gradients(runs):
    ours, theirs, x, rest = problem("SAGE")
    by_columns = x.detach().T.contiguous().T.requires_grad_()
    assert_agree(ours, theirs, by_columns, rest, lambda layer, *given: layer(*given).sum(0))
    assert runs


def test_learned_edge_weights_get_their_gradient():
    ours, theirs, x, (edges, weight) = problem("GraphConv")
    weight.requires_grad_()
    found = torch.autograd.grad(ours(x, edges, weight).sum(), weight)[0]
    expected = torch.autograd.grad(theirs(x.double(), edges, weight.double()).sum(), weight)[0]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "edit",
    [
        lambda lin: lin.register_forward_hook(lambda _, given, out: 2 * out),
        lambda lin: prune.l1_unstructured(lin, "weight", 0.5),
        parametrizations.weight_norm,
    ],
)
def test_an_edited_map_is_called(edit, runs):
    ours, theirs, x, rest = problem("GIN")
    edit(ours.nn[0]), edit(theirs.nn[0])
    assert_agree(ours, theirs, x, rest)
    assert not runs


def test_the_bits_depend_on_neither_threads_nor_recomputing():
    layer, _, x, rest = problem("SAGE")
    first = results(lambda *given: checkpoint(*given, use_reentrant=False), layer, x, rest)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with torch.no_grad():
            assert torch.equal(copy.deepcopy(layer)(x, *rest), first[0])
    finally:
        torch.set_num_threads(threads)
    again = results(lambda layer, *given: layer(*given), layer, x, rest)
    torch.testing.assert_close(first, again, rtol=0, atol=0)


@pytest.mark.parametrize("outputs", [63, 64])
def test_the_nan_of_a_node_that_sends_nothing_reaches_no_gradient(outputs):
    _, _, x, (edges,) = problem("SAGE")
    layer = gnn.nn.SAGEConv(64, outputs, root_weight=False)
    x.detach()[5] = torch.nan
    layer(x, edges[:, edges[0] != 5]).sum().backward()
    assert layer.lin_l.weight.grad.isfinite().all() and not x.grad[5].any()


@pytest.mark.parametrize("outputs", [63, 64])
def test_a_hook_sees_only_its_own_map(outputs):
    _, _, x, rest = problem("SAGE")
    ours, theirs = gnn.nn.SAGEConv(64, outputs), pyg.SAGEConv(64, outputs).double()
    theirs.load_state_dict(ours.state_dict())
    for layer in (ours, theirs):
        layer.lin_l.register_forward_hook(lambda _, given, out: out.tanh())
    assert_agree(ours, theirs, x, rest)
