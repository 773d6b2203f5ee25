"""Every layer and model of PyG gives the same results and gradients once it is lifted."""

import copy
import inspect

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch.utils._pytree import tree_leaves
from torch_geometric import nn as pyg

import graphnn as gnn
from benchmarks.pyg_layers import CASES, EDGE_WIDTH, NEED_EXTENSIONS, RELATIONS, Inputs, prepared
from graphnn.ops.routes import limits
from graphnn.ops.routes.backend import observing

NODES, EDGES, WIDTH = 50, 1100, 8
MANY_EDGES = limits.LIFTED_NUMBERS["cpu"] // WIDTH
WITH_ATTR = {"edge_dim": EDGE_WIDTH}

# Each is a layer, its options, and the names of any further inputs.
VARIANTS = [
    ("AGNNConv", {"add_self_loops": False, "flow": "target_to_source"}),
    ("APPNP", {"cached": True}, "weight"),
    ("ARMAConv", {"num_stacks": 2, "num_layers": 2, "shared_weights": True}, "weight"),
    ("CGConv", {"batch_norm": True, "aggr": "max"}),
    ("ChebConv", {"normalization": "rw"}, "weight"),
    ("ClusterGCNConv", {"diag_lambda": 0.5}),
    ("DNAConv", {"heads": 2, "groups": 2}),
    ("EGConv", {"aggregators": ["symnorm", "mean", "max", "std"]}),
    ("EdgeConv", {"aggr": "mean"}),
    ("FastRGCNConv", {"num_bases": 2, "aggr": "add"}),
    ("FastRGCNConv", {"num_blocks": 2}),
    ("FiLMConv", {"num_relations": 2}),
    ("GATConv", WITH_ATTR | {"concat": False, "residual": True}, "attr"),
    ("GATConv", {"aggr": "max"}),
    ("GATv2Conv", WITH_ATTR | {"aggr": "mean", "share_weights": True}, "attr"),
    ("GCN2Conv", {"theta": 0.5, "layer": 2, "shared_weights": False}, "weight"),
    ("GCNConv", {"improved": True}),
    ("GCNConv", {"normalize": False, "aggr": "min"}, "weight"),
    ("GENConv", WITH_ATTR | {"learn_t": True, "msg_norm": True}, "attr"),
    ("GENConv", {"aggr": "powermean", "p": 2.0, "learn_p": True}),
    ("GINConv", {"aggr": "max", "train_eps": True}),
    ("GMMConv", {"separate_gaussians": True}),
    ("GeneralConv", {"attention": True, "heads": 2, "in_edge_channels": EDGE_WIDTH}, "attr"),
    ("GeneralConv", {"attention": True, "attention_type": "dot_product", "directed_msg": False}),
    ("GraphConv", {"aggr": "mean", "decomposed_layers": 1}),
    ("HEATConv", {"concat": False}),
    ("LGConv", {"flow": "target_to_source"}, "weight"),
    ("MFConv", {"max_degree": 40}),
    ("NNConv", {"aggr": "max"}),
    ("NNConv", {"aggr": "mean", "root_weight": False}),
    ("PNAConv", WITH_ATTR | {"towers": 2, "divide_input": True}, "attr"),
    ("PNAConv", {"pre_layers": 2, "aggregators": ["sum", "var"], "scalers": ["linear"]}),
    ("PNAConv", WITH_ATTR | {"towers": 2, "post_layers": 2, "train_norm": True}, "attr"),
    ("PointNetConv", {"aggr": "mean", "add_self_loops": False}),
    ("RGATConv", {"attention_mechanism": "within-relation", "mod": "additive", "num_bases": 2}),
    ("RGATConv", {"attention_mode": "multiplicative-self-attention", "dim": 2, "mod": "f-scaled"}),
    ("RGATConv", WITH_ATTR | {"num_blocks": 2, "mod": "scaled"}, "attr"),
    ("RGCNConv", {"num_blocks": 2, "aggr": "max"}),
    ("ResGatedGraphConv", WITH_ATTR, "attr"),
    ("SAGEConv", {"aggr": ["mean", "max", "std"], "project": True}),
    ("SAGEConv", {"aggr": "max", "normalize": True}),
    ("SimpleConv", {"aggr": "min", "combine_root": "self_loop"}),
    ("SuperGATConv", {"attention_type": "SD", "concat": False}),
    ("TransformerConv", WITH_ATTR | {"aggr": "mean", "beta": True}, "attr"),
]


@pytest.fixture(autouse=True)
def _double():
    """Some layers make tensors of the default type."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def joined(out):
    return torch.cat([x.flatten() for x in tree_leaves(out) if x is not None])


def check(model, arguments, leaves):
    before, kinds = copy.deepcopy(model.state_dict()), [type(part) for part in model.modules()]
    net = gnn.lift(model)
    assert kinds == [type(part) for part in model.modules()]
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert list(net.state_dict()) == list(before)
    assert_same(
        lambda: joined(net(*arguments)),
        lambda: joined(model(*arguments)),
        [*leaves, *(p for p in net.parameters() if p.requires_grad)],
        [*leaves, *(p for p in model.parameters() if p.requires_grad)],
        tolerance=1e-8,
    )
    return net


def check_layer(name, options=None, *extras, edges=EDGES):
    nodes = max(NODES, edges // 20)
    given = Inputs(random_edges(nodes, nodes, edges), nodes, WIDTH)
    layer, arguments = prepared(name, given, **options or {})
    arguments += tuple(getattr(given, extra) for extra in extras)
    return check(layer, arguments, given.leaves.values()), arguments


def test_the_list_is_complete():
    members = inspect.getmembers(pyg.conv, inspect.isclass)
    layers = {kind.__name__ for _, kind in members if issubclass(kind, pyg.MessagePassing)}
    assert layers - {"MessagePassing", *NEED_EXTENSIONS} <= set(CASES)


@pytest.fixture(params=["few edges", "default", "chunks and hubs"])
def size(request, monkeypatch):
    if request.param == "chunks and hubs":
        request.getfixturevalue("short_segments")
        request.getfixturevalue("always_lazy")
        monkeypatch.setattr(limits, "CHUNK_NUMBERS", {"cpu": 4096})
        monkeypatch.setattr(limits, "STORED_CHUNKS", 1)
    return {"few edges": 40, "default": MANY_EDGES, "chunks and hubs": EDGES}[request.param]


@pytest.mark.parametrize("case", [*zip(CASES), *VARIANTS], ids=lambda case: case[0])
def test_layers(case, size):
    reports = []
    with observing(reports.append):
        check_layer(*case, edges=size)
    if size == EDGES:  # or PyG would be compared with itself
        assert "sparse" in {report.route for report in reports}
        keeps_what_it_overwrote = "within-relation" in str(case)
        assert any("PyG's code runs" in report.how for report in reports) == keeps_what_it_overwrote


@pytest.mark.parametrize("name", ["AGNNConv", "ARMAConv", "GMMConv", "PNAConv", "RGATConv"])
@pytest.mark.parametrize("route", ["triton"], indirect=True)
def test_on_triton(name, route):
    net, arguments = check_layer(name, edges=EDGES if torch.cuda.is_available() else 40)
    assert "sparse" in {step.route for step in gnn.explain(net, *arguments)}


@pytest.mark.parametrize("name", ["GraphConv", "AGNNConv", "EdgeConv", "PNAConv"])
@pytest.mark.usefixtures("default_and_kernels")
def test_no_edges(name):
    check_layer(name, edges=0)


def _molecules(atoms=120):
    return torch.randint(1, 9, (atoms,)), leaf(atoms, 3), torch.arange(atoms) // 20


def _edges():
    return random_edges(NODES, NODES, EDGES)


def _with_x(*extras):
    return lambda: (leaf(NODES, WIDTH), _edges(), *(extra() for extra in extras))


class Neighbours(torch.nn.Module):
    """PyG's own search needs a compiled extension."""

    def forward(self, pos, batch):
        edges = gnn.radius_graph(pos.detach(), 3.0, batch).edge_index
        return edges, (pos[edges[0]] - pos[edges[1]]).norm(dim=1)


class WithVectors(Neighbours):
    def forward(self, pos, batch):
        edges, lengths = super().forward(pos, batch)
        return edges, lengths, pos[edges[0]] - pos[edges[1]]


def _visnet():
    model = pyg.models.ViSNet(num_heads=2, num_layers=2, hidden_channels=8, num_rbf=4, vertex=True)
    model.representation_model.distance = WithVectors()
    return model


MODELS = {
    "GCN": (lambda: pyg.GCN(WIDTH, 8, 2, jk="max", norm="layer_norm"), _with_x()),
    "GraphSAGE": (lambda: pyg.GraphSAGE(WIDTH, 8, 2, aggr="max", norm="graph_norm"), _with_x()),
    "GIN": (lambda: pyg.GIN(WIDTH, 8, 2, norm="batch_norm"), _with_x()),
    "GAT": (lambda: pyg.GAT(WIDTH, 8, 2, v2=True, heads=2, jk="lstm"), _with_x()),
    "EdgeCNN": (lambda: pyg.EdgeCNN(WIDTH, 8, 2, norm="batch_norm"), _with_x()),
    "PNA": (
        lambda: pyg.PNA(WIDTH, 8, 2, aggregators=["max"], scalers=["linear"], deg=torch.arange(9)),
        _with_x(),
    ),
    "AttentiveFP": (
        lambda: pyg.AttentiveFP(WIDTH, 8, 2, 3, 2, 2),
        _with_x(lambda: leaf(EDGES, 3), lambda: torch.arange(NODES) // 10),
    ),
    "SchNet": (lambda: pyg.SchNet(8, 8, 2, 4, interaction_graph=Neighbours()), _molecules),
    "ViSNet": (_visnet, _molecules),
    "NeuralFingerprint": (lambda: pyg.NeuralFingerprint(WIDTH, 8, 2, 2), _with_x()),
    "GAE": (lambda: pyg.GAE(pyg.ARMAConv(WIDTH, 4)), _with_x()),
    "LINKX": (lambda: pyg.LINKX(NODES, WIDTH, 8, 2, 2), _with_x()),
    "LightGCN": (lambda: pyg.LightGCN(NODES, 8, 2), lambda: (_edges(),)),
    "PMLP": (lambda: pyg.PMLP(WIDTH, 8, 2, 2).eval(), _with_x()),
    "RECT_L": (lambda: pyg.RECT_L(WIDTH, 8), _with_x()),
    "SignedGCN": (lambda: pyg.SignedGCN(WIDTH, 8, 2), _with_x(_edges)),
    "SGFormer": (
        lambda: pyg.SGFormer(WIDTH, 8, 2, trans_dropout=0.0, gnn_dropout=0.0),
        _with_x(lambda: torch.arange(NODES) // 10),
    ),
    "Polynormer": (
        lambda: pyg.Polynormer(WIDTH, 8, 2, local_layers=2, local_attn=True).eval(),
        _with_x(lambda: torch.arange(NODES) // 10),
    ),
    "GraphUNet": (lambda: pyg.GraphUNet(WIDTH, 8, 2, 1), _with_x()),
    "DeepGCNLayer": (
        lambda: pyg.DeepGCNLayer(pyg.GENConv(8, 8), torch.nn.LayerNorm(8), torch.nn.ReLU()),
        _with_x(),
    ),
    "AntiSymmetricConv": (lambda: pyg.AntiSymmetricConv(WIDTH, num_iters=2), _with_x()),
    "DirGNNConv": (lambda: pyg.DirGNNConv(pyg.GraphConv(WIDTH, 4)), _with_x()),
    "GPSConv": (lambda: pyg.GPSConv(WIDTH, pyg.ResGatedGraphConv(8, 8), 2), _with_x()),
    "SAGPooling": (lambda: pyg.SAGPooling(WIDTH), _with_x()),
    "ASAPooling": (lambda: pyg.ASAPooling(WIDTH), _with_x()),
    "RGCN": (
        lambda: pyg.Sequential("x, e, t", [(pyg.FastRGCNConv(8, 8, RELATIONS), "x, e, t -> x")]),
        _with_x(lambda: torch.randint(RELATIONS, (EDGES,))),
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_models(name, always_lazy):
    build, make_arguments = MODELS[name]
    arguments = make_arguments()
    check(build(), arguments, [x for x in arguments if x.requires_grad])


class Pooled(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.conv, self.norm = pyg.GraphConv(WIDTH, 32), norm

    def forward(self, x, edge_index, batch):
        h = self.norm(self.conv(x, edge_index), batch).relu()
        return pyg.global_max_pool(h, batch), pyg.global_mean_pool(h, batch)


@pytest.mark.parametrize("norm", [pyg.GraphNorm, pyg.LayerNorm, pyg.InstanceNorm])
def test_norms_and_pooling_of_large_batches(norm):
    nodes = limits.NORMALISED_NUMBERS // 32
    x, batch = leaf(nodes, WIDTH), torch.randint(40, (nodes,)) * 2  # unsorted, with empty graphs
    arguments = x, torch.randint(nodes, (2, nodes)), batch
    net = check(Pooled(norm(32)), arguments, [x])
    steps = [step for step in gnn.explain(net, *arguments) if step.layer.startswith("norm")]
    assert {step.route for step in steps} == {"sparse"}
    with pytest.raises(RuntimeError, match="out of bounds"):
        net(x, arguments[1], batch - 1)
