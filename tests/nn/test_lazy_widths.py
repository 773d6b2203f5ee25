"""A width of -1 is taken from the first call."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import labelled_graph, random_edges
from torch.nn import Linear
from torch.testing import assert_close

import graphnn as gnn

PNA = ["mean"], ["identity"], torch.tensor([1, 2])
# Each takes a library and the widths of the nodes and of the edges.
ONE_SET = {
    "GCNConv": lambda nn, n, e: nn.GCNConv(n, 5),
    "ChebConv": lambda nn, n, e: nn.ChebConv(n, 2, 3),
    "GINEConv": lambda nn, n, e: nn.GINEConv(Linear(3, 5), edge_dim=e),
    "PNAConv": lambda nn, n, e: nn.PNAConv(3, 5, *PNA, edge_dim=e),
    "shared GATv2Conv": lambda nn, n, e: nn.GATv2Conv(n, 5, share_weights=True, edge_dim=e),
    "gated with edges": lambda nn, n, e: nn.ResGatedGraphConv(n, 5, edge_dim=e),
}
TWO_SETS = {
    "SAGEConv": lambda nn, n, e: nn.SAGEConv(n, 2, ["mean", "max"]),
    "GraphConv": lambda nn, n, e: nn.GraphConv(n, 2),
    "GATConv": lambda nn, n, e: nn.GATConv(n, 5, add_self_loops=False, edge_dim=e, residual=True),
    "GATv2Conv": lambda nn, n, e: nn.GATv2Conv(n, 5, add_self_loops=False, edge_dim=e),
    "TransformerConv": lambda nn, n, e: nn.TransformerConv(n, 5, edge_dim=e, beta=True),
    "NNConv": lambda nn, n, e: nn.NNConv(n, 5, Linear(2, 15)),
    "ResGatedGraphConv": lambda nn, n, e: nn.ResGatedGraphConv(n, 5),
}
BUILDS = ONE_SET | TWO_SETS
WITHOUT_EDGES = ("GCNConv", "ChebConv", "SAGEConv", "GraphConv", "ResGatedGraphConv")


def inputs(name, is_pair=False, count=300):
    x, edges = torch.randn(9, 3), random_edges(9, 6, count)
    more = [] if name in WITHOUT_EDGES else [torch.randn(count, 2)]
    return [(x, torch.randn(6, 4)) if is_pair else x, edges, *more]


@pytest.mark.parametrize(
    ("name", "widths"),
    [*[(name, -1) for name in BUILDS], *[(n, w) for n in TWO_SETS for w in [(-1, -1), (-1, 4)]]],
    ids=str,
)
def test_is_sized_by_a_call_or_by_loading(name, widths):
    given, theirs = inputs(name, widths != -1), BUILDS[name](pyg, 3 if widths == -1 else (3, 4), 2)
    lazy = BUILDS[name](gnn.nn, widths, -1)
    lazy.reset_parameters()
    called, loaded = copy.deepcopy(lazy), pickle.loads(pickle.dumps(lazy))
    optimizer = torch.optim.SGD(called.parameters(), lr=0.1)
    with torch.inference_mode():
        before = called(*given)
    called(*given).square().mean().backward()
    optimizer.step()
    assert not torch.equal(called(*given), before)

    for layer in called, loaded:
        layer.load_state_dict(theirs.state_dict())
        assert_close(copy.deepcopy(layer)(*given), theirs(*given), atol=1e-3, rtol=1e-4)
    loaded.reset_parameters()
    for key, weight in theirs.named_parameters():
        assert weight.dim() < 2 or not torch.equal(loaded.get_parameter(key), weight)


@pytest.mark.parametrize("name", ["ChebConv", "SAGEConv", "GATConv", "ResGatedGraphConv"])
def test_compiles_before_its_first_call(name):
    layer, given = BUILDS[name](gnn.nn, -1, -1), inputs(name, count=30)
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(*given), layer(*given))


@pytest.mark.parametrize(
    "build",
    [
        lambda: gnn.models.GCN(-1, 8, 2, 2),
        lambda: gnn.models.GAT((-1, -1), 8, 2, 2, jk="cat"),
        lambda: gnn.models.GIN(-1, 8, 2, 2),
        lambda: gnn.models.MLP([-1, 8, 2]),
    ],
)
def test_a_model_is_fitted_saved_and_loaded(tmp_path, build):
    model, data = build(), labelled_graph("alike", 100)
    with pytest.raises(ValueError, match="no size yet"):
        gnn.save(model, tmp_path / "model")
    gnn.fit(model, data, epochs=2, progress=False)
    gnn.save(model, tmp_path / "model")
    assert_close(gnn.predict(gnn.load(tmp_path / "model"), data), gnn.predict(model, data))


def test_a_weight_that_no_call_uses_does_not_stop_fitting(tmp_path):
    layer, data = gnn.nn.TransformerConv(-1, 2, root_weight=False), labelled_graph("alike", 100)
    gnn.fit(layer, data, epochs=2, progress=False)
    gnn.save(layer, tmp_path / "model")
    again = gnn.load(tmp_path / "model", into=gnn.nn.TransformerConv(-1, 2, root_weight=False))
    assert_close(gnn.predict(again, data), gnn.predict(layer, data))
