"""The shortcuts that layers get on tiny inputs, against the steps for any other."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn
from graphnn import nn

LAYERS = {
    "gcn": lambda: nn.GCNConv(4, 4),
    "gcn without loops": lambda: nn.GCNConv(4, 4, add_self_loops=False, flow="target_to_source"),
    "gcn max": lambda: nn.GCNConv(4, 4, aggr="max"),
    "gcn2": lambda: nn.GCN2Conv(4, 0.1, 0.5, 2),
    "gcn2 apart": lambda: nn.GCN2Conv(4, 0.1, shared_weights=False),
    "appnp": lambda: nn.APPNP(3, 0.1, dropout=0.3),
    "gin": lambda: nn.GINConv(torch.nn.Linear(4, 4)),
    "gat": lambda: nn.GATConv(4, 2, 2),
    "dropout": lambda: gnn.models.GraphSAGE(4, 4, dropout=0.5),
}


@pytest.mark.parametrize("name", LAYERS)
def test_they_change_no_value_gradient_or_mask(name, monkeypatch):
    layer, edges, x, start = LAYERS[name]().double(), random_edges(7, 7, 20), leaf(7, 4), leaf(7, 4)
    features = (x, start) if name.startswith("gcn2") else (x,)

    def run():
        torch.manual_seed(1)
        return layer(*features, gnn.Graph(edges, 7))

    def run_as_if_large():
        with monkeypatch.context() as patch:
            patch.setattr("graphnn.graph.graph.TINY", 0)
            patch.setattr("graphnn.ops.nodes.dropout._FEW_NUMBERS", 0)
            patch.setattr("graphnn.ops.nodes.heads._FEW_NUMBERS", 0)
            patch.setattr("graphnn.ops.nodes.projection.MIN_ROWS", 0)
            return run()

    assert_same(run, run_as_if_large, (*features, *layer.parameters()))


def test_a_graph_serves_each_type_and_setting_after_inference():
    edges, x = random_edges(7, 7, 20), torch.randn(7, 4)
    graph = gnn.Graph(edges, 7)
    with torch.inference_mode():
        nn.APPNP(1, 0.1)(x, graph)
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        for layer in (nn.APPNP(1, 0.1), nn.APPNP(1, 0.5), nn.APPNP(1, 0.1, add_self_loops=False)):
            out = layer(x.to(dtype, copy=True).requires_grad_(), graph)
            assert_close(out, layer(x.to(dtype), gnn.Graph(edges, 7)))
            out.sum().backward()
