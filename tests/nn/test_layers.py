"""The layers against PyG with the same weights, and against dense formulas."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf, random_edges
from torch.nn import BatchNorm1d, Linear, ReLU, Sequential
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

import graphnn as gnn

NODES, EDGES = 9, 50
ATTENTION = [
    {},
    {"heads": 3, "edge_dim": 2},
    {"heads": 3, "concat": False, "bias": False},
]
GAT = [
    *ATTENTION,
    {"heads": 3, "add_self_loops": False, "negative_slope": 0.1, "residual": True},
    {"heads": 3, "edge_dim": 2, "fill_value": 0.5},
    {"heads": 3, "edge_dim": 2, "fill_value": "max", "flow": "source_to_target"},
]
OPTIONS = {
    "GCNConv": [
        {},
        {"add_self_loops": False},
        {"normalize": False, "bias": False},
        {"aggr": "mean"},
        {"flow": "target_to_source"},
    ],
    "SAGEConv": [
        {},
        {"aggr": "max"},
        {"aggr": "sum", "normalize": True, "project": True},
        {"root_weight": False, "bias": False},
    ],
    "GINConv": [{}, {"eps": 0.5}, {"train_eps": True}, {"aggr": "mean"}],
    "GINEConv": [{"edge_dim": 2, "eps": 0.5, "train_eps": True}],
    "NNConv": [{}, {"aggr": "mean", "root_weight": False}, {"aggr": "max", "bias": False}],
    "GATConv": GAT,
    "GATv2Conv": [*GAT, {"heads": 3, "share_weights": True}],
    "TransformerConv": [*ATTENTION, {"heads": 3, "beta": True}, {"heads": 3, "root_weight": False}],
}
CASES = [(name, options) for name, variants in OPTIONS.items() for options in variants]


def twins(name, options, widths=(3, 5)):
    """The same layer from graphnn and PyG, in float64, with the same random weights."""
    in_width = widths[0] if isinstance(widths[0], int) else widths[0][0]
    if name in ("GINConv", "GINEConv"):
        arguments = (Sequential(Linear(in_width, widths[1]), ReLU()),)
    elif name == "NNConv":
        arguments = (*widths, Sequential(Linear(2, 4), ReLU(), Linear(4, in_width * widths[1])))
    else:
        arguments = widths
    ours, theirs = (
        getattr(library, name)(*copy.deepcopy(arguments), **options).double()
        for library in (gnn.nn, pyg)
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_twins_agree(ours, theirs, our_call, their_call, inputs):
    names = [name for name, _ in theirs.named_parameters()]
    leaves = [[*inputs, *map(layer.get_parameter, names)] for layer in (ours, theirs)]
    assert_same(our_call, their_call, *leaves)


def edge_data(name, options):
    return [leaf(EDGES, 2)] if name == "NNConv" or "edge_dim" in options else []


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.usefixtures("route", "short_segments")
def test_equals_pyg(name, options):
    ours, theirs = twins(name, options)
    x, edges, more = leaf(NODES, 3), random_edges(NODES, NODES, EDGES), edge_data(name, options)
    g = gnn.Graph(edges, NODES)
    assert_twins_agree(
        ours, theirs, lambda: ours(x, g, *more), lambda: theirs(x, edges, *more), [x, *more]
    )
    assert torch.equal(ours(x, edges, *more), ours(x, g, *more))


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "GCNConv"])
@pytest.mark.usefixtures("route")
def test_bipartite_equals_pyg(name):
    options = {"GINEConv": {"edge_dim": 2}}.get(
        name, {"add_self_loops": False} if "GAT" in name else {}
    )
    dst_width = 3 if "GIN" in name else 4
    ours, theirs = twins(name, options, ((3, dst_width), 5))
    x, edges, more = (
        (leaf(NODES, 3), leaf(6, dst_width)),
        random_edges(NODES, 6, EDGES),
        edge_data(name, options),
    )
    assert_twins_agree(
        ours, theirs, lambda: ours(x, edges, *more), lambda: theirs(x, edges, *more), [*x, *more]
    )
    if name not in ("GATv2Conv", "TransformerConv"):
        assert_close(
            *(layer((x[0], None), edges, *more, size=(NODES, 6)) for layer in (ours, theirs))
        )


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GINConv"])
@pytest.mark.parametrize("widths", [(3, 5), (5, 3)])
@pytest.mark.usefixtures("default_and_kernels")
def test_several_signals_on_one_graph(name, widths):
    ours, theirs = twins(name, {}, widths)
    x, edges = leaf(2, NODES, widths[0]), random_edges(NODES, NODES, EDGES)
    assert_twins_agree(ours, theirs, lambda: ours(x, edges), lambda: theirs(x, edges), [x])


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
@pytest.mark.usefixtures("route")
def test_attention_weights(name):
    ours, theirs = twins(name, {"heads": 3, "edge_dim": 2, "dropout": 0.5})
    inputs = leaf(NODES, 3), random_edges(NODES, NODES, EDGES), leaf(EDGES, 2)
    assert_same(
        lambda: ours(*inputs, return_attention_weights=True)[0], lambda: ours(*inputs), [inputs[0]]
    )
    assert_close(
        *(layer.eval()(*inputs, return_attention_weights=True) for layer in (ours, theirs))
    )


@pytest.mark.parametrize("improved", [False, True])
@pytest.mark.usefixtures("route", "short_segments")
def test_weighted_gcn_equals_the_matrix_formula(improved):
    layer, x = twins("GCNConv", {"improved": improved})[0], leaf(NODES, 3)
    edges = random_edges(NODES, NODES, EDGES).unique(dim=1)
    weight = torch.rand(edges.shape[1], dtype=torch.float64, requires_grad=True)

    def formula():
        matrix = x.new_zeros(NODES, NODES).index_put((edges[1], edges[0]), weight)
        matrix = matrix + torch.diag((matrix.diagonal() == 0) * (1 + improved))
        scale = matrix.sum(1).rsqrt()
        return scale[:, None] * matrix * scale @ x @ layer.lin.weight.T + layer.bias

    assert_same(lambda: layer(x, edges, weight), formula, [x, weight, *layer.parameters()])


@pytest.mark.usefixtures("route")
def test_gat_equals_masked_dense_attention():
    layer, x = twins("GATConv", {})[0], leaf(NODES, 3)
    edges = random_edges(NODES, NODES, EDGES).unique(dim=1)
    is_edge = torch.eye(NODES, dtype=torch.bool).index_put((edges[1], edges[0]), torch.tensor(True))

    def formula():
        h = x @ layer.lin.weight.T
        scores = leaky_relu(h @ layer.att_dst[0].T + layer.att_src[0] @ h.T, 0.2)
        return scores.masked_fill(~is_edge, -torch.inf).softmax(1) @ h + layer.bias

    assert_same(lambda: layer(x, edges), formula, [x, *layer.parameters()])


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
def test_nnconv_runs_its_network_once_per_distinct_edge(aggr, monkeypatch):
    ours, theirs = twins("NNConv", {"aggr": aggr})
    x, edges = leaf(NODES, 3), random_edges(NODES, NODES, EDGES)
    bonds = torch.randn(3, 2, dtype=torch.float64)[torch.randint(3, (EDGES,))]
    assert_twins_agree(
        ours, theirs, lambda: ours(x, edges, bonds), lambda: theirs(x, edges, bonds), [x]
    )
    rows, forward = [], Sequential.forward
    monkeypatch.setattr(
        Sequential, "forward", lambda self, z: rows.append(len(z)) or forward(self, z)
    )
    ours(x, edges, bonds)
    assert rows == [3]


@pytest.mark.parametrize("trap", ["batch norm", "edge gradient", "nearly equal rows"])
def test_nnconv_does_not_merge_rows_when_it_would_matter(trap):
    network = Sequential(Linear(2, 15), *([BatchNorm1d(15)] if trap == "batch norm" else []))
    ours, theirs = (
        library.NNConv(3, 5, copy.deepcopy(network)).double() for library in (gnn.nn, pyg)
    )
    ours.load_state_dict(theirs.state_dict())
    x, edges = leaf(NODES, 3), random_edges(NODES, NODES, EDGES)
    bonds = torch.randn(3, 2, dtype=torch.float64)[torch.randint(3, (EDGES,))]
    if trap == "nearly equal rows":
        bonds += 1e-9 * torch.randn_like(bonds)
    inputs = [x, bonds.requires_grad_()] if trap == "edge gradient" else [x]
    assert_twins_agree(
        ours, theirs, lambda: ours(x, edges, bonds), lambda: theirs(x, edges, bonds), inputs
    )


@pytest.mark.usefixtures("route")
def test_set2set_equals_pyg():
    ours, theirs = gnn.nn.Set2Set(5, 3).double(), pyg.Set2Set(5, 3).double()
    ours.load_state_dict(theirs.state_dict())
    big = gnn.batch(gnn.Graph(torch.zeros(2, 0, dtype=torch.int64), n) for n in (4, 0, 3))
    x = leaf(7, 5)
    assert_twins_agree(ours, theirs, lambda: ours(x, big), lambda: theirs(x, big.graph_index), [x])


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
def test_lazy_input_width(name):
    lazy, known = getattr(gnn.nn, name)(-1, 5), getattr(gnn.nn, name)(3, 5)
    x, edges = torch.randn(NODES, 3), random_edges(NODES, NODES, EDGES)
    assert copy.deepcopy(lazy)(x, edges).shape == (NODES, 5)
    lazy.load_state_dict(known.state_dict())
    assert torch.equal(lazy(x, edges), known(x, edges))


@pytest.mark.parametrize("name", OPTIONS)
def test_initial_weights_follow_pyg(name):
    ours, theirs = twins(name, {"edge_dim": 2} if name == "GINEConv" else {}, (40, 100))
    for layer in (ours, theirs):
        layer.reset_parameters()
    for key, expected in theirs.named_parameters():
        if expected.numel() >= 100:
            assert_close(
                ours.get_parameter(key).abs().max(), expected.abs().max(), rtol=0.1, atol=0
            )
