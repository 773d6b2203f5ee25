"""PyG's tools give on our layers what they give on its own, with the same weights."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf, random_edges, run_python
from torch.nn import Linear, ReLU, Sequential
from torch.testing import assert_close
from torch_geometric import explain
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import graphnn as gnn

NODES = 9
DEGREES = torch.tensor([1, 3, 2, 4])
PNA = ["mean", "max", "std"], ["identity", "amplification"], DEGREES

# How to build each from a library, and what it takes beside x and the edges.


class MaskedRGCN(pyg.FastRGCNConv):
    """PyG's RGCNConv takes no mask, and its subclass takes none once an RGCNConv has been built:
    it then inherits the `propagate` that PyG generated for that class."""

    propagate = pyg.MessagePassing.propagate


LAYERS = {
    "gcn": (lambda nn: nn.GCNConv(3, 5), None),
    "gcn weighted": (lambda nn: nn.GCNConv(3, 5, flow="target_to_source"), "weight"),
    "gcn plain": (lambda nn: nn.GCNConv(3, 5, normalize=False), None),
    "appnp": (lambda nn: nn.APPNP(2, 0.2), None),
    "light": (lambda nn: nn.LGConv(), "weight"),
    "graph": (lambda nn: nn.GraphConv(3, 2, "mean"), "weight"),
    "cheb": (lambda nn: nn.ChebConv(3, 2, 3, "rw"), "weight"),
    "sage": (lambda nn: nn.SAGEConv(3, 2), None),
    "sage max": (lambda nn: nn.SAGEConv(3, 5, "max"), None),
    "gin": (lambda nn: nn.GINConv(Linear(3, 5)), None),
    "gine": (lambda nn: nn.GINEConv(Linear(3, 5), edge_dim=2), "features"),
    "gat": (lambda nn: nn.GATConv(3, 2, 2, edge_dim=2), "features"),
    "gatv2": (lambda nn: nn.GATv2Conv(3, 2, 2, add_self_loops=False), None),
    "transformer": (lambda nn: nn.TransformerConv(3, 2, 2, edge_dim=2), "features"),
    "nn": (lambda nn: nn.NNConv(3, 2, Linear(2, 6)), "repeated features"),
    "edge": (lambda nn: nn.EdgeConv(Linear(6, 4), "mean"), None),
    "gated": (lambda nn: nn.ResGatedGraphConv(3, 4), None),
    "crystal": (lambda nn: nn.CGConv(3, 2), "features"),
    "pna": (lambda nn: nn.PNAConv(3, 4, *PNA), None),
    "rgcn": (lambda nn: (MaskedRGCN if nn is pyg else nn.RGCNConv)(3, 4, 2), "relations"),
}
EDGE_DATA = {
    None: lambda count: [],
    "weight": lambda count: [torch.rand(count).double()],
    "features": lambda count: [torch.randn(count, 2).double()],
    "repeated features": lambda count: [torch.randint(2, (count, 2)).double()],
    "relations": lambda count: [torch.randint(2, (count,))],
}


def twins(build):
    ours, theirs = build(gnn.nn).double(), build(pyg).double()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_masks_agree(name, count):
    build, kind = LAYERS[name]
    ours, theirs = twins(build)
    x, mask, more = leaf(NODES, 3), leaf(count), EDGE_DATA[kind](count)
    edges = random_edges(NODES, NODES, count)
    edges[1, (edges[0] == edges[1]).nonzero()[3:]] = NODES - 1  # fewer loops than nodes
    plain = ours(x, edges, *more)
    for layer in ours, theirs:
        set_masks(layer, mask, edges)
    assert_same(
        lambda: ours(x, edges, *more), lambda: theirs(x, edges, *more), [x, mask], tolerance=1e-6
    )
    assert not torch.allclose(ours(x, edges, *more), plain)
    clear_masks(ours)
    assert torch.equal(ours(x, edges, *more), plain)


@pytest.mark.parametrize("name", LAYERS)
def test_a_mask_is_pygs(name):
    assert_masks_agree(name, 50)


@pytest.mark.parametrize("name", ["gcn", "sage max", "gat", "rgcn"])
@pytest.mark.usefixtures("route")
def test_a_mask_is_pygs_on_every_route(name):
    assert_masks_agree(name, 300)


def test_a_mask_of_ones_and_zeros_removes_edges():
    edges, x, is_kept = random_edges(NODES, NODES, 50), leaf(NODES, 3), torch.rand(50) < 0.5
    pos = leaf(NODES, 2)
    layers = {
        gnn.nn.GCN2Conv(3, 0.1, normalize=False): lambda layer, e: layer(x, x, e),
        gnn.nn.EGNNConv(3, 4): lambda layer, e: layer(x, e, pos)[0],
    }
    for layer, call in layers.items():
        expected = call(layer.double(), edges[:, is_kept])
        set_masks(layer, is_kept.double(), edges, apply_sigmoid=False)
        assert_close(call(layer, edges), expected)


@pytest.mark.parametrize("name", ["GraphNetwork", "MPNN"])
def test_a_molecule_model_takes_a_mask(name):
    model = getattr(gnn.models, name)(3, 4, edge_dim=2).double().eval()
    edges, x, z = random_edges(NODES, NODES, 50), leaf(NODES, 3), leaf(50, 2)
    is_kept = torch.rand(50) < 0.5
    expected = model(x, edges[:, is_kept], z[is_kept])
    set_masks(model, is_kept.double(), edges, apply_sigmoid=False)
    assert_close(model(x, edges, z), expected)


def test_loops_keep_their_factors_if_every_node_has_one():
    ours, theirs = twins(LAYERS["gcn"][0])
    edges, x, mask = torch.tensor([[0, 1, 0, 1], [1, 0, 0, 1]]), leaf(2, 3), leaf(4)
    order = torch.tensor([3, 0, 2, 1])
    set_masks(theirs, mask, edges)
    set_masks(ours, mask[order], edges[:, order])
    assert_close(ours(x, edges[:, order]), theirs(x, edges))


def two_layers(nn, name, **options):
    first, second = (getattr(nn, name)(width, 4, **options) for width in (3, 4))
    return pyg.Sequential(
        "x, edge_index", [(first, "x, edge_index -> x"), ReLU(), (second, "x, edge_index -> x")]
    )


def explainer(model, algorithm, kind="model"):
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    return explain.Explainer(model, algorithm, kind, config, edge_mask_type="object")


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
@pytest.mark.parametrize("algorithm", ["GNNExplainer", "PGExplainer"])
def test_learned_explanations_are_pygs(name, algorithm):
    x, edges = torch.randn(30, 3).double(), torch.randint(30, (2, 60))
    target, found = torch.randint(4, (30,)), []
    for model in twins(lambda nn: two_layers(nn, name)):
        torch.manual_seed(1)
        method = getattr(explain, algorithm)(epochs=3).double()
        tool = explainer(model, method, "phenomenon")
        for epoch in range(3 if algorithm == "PGExplainer" else 0):
            method.train(epoch, model, x, edges, target=target, index=5)
        found.append(tool(x, edges, target=target, index=5).edge_mask)
    assert found[0].count_nonzero() > 0
    assert_close(*found)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_explanations_are_pygs(name):
    x, edges = torch.randn(NODES, 3).double(), random_edges(NODES, NODES, 50)
    edges = edges[:, edges[0] != edges[1]]
    models = twins(lambda nn: two_layers(nn, name, heads=2, concat=False))
    assert_close(*(explainer(m, explain.AttentionExplainer())(x, edges).edge_mask for m in models))
    assert not models[0][0].has_message_hooks


def test_captum_inputs_reach_the_mask():
    x, edges, mask = leaf(NODES, 3), random_edges(NODES, NODES, 50), leaf(1, 50)
    ours, theirs = (
        pyg.to_captum_model(model, "edge") for model in twins(lambda nn: two_layers(nn, "SAGEConv"))
    )
    assert_same(lambda: ours(mask, x, edges), lambda: theirs(mask, x, edges), [mask])


KINDS = [("a", "to", "b"), ("b", "back", "a"), ("a", "near", "a")]
METADATA = ["a", "b"], KINDS
HETERO = {
    "SAGEConv": {},
    "GraphConv": {"aggr": "max"},
    "GATConv": {"add_self_loops": False},
    "GATv2Conv": {"add_self_loops": False},
    "TransformerConv": {},
}


class TwoLayers(torch.nn.Module):
    def __init__(self, nn, name, width):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            getattr(nn, name)(width, 4, **HETERO[name]) for _ in range(2)
        )

    def forward(self, x, edge_index):
        return self.convs[1](self.convs[0](x, edge_index).tanh(), edge_index)


def hetero_graph(widths=(3, 2)):
    x = {"a": leaf(7, widths[0]), "b": leaf(5, widths[1])}
    return x, {kind: random_edges(len(x[kind[0]]), len(x[kind[2]]), 20) for kind in KINDS}


def hetero_twins(convert, x, edges):
    ours, theirs = convert(gnn.nn).double(), convert(pyg).double()
    theirs(x, edges)
    ours.load_state_dict(theirs.state_dict())
    assert_same(
        *(lambda m=m: torch.cat([m(x, edges)[kind] for kind in x]) for m in (ours, theirs)),
        [*x.values()],
    )
    return ours, theirs


@pytest.mark.parametrize("name", HETERO)
def test_to_hetero(name):
    hetero_twins(lambda nn: pyg.to_hetero(TwoLayers(nn, name, (-1, -1)), METADATA), *hetero_graph())


@pytest.mark.parametrize("name", HETERO)
def test_hetero_conv(name):
    def convert(nn):
        return pyg.HeteroConv({k: getattr(nn, name)((-1, -1), 4, **HETERO[name]) for k in KINDS})

    hetero_twins(convert, *hetero_graph())


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv"])
@pytest.mark.usefixtures("default_and_kernels")
def test_to_hetero_with_bases(name):
    def convert(nn):
        return pyg.to_hetero_with_bases(TwoLayers(nn, name, -1), METADATA, num_bases=2)

    hetero_twins(convert, *hetero_graph((6, 6)))


def test_to_hetero_draws_new_weights_and_can_be_explained():
    x, edges = hetero_graph((4, 4))
    model = pyg.to_hetero(TwoLayers(gnn.nn, "SAGEConv", 4), METADATA)
    assert not torch.equal(*(model.convs[0][k].lin_l.weight for k in ("a__to__b", "a__near__a")))

    class OneKind(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x, edge_index):
            return self.inner(x, edge_index)["a"]

    found = []
    models = hetero_twins(
        lambda nn: pyg.to_hetero(TwoLayers(nn, "SAGEConv", 4), METADATA), x, edges
    )
    for model in models:
        torch.manual_seed(1)
        tool = explainer(OneKind(model), explain.GNNExplainer(epochs=3))
        found.append(tool(x, edges, index=0).collect("edge_mask"))
    assert_close(*found)


def test_what_is_not_supported_raises():
    layer, x, edges = gnn.nn.GCNConv(3, 4), torch.randn(NODES, 3), random_edges(NODES, NODES, 50)
    with pytest.raises(ValueError, match="add_self_loops"):
        pyg.HeteroConv({KINDS[0]: gnn.nn.GATConv(3, 4)})
    with pytest.raises(AttributeError, match="register_propagate_forward_hook"):
        layer.register_propagate_forward_hook(print)
    with pytest.raises(NotImplementedError, match="explain_message"):
        explainer(two_layers(gnn.nn, "GCNConv"), explain.GraphMaskExplainer(2, 1, log=False))(
            x, edges
        )
    with pytest.raises(NotImplementedError, match="DMPNN does not support PyG's edge masks"):
        set_masks(Sequential(gnn.models.DMPNN(3, edge_dim=2)), torch.ones(50), edges)
    set_masks(layer, torch.ones(50), edges)
    with pytest.raises(ValueError, match="was given 49 edges"):
        layer(x, edges[:, 1:])


def test_a_layer_can_opt_out_and_be_copied():
    layer, x, edges = gnn.nn.GCNConv(3, 4), torch.randn(NODES, 3), random_edges(NODES, NODES, 50)
    expected, layer.explain = layer(x, edges), False
    for twin in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        set_masks(twin, torch.zeros(50), edges)
        assert torch.equal(twin(x, edges), expected)


def test_a_lifted_layer_keeps_pygs_own_methods():
    theirs, x, edges = pyg.GCNConv(3, 4, improved=True), torch.randn(3, 3), torch.tensor([[0], [1]])
    lifted = copy.deepcopy(gnn.lift(theirs))
    compiled = torch.compile(lifted, fullgraph=True, backend="eager")
    assert_close(compiled(x, edges), theirs(x, edges))
    for layer in lifted, theirs:
        set_masks(layer, torch.zeros(1), edges)
    assert_close(lifted(x, edges), theirs(x, edges))


def test_pyg_may_be_imported_after_the_layers_are_built():
    script = """
import sys, graphnn
layer = graphnn.nn.GCNConv(3, 4)
assert "torch_geometric" not in sys.modules
from torch_geometric.nn import MessagePassing
assert isinstance(layer, MessagePassing)
"""
    run_python("-c", script)
