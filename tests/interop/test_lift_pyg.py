"""A lifted PyG model gives PyG's answers, even where graphnn's own layers differ."""

import copy
import pickle
from typing import ClassVar

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer

import graphnn as gnn

EDGES = random_edges(6, 6, 20).unique(dim=1)
E = EDGES.shape[1]
LAYERS = {
    "gcn": (lambda: pyg.GCNConv(4, 3, cached=True), ()),
    "gcn weighted": (lambda: pyg.GCNConv(4, 3, improved=True), (torch.rand(E).double(),)),
    "sage": (lambda: pyg.SAGEConv(4, 3, "max", project=True), ()),
    "sage lazy": (lambda: pyg.SAGEConv((-1, -1), 3, root_weight=False), ()),
    "gat": (lambda: pyg.GATConv(4, 3, 2, edge_dim=2, residual=True), (torch.rand(E, 2).double(),)),
    "gat reversed": (lambda: pyg.GATConv((4, 4), 3, 2, False, flow="target_to_source"), ()),
    "gatv2": (lambda: pyg.GATv2Conv(4, 3, 2, share_weights=True), ()),
    "transformer": (lambda: pyg.TransformerConv(4, 3, 2, beta=True), ()),
    "gin": (lambda: pyg.GINConv(nn.Linear(4, 3), train_eps=True), ()),
    "gine": (lambda: pyg.GINEConv(nn.Linear(4, 3), edge_dim=2), (torch.rand(E, 2).double(),)),
    "nn": (
        lambda: pyg.NNConv(4, 3, nn.Linear(2, 12), root_weight=False),
        (torch.rand(E, 2).double(),),
    ),
    "rgcn": (lambda: pyg.RGCNConv(4, 3, 2, num_bases=2), (torch.arange(E) % 2,)),
}


def same_answers(net, model, x, *inputs):
    leaves = [*x] if isinstance(x, tuple) else [x]
    assert_same(
        lambda: net(x, *inputs), lambda: model(x, *inputs),
        [*leaves, *net.parameters()], [*leaves, *model.parameters()],
    )  # fmt: skip


def routes(net, *inputs):
    return {step.route for step in gnn.explain(net, *inputs)} - {"", "dense"}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.usefixtures("kernels")
def test_layers(name):
    build, data = LAYERS[name]
    layer, x = build().double(), leaf(6, 4)
    net = gnn.lift(layer)
    for each in (net, layer):  # lazy weights are drawn now
        torch.manual_seed(4)
        each(x, EDGES, *data)
    assert isinstance(net, type(layer))
    torch.testing.assert_close(net.state_dict(), layer.state_dict())
    same_answers(net, layer, x, EDGES, *data)
    assert routes(net, x, EDGES, *data) == {"sparse"}
    for twin in pickle.loads(pickle.dumps(net)), gnn.lift(net):
        assert torch.equal(twin(x, gnn.Graph(EDGES, 6), *data), net(x, EDGES, *data))
    net.reset_parameters()


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv, pyg.SAGEConv])
@pytest.mark.usefixtures("kernels")
def test_two_node_sets(kind):
    layer, pair = kind((4, 2), 3).double(), (leaf(6, 4), leaf(4, 2))
    same_answers(gnn.lift(layer), layer, pair, random_edges(6, 4, 12))


class Negated(pyg.GCNConv):
    def message(self, x_j, edge_weight):
        return -x_j


def hooked():
    layer = pyg.SAGEConv(4, 3)
    layer.register_message_forward_hook(lambda module, inputs, out: out * 2)
    return layer


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (lambda: pyg.GCNConv(4, 3, improved=True), (EDGES,)),
        (lambda: pyg.GCNConv(4, 3), (torch.ones(6, 6).double().tril().to_sparse_csr(),)),
        (lambda: pyg.GATConv(4, 3), (EDGES, torch.rand(E, 2))),
        (lambda: pyg.SAGEConv(4, 3, ["mean", "max"]), (EDGES,)),
        (lambda: pyg.ChebConv(4, 3, 2), (EDGES,)),
        (lambda: Negated(4, 3), (EDGES,)),
        (hooked, (EDGES,)),
    ],
)
@pytest.mark.usefixtures("kernels")
def test_what_our_layers_would_answer_differently_takes_the_general_way(build, inputs):
    layer, x = build().double(), leaf(6, 4)
    net = gnn.lift(layer)
    same_answers(net, layer, x, *inputs)
    assert routes(net, x, *inputs) == {"sparse"}


def _hook_linear_parts(layer):
    for part in layer.modules():
        if isinstance(part, pyg.Linear):
            part.register_forward_hook(lambda part, inputs, out: out.tanh())


def _wrap_linear_parts(layer):
    for name, part in layer.named_children():
        if isinstance(part, pyg.Linear):
            setattr(layer, name, nn.Sequential(part, nn.Tanh()))


def _flip_flags(layer):
    for flag in ("root_weight", "add_self_loops", "beta"):
        if getattr(layer, flag, False):
            setattr(layer, flag, False)


EDITS = [
    lambda layer: setattr(layer, "aggr_module", pyg.MinAggregation()),
    lambda layer: layer.aggr_module.register_forward_hook(lambda part, inputs, out: out * 2),
    lambda layer: setattr(layer, "update", torch.tanh),
    _hook_linear_parts,
    _wrap_linear_parts,
    _flip_flags,
]


@pytest.mark.parametrize("name", [name for name in LAYERS if "lazy" not in name])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("is_lifted_first", [True, False])
def test_edits_are_followed(name, edit, is_lifted_first):
    build, data = LAYERS[name]
    layer, x = build().double(), leaf(6, 4)
    if name == "gcn":
        layer.cached = False
    net = gnn.lift(layer) if is_lifted_first else None
    for each in (layer, net)[: 1 + is_lifted_first]:
        edit(each)
    same_answers(net or gnn.lift(layer), layer, x, EDGES, *data)


@pytest.mark.parametrize("name", [name for name in LAYERS if "lazy" not in name])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_type_under_autocast_is_pygs(name, dtype):
    build, data = LAYERS[name]
    layer, x = build(), torch.randn(6, 4, dtype=dtype)
    data = [each.float() if each.is_floating_point() else each for each in data]
    with torch.autocast("cpu"):
        ours, theirs = gnn.lift(layer)(x, EDGES, *data), layer(x, EDGES, *data)
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.TransformerConv])
def test_attention_weights_are_pygs(kind, wanted):
    layer, x, found = kind(4, 3, dropout=0.5), torch.randn(6, 4), []
    for each in layer, gnn.lift(layer):
        torch.manual_seed(0)
        found.append(each(x, EDGES, return_attention_weights=wanted))
    torch.testing.assert_close(*found)


def test_whole_numbers_as_features():
    layer, x = pyg.GINConv(nn.Identity()), torch.randint(9, (6, 4))
    torch.testing.assert_close(gnn.lift(layer)(x, EDGES), layer(x, EDGES))


class Registered(nn.Module):
    registry: ClassVar = {}

    def __init_subclass__(cls, name):
        cls.registry[name] = cls


class WithClosures(Registered, name="closures"):
    def __init__(self):
        super().__init__()
        self.conv, self.lin = pyg.APPNP(1, 0.1, cached=True), nn.Linear(4, 2)
        self.weight = nn.Parameter(torch.ones(E))
        self.head = lambda h: self.lin(h)
        self.steps = [lambda h, scale=self.weight: h * scale[0]]

    def forward(self, x):
        return self.steps[0](self.head(self.conv(x, EDGES, self.weight)))


def test_the_copy_has_no_tie_to_the_original():
    model, x = WithClosures(), torch.randn(6, 4)
    model(x)  # which leaves a computed tensor in the layer's cache
    net = gnn.lift(model)
    net(x).sum().backward()
    assert all(p.grad is None for p in model.parameters())
    assert all(p.grad is not None for p in net.parameters())
    assert Registered.registry == {"closures": WithClosures}


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE, pyg.GAT, pyg.GIN])
@pytest.mark.usefixtures("kernels")
def test_models(kind):
    model, x = kind(4, 8, 2, 3, norm="batch_norm", jk="cat").double(), leaf(6, 4)
    net = gnn.lift(model)
    same_answers(net, model, x, EDGES)
    assert routes(net, x, EDGES) == {"sparse"}
    twin = copy.deepcopy(net)
    twin.lin.weight.data.zero_()
    assert not torch.equal(twin(x, EDGES), net(x, EDGES))
    assert torch.equal(pickle.loads(pickle.dumps(net))(x, EDGES), net(x, EDGES))


class Usual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.GCNConv(200, 8), pyg.GATConv(8, 3)

    def forward(self, data):
        h = self.first(data.x, data.edge_index).relu()
        self.dropped = nn.functional.dropout(torch.ones(4000), 0.25, self.training)
        return self.second(h, data.edge_index)


def test_constant_features_and_dropout_inside_a_model():
    model, data = Usual(), Data((torch.rand(6, 200) < 0.05).float(), EDGES)
    net = gnn.lift(model)
    for step in range(4):
        data.x[0, step] += 1
        torch.testing.assert_close(net(data), model(data))
    assert net.dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert net.dropped.mean().item() == pytest.approx(1, abs=0.05)
    net.eval()(data)
    assert net.dropped.all()


def test_containers_and_explainers():
    x = leaf(6, 4)
    model = pyg.Sequential(
        "x, e", [(pyg.GCNConv(4, 5), "x, e -> x"), nn.ReLU(), nn.Linear(5, 2)]
    ).double()
    same_answers(gnn.lift(model), model, x, EDGES)
    mixed = pyg.to_hetero(pyg.GraphSAGE(4, 5, 1), (["a"], [("a", "to", "a")])).double()
    inputs = {"a": x}, {("a", "to", "a"): EDGES}
    torch.testing.assert_close(gnn.lift(mixed)(*inputs), mixed(*inputs))
    model, masks = pyg.GCN(4, 5, 2), []
    for each in model, copy.deepcopy(gnn.lift(model)):
        torch.manual_seed(1)
        task = {"mode": "regression", "task_level": "node"}
        explainer = Explainer(each, GNNExplainer(3), "model", task, edge_mask_type="object")
        masks.append(explainer(x.detach().float(), EDGES, index=0).edge_mask)
    torch.testing.assert_close(*masks)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "transformer", "gin", "gine"])
def test_a_lifted_layer_compiles_whole(name):
    torch.compiler.reset()
    build, data = LAYERS[name]
    layer, x = build().double(), leaf(6, 4)
    net = torch.compile(gnn.lift(layer), backend="aot_eager", fullgraph=True)
    same_answers(net, layer, x, EDGES, *data)


def test_a_lifted_model_exports():
    model, x = pyg.GCN(4, 5, 2, dropout=0.5).eval(), torch.randn(6, 4)
    program = torch.export.export(gnn.lift(model), (x, EDGES))
    torch.testing.assert_close(program.module()(x, EDGES), model(x, EDGES))
