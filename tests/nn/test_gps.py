import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn


def graphs(*sizes):
    return gnn.batch(gnn.Graph(random_edges(n, n, 2 * n) if n else [], n) for n in sizes)


def twins(has_conv=True, **options):
    ours, theirs = (
        nn.GPSConv(4, nn.GINEConv(torch.nn.Linear(4, 4)) if has_conv else None, 2, **options)
        for nn in (gnn.nn, pyg)
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    return ours.double(), theirs.double()


def formula(layer, x, sizes):
    attn, heard = layer.attn, []
    for rows in x.split(sizes):
        packed = rows @ attn.in_proj_weight.T + attn.in_proj_bias
        q, k, v = packed.view(len(rows), 3, 2, 2).unbind(1)
        weights = (torch.einsum("ihc,jhc->ijh", q, k) / 2**0.5).softmax(1)
        heard.append(torch.einsum("ijh,jhc->ihc", weights, v).flatten(1))
    h = x + attn.out_proj(torch.cat(heard))
    return h + layer.mlp(h)


@pytest.mark.usefixtures("route")
def test_attention_equals_its_formula(route):
    layer = twins(False, norm=None)[0]
    many = [30, 1, 70, 0, 26, 50] if route == "auto" else [2, 2]
    for sizes in [0, 4, 1, 0, 6, 0], [5], [0], many:
        x, big = leaf(sum(sizes), 4), graphs(*sizes)
        assert_same(
            lambda x=x, big=big: layer(x, big),
            lambda x=x, sizes=sizes: formula(layer, x, sizes),
            [x, *layer.parameters()],
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"norm": "graph_norm", "act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}},
        {"norm": "layer_norm", "attn_kwargs": {"bias": False}},
        {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}},
    ],
    ids=str,
)
def test_equals_pyg(options):
    (ours, theirs), big = twins(**options), graphs(3, 40, 7)
    x, z, edges, index = leaf(50, 4), leaf(100, 4), big.edge_index, big.graph_index
    for given, batch in ([big], index), ([edges, index], index), ([edges], None):
        assert_same(
            lambda given=given: ours(x, *given, edge_attr=z),
            lambda batch=batch: theirs(x, edges, batch, edge_attr=z),
            *([x, z, *layer.parameters()] for layer in (ours, theirs)),
            tolerance=1e-8,
        )


@pytest.mark.usefixtures("default_and_kernels")
def test_graphs_are_apart_in_any_order_and_in_any_view():
    layer, big, x = twins(False, norm=None)[0], graphs(3, 50, 60), torch.randn(113, 4).double()
    order, expected = torch.randperm(113), layer(x, big)
    assert_close(layer(x[order], big.edge_index, big.graph_index[order]), expected[order])
    assert_close(layer(x, big.with_self_loops()), expected)
    x[4] = torch.nan
    is_apart = big.graph_index != 1
    assert_close(layer(x, big)[is_apart], expected[is_apart])


def test_small_graphs_are_not_padded_to_a_large_one():
    layer, big = twins(False, norm=None)[0], gnn.Batch(gnn.Graph([], 21_000), [1000] + [2] * 10_000)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()), print):
        layer(leaf(21_000, 4), big)
    assert 0 < max(saved) <= 21_000 * 3 * 4


def test_dropout_is_for_training():
    big, x = graphs(3, 6), leaf(9, 4)
    for options in {"dropout": 0.5}, {"attn_kwargs": {"dropout": 0.5}}:
        ours, theirs = twins(False, norm=None, **options)
        expected = theirs.eval()(x, big.edge_index, big.graph_index)
        assert not torch.allclose(ours(x, big), expected)
        assert_close(ours.eval()(x, big), expected)


def test_compiles_whole_and_has_second_derivatives():
    layer, big, x = twins(False, norm="graph_norm")[0], graphs(3, 0, 4), leaf(7, 4)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for given in [big.edge_index, big.graph_index], [big.edge_index]:
        assert_same(*(lambda f=f, g=given: f(x, *g) for f in (compiled, layer)), [x])
    assert torch.autograd.gradgradcheck(lambda x: layer(x, big), x, fast_mode=True)


@pytest.mark.parametrize(
    "options", [{"attn_type": "performer"}, {"attn_kwargs": {"add_zero_attn": True}}, {"heads": 3}]
)
def test_refuses(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gnn.nn.GPSConv(4, None, **options)
