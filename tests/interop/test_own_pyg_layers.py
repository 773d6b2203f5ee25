"""`lift` on layers that users write for PyG."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from helpers import ROOT, assert_same, leaf, random_edges, run_python, torchrun
from own_pyg_layers import (
    FUSED,
    LAYERS,
    STATELESS,
    Attention,
    CustomGradient,
    Equivariant,
    KeepsItsWeights,
    MixesEdges,
    Mpnn,
    Simple,
    Stateful,
    Tutorial,
)
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import softmax

import graphnn as gnn
from graphnn.graph import graph as graphs
from graphnn.ops.routes import limits

NODES, EDGES = 60, 1100
DEFAULT_NUMBERS = limits.LIFTED_NUMBERS
pytestmark = pytest.mark.usefixtures("always_lazy")


def inputs(edges=EDGES):
    return leaf(NODES, 8), random_edges(NODES, NODES, edges), leaf(edges, 3)


def agree(net, layer, *arguments, run=None, tolerance=1e-9):
    leaves = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    assert_same(
        lambda: (net if run is None else run)(*arguments),
        lambda: layer(*arguments),
        [*leaves, *net.parameters()],
        [*leaves, *layer.parameters()],
        tolerance,
    )


def reasons(net, *arguments):
    return [step.why for step in gnn.explain(net, *arguments) if step.route not in ("", "dense")]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("size", ["few", "default", "chunks"])
def test_results_gradients_and_state(kind, size, monkeypatch):
    count = {"few": 30, "default": DEFAULT_NUMBERS["cpu"] // 8, "chunks": EDGES}[size]
    if size != "chunks":
        monkeypatch.setattr(limits, "LIFTED_NUMBERS", DEFAULT_NUMBERS)
    else:
        monkeypatch.setattr(limits, "CHUNK_NUMBERS", {"cpu": 2048})
        monkeypatch.setattr(limits, "STORED_CHUNKS", 1)
    layer = kind().double()
    net = gnn.lift(layer)
    for is_training in (True, True, False):
        agree(
            net.train(is_training),
            layer.train(is_training),
            *inputs(count),
        )
        torch.testing.assert_close(net.state_dict(), layer.state_dict())
        assert getattr(net, "calls", 0) == getattr(layer, "calls", 0)
        assert getattr(net, "log", []) == pytest.approx(getattr(layer, "log", []))
    assert type(layer) is kind and isinstance(net, kind)


@pytest.mark.parametrize("kind", FUSED)
def test_usual_styles_are_fused(kind):
    found = reasons(gnn.lift(kind().double()), *inputs())
    assert found and all("fused kernel" in why for why in found), found


def test_a_softmax_is_known_without_the_number_of_nodes():
    layer = Behind(lambda self, i, j, w, index, n: j * softmax(i * j, index)).double()
    net, arguments = gnn.lift(layer), inputs()
    agree(net, layer, *arguments)
    assert [step.reduction for step in gnn.explain(net, *arguments) if step.graph] == ["softmax"]


def test_explain_says_why_not(monkeypatch):
    found = reasons(gnn.lift(MixesEdges().double()), *inputs())
    assert "a row for each edge is stored, because mean mixes the edges" in found
    monkeypatch.setattr(limits, "LIFTED_NUMBERS", DEFAULT_NUMBERS)
    assert "PyG's code runs, because it reads" in reasons(gnn.lift(Mpnn().double()), *inputs(30))[0]


@pytest.mark.parametrize("kind", [Mpnn, Attention, Tutorial, Equivariant])
def test_against_the_flow(kind):
    layer = kind(flow="target_to_source").double()
    agree(gnn.lift(layer), layer, *inputs())


AGGREGATIONS = [
    *"mean max min var std mul median softmax powermean".split(),
    ["mean", "max", "std"],
    ["sum", "median"],
    lambda: pyg.aggr.MultiAggregation(["min", "var"], mode="logsumexp"),
    lambda: pyg.aggr.SoftmaxAggregation(learn=True),
    lambda: pyg.aggr.SoftmaxAggregation(semi_grad=True),
    lambda: pyg.aggr.StdAggregation(semi_grad=True),
    lambda: pyg.aggr.PowerMeanAggregation(2.0, learn=True),
    lambda: pyg.aggr.AttentionalAggregation(nn.Linear(8, 1), nn.Linear(8, 8)),
    lambda: pyg.aggr.DegreeScalerAggregation(["mean", "min"], ["linear"], torch.arange(5)),
    lambda: pyg.aggr.DeepSetsAggregation(nn.Linear(8, 8), nn.Linear(8, 8)),
    lambda: pyg.aggr.Set2Set(8, 2),
]


class Product(Simple):
    def message(self, x_i, x_j):
        return (x_i * x_j).tanh()


@pytest.mark.parametrize("aggr", AGGREGATIONS)
def test_aggregations(aggr):
    layer = Product(aggr=aggr() if callable(aggr) else aggr).double()
    agree(gnn.lift(layer), layer, *inputs(), tolerance=1e-8)


@pytest.mark.parametrize("aggr", ["max", "min", ["max", "min"]])
def test_ties_share_the_gradient_as_in_pyg(aggr, route, short_segments):
    count = EDGES if route == "auto" else 60
    x, edges = torch.randint(-1, 2, (9, 2)).double().requires_grad_(), random_edges(9, 9, count)
    layer = pyg.SimpleConv(aggr)
    agree(gnn.lift(layer), layer, x, edges)


class Behind(pyg.MessagePassing):
    def __init__(self, message, **options):
        super().__init__(**options)
        self.send, self.lin = message, nn.Linear(8, 8)

    def forward(self, x, edge_index, weight):
        return self.propagate(edge_index, x=x, weight=weight)

    def message(self, x_i, x_j, weight, index, size_i):
        return self.send(self, x_i, x_j, weight, index, size_i)


BEHIND = {
    "weighted": lambda self, i, j, w, *_: w[:, :1] * j,
    "network": lambda self, i, j, w, *_: self.lin(torch.cat([i[..., :4], j[..., 4:]], -1)).relu(),
    "gate": lambda self, i, j, w, *_: j * (self.lin(i) * j).sum(-1, keepdim=True).sigmoid(),
    "over the batch": lambda self, i, j, w, *_: j * i.mean(0),
    "per sample": lambda self, i, j, w, *_: j * torch.arange(2.0).view(2, 1, 1),
    "softmax": lambda self, i, j, w, index, n: j * softmax(i * j, index, None, n, dim=-2),
    "through a view": lambda self, i, j, w, *_: j.unsqueeze(-1).mul_(2).sum(-1) + j,
    "in place": lambda self, i, j, w, *_: j.mul_(2).view(2, -1).view(j.shape) + i,
}


@pytest.mark.parametrize("name", BEHIND)
@pytest.mark.parametrize("shape", [(2, NODES, 8), (3, 2, NODES, 8)])
@pytest.mark.parametrize("aggr", ["sum", ["max", "mean"]])
def test_leading_axes(name, shape, aggr):
    layer, (_, edges, weight) = Behind(BEHIND[name], aggr=aggr).double(), inputs()
    agree(gnn.lift(layer), layer, leaf(*shape), edges, weight)


def test_leading_axes_are_fused():
    net, (_, edges, weight) = gnn.lift(Behind(BEHIND["gate"]).double()), inputs()
    assert reasons(net, leaf(2, NODES, 8), edges, weight) == ["one fused kernel, generated from it"]


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_pairs_and_size(flow):
    x, y, edges = leaf(NODES, 8), leaf(40, 8), random_edges(NODES, 40, EDGES)
    layer = pyg.EdgeConv(nn.Linear(16, 3), "mean", flow=flow).double()
    net = gnn.lift(layer)
    pair = x, (y if flow == "source_to_target" else x.flip(0))
    assert_same(lambda: net(pair, edges), lambda: layer(pair, edges), [x])
    layer, size = pyg.SimpleConv("mean"), (NODES, 45)
    net = gnn.lift(layer)
    assert_same(
        lambda: net((x, None), edges, size=size), lambda: layer((x, None), edges, size=size), [x]
    )


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, torch.sparse_csc])
@pytest.mark.parametrize(
    "build",
    [
        lambda: pyg.SAGEConv(8, 3),
        lambda: pyg.SAGEConv(8, 3, "max"),
        lambda: pyg.GraphConv(8, 3),
        lambda: pyg.GCNConv(8, 3),
        lambda: pyg.GATConv(8, 3),
        lambda: pyg.LEConv(8, 3),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sparse_matrix(build, layout):
    layer, x = build().double(), leaf(NODES, 8)
    net = gnn.lift(layer)
    for _ in range(2):
        dense = torch.rand(NODES, NODES).double() * (torch.rand(NODES, NODES) < 0.5)
        matrix = dense.to_sparse(layout=layout)
        try:
            layer(x, matrix).sum().backward()
        except (ValueError, RuntimeError) as error:  # PyG does not take every layout
            with pytest.raises(type(error)):
                net(x, matrix).sum().backward()
            return
        agree(net, layer, x, matrix)
    if layout == torch.sparse_csr and layer.aggr != "max":
        assert any("fused kernel" in why for why in reasons(net, x, matrix))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_pygs_own_edge_index(is_sorted):
    (x, edges, data), layer = inputs(), Attention().double()
    edges = EdgeIndex(edges, sparse_size=(NODES, NODES))
    agree(gnn.lift(layer), layer, x, edges.sort_by("col")[0] if is_sorted else edges, data)


def test_a_graph_in_place_of_the_edges():
    (x, edges, data), layer = inputs(), Mpnn().double()
    net = gnn.lift(layer)
    torch.testing.assert_close(net(x, gnn.Graph(edges, NODES), data), layer(x, edges, data))
    with pytest.raises(ValueError, match="two node sets"):
        net(x, gnn.Graph(edges, (NODES, NODES + 1)), data)


@pytest.fixture
def sorts(monkeypatch):
    found, sort = [], graphs.sort_by_row
    monkeypatch.setattr(graphs, "sort_by_row", lambda *args: found.append(1) or sort(*args))
    return found


def test_derived_edges_are_sorted_once_and_never_stale(sorts):
    layer, (x, edges, data) = Tutorial().double(), inputs()
    first, second = gnn.lift(layer), gnn.lift(layer)
    for net in (first, second, first):
        agree(net, layer, x, edges.clone(), data)
    assert len(sorts) == 2  # by target, and by source for the gradient
    for _ in range(2):
        edges.numpy()[0, -1] = (edges[0, -1] + 1) % NODES  # which no version counter sees
        agree(first, layer, x, edges, data)


def test_old_graphs_and_results_are_let_go():
    net, before = gnn.lift(Attention().double()), len(graphs.OWNERS)
    gc.collect()
    gc.disable()
    try:
        for _ in range(5):
            x, edges, data = inputs()
            seen = weakref.ref(x), weakref.ref(net(x, edges, data))
            del x
            assert [each() for each in seen] == [None, None]
        assert len(graphs.OWNERS) <= before + 2
    finally:
        gc.enable()


@pytest.mark.parametrize("bad", [-1, NODES])
def test_bad_ids_get_pygs_error_and_are_forgotten(bad):
    net, (x, edges, data) = gnn.lift(Mpnn().double()), inputs()
    net(x, edges, data)
    wrong = edges.clone()
    wrong[0, 5] = bad
    with pytest.raises(IndexError, match="edge_index"):
        net(x, wrong, data)
    with pytest.raises(RuntimeError, match="shapes"):
        net(x[:, :5], edges, data)
    assert reasons(net, x, edges, data) == ["one fused kernel, generated from it"]


def test_hooks_see_and_change_real_messages():
    layer, seen = Mpnn().double(), []
    layer.register_message_forward_hook(lambda layer, inputs, out: seen.append(out) or out * 2)
    agree(gnn.lift(layer), layer, *inputs())
    assert type(seen[0]) is torch.Tensor
    torch.testing.assert_close(*seen)


class Keeping(Simple):
    def __init__(self, what, where, aggr):
        super().__init__(aggr=aggr)
        self.what, self.where, self.kept = what, where, []

    def message(self, x_i, x_j, index, size_i):
        weights = softmax(x_i * x_j, index, None, size_i)
        out = weights * x_j
        kept = {"operand": x_j, "weights": weights, "message": out}[self.what]
        if self.where == "attribute":
            self.kept = kept
        else:
            self.kept.append(kept)
        return out


@pytest.mark.parametrize("what", ["operand", "weights", "message"])
@pytest.mark.parametrize("where", ["attribute", "list"])
@pytest.mark.parametrize("aggr", ["sum", "softmax"])
def test_the_gradient_of_a_kept_value(what, where, aggr):
    layer, arguments, found = Keeping(what, where, aggr).double(), inputs(), []
    for model in gnn.lift(layer), layer:
        loss = model(*arguments).square().sum()
        (kept,) = [model.kept] if where == "attribute" else model.kept
        found.append([kept, *torch.autograd.grad(loss, kept)])
    torch.testing.assert_close(*found)


class Dropping(Simple):
    """The result shows which weights were dropped, and so must agree with those that are kept."""

    def __init__(self, keeps, is_softmax):
        super().__init__()
        self.keeps, self.is_softmax = keeps, is_softmax

    def message(self, x_i, x_j, index, size_i):
        weight = softmax(x_i * x_j, index, None, size_i) if self.is_softmax else x_i + x_j
        weight = functional.dropout(weight, 0.25, self.training)
        out = weight * torch.ones_like(x_j)
        self.kept = {"weights": weight, "messages": out, "nothing": None}[self.keeps]
        return out


@pytest.mark.parametrize("keeps", ["weights", "messages", "nothing"])
@pytest.mark.parametrize("is_softmax", [True, False])
def test_dropout_is_drawn_once(keeps, is_softmax):
    layer, (x, edges, data) = Dropping(keeps, is_softmax).double(), inputs()
    net, x = gnn.lift(layer), x.detach().abs()
    out = net(x, edges, data)
    if keeps != "nothing":
        torch.testing.assert_close(out, torch.zeros_like(out).index_add(0, edges[1], net.kept))
    expected = layer.eval()(x, edges, data)
    assert out.sum().item() == pytest.approx(expected.sum().item(), rel=0.05)
    assert not torch.allclose(out, expected)


@pytest.mark.parametrize("kind", [Mpnn, Attention])
def test_second_derivatives_and_transforms(kind):
    layer, (x, edges, data) = kind().double(), inputs()
    net = gnn.lift(layer)

    def force(model):
        return torch.autograd.grad(model(x, edges, data).square().sum(), x, create_graph=True)[0]

    assert_same(lambda: force(net), lambda: force(layer), [x, data], tolerance=1e-8)
    found = torch.func.grad(lambda x: net(x, edges, data).square().sum())(x)
    torch.testing.assert_close(found, force(layer))


@pytest.mark.parametrize("kind", [Mpnn, Attention, Tutorial, Equivariant])
def test_autocast(kind):
    layer, (x, edges, data) = kind(aggr="mean"), inputs()
    arguments = x.float(), edges, data.float()
    with torch.autocast("cpu"):
        out, theirs = gnn.lift(layer)(*arguments), layer(*arguments)
    exact = layer(*arguments)
    assert out.dtype == theirs.dtype
    assert (out - exact).norm() <= 1.5 * (theirs - exact).norm()


@pytest.mark.parametrize("kind", [Attention, Tutorial, CustomGradient])
def test_copies(kind):
    layer, arguments = kind().double().eval(), inputs()
    net = gnn.lift(layer)
    net(*arguments), layer(*arguments)
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)), gnn.lift(net):
        assert type(twin) is type(net)
        agree(twin, copy.deepcopy(layer), *arguments)


def test_a_pickle_opens_in_a_new_process(tmp_path):
    layer, arguments = Attention().double(), inputs()
    torch.save((gnn.lift(layer), arguments, layer(*arguments).detach()), tmp_path / "all.pt")
    code = (
        "import sys, torch; sys.path.append('tests');"
        f"net, arguments, out = torch.load({str(tmp_path / 'all.pt')!r}, weights_only=False);"
        "print(torch.allclose(net(*arguments), out))"
    )
    assert run_python("-c", code).strip() == "True"


@pytest.mark.parametrize("kind", [Attention, Equivariant, CustomGradient])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(kind, is_reentrant):
    layer, (x, edges, data) = kind().double(), inputs()
    found = []
    for model in gnn.lift(layer), layer:
        for _ in range(2):
            checkpoint(model, x, edges, data, use_reentrant=is_reentrant).square().sum().backward()
        found.append([x.grad, *(p.grad for p in model.parameters())])
        x.grad = None
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("kind", [*STATELESS, Stateful])
def test_compile(kind):
    torch.compiler.reset()
    layer, operators = kind().double(), []

    def compiler(module, examples):
        module.graph.eliminate_dead_code()
        operators.extend(str(node.target) for node in module.graph.nodes)
        return make_boxed_func(module)

    net, backend = gnn.lift(layer), aot_autograd(fw_compiler=compiler)
    compiled = torch.compile(net, backend=backend, fullgraph=kind in FUSED, dynamic=True)
    for count in (EDGES, EDGES + 7):
        agree(net, layer, *inputs(count), run=compiled)
    if kind in (Mpnn, Attention, KeepsItsWeights):
        assert "graphnn.evaluate.default" in operators
    if kind in (Mpnn, Attention):
        assert not [name for name in operators if "scatter" in name]


@pytest.mark.parametrize("is_strict", [False, True])
def test_export(is_strict):
    layer, arguments = Attention().double(), tuple(x.detach() for x in inputs())
    program = torch.export.export(gnn.lift(layer), arguments, strict=is_strict)
    arguments = tuple(x.detach() for x in inputs())
    torch.testing.assert_close(program.module()(*arguments), layer(*arguments))


def test_two_processes_train_as_one():
    done = torchrun(ROOT / "tests/interop/lifted_worker.py")
    assert done.stdout.count("agrees") == 2, done.stderr[-4000:]


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.GraphConv(8, 8), pyg.ResGatedGraphConv(8, 2)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def test_explainers_give_the_same_masks():
    model, (x, edges, _) = Two(), inputs()
    net, masks = gnn.lift(model), []
    for each in model, net, gnn.lift(model):  # by now the original has been explained
        torch.manual_seed(1)
        task = {"mode": "regression", "task_level": "node"}
        explainer = Explainer(each, GNNExplainer(3), "model", task, edge_mask_type="object")
        masks.append(explainer(x.detach().float(), edges, index=0).edge_mask)
        torch.testing.assert_close(masks[-1], masks[0], atol=1e-4, rtol=1e-4)
    assert all("fused" in why for why in reasons(net, x.float(), edges))


@pytest.mark.parametrize("is_lifted_first", [True, False])
def test_to_hetero(is_lifted_first):
    kinds = ["a", "b"], [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
    model = Two().double()
    mixed = pyg.to_hetero(model, kinds)
    net = pyg.to_hetero(gnn.lift(model), kinds) if is_lifted_first else gnn.lift(mixed)
    net.load_state_dict(mixed.state_dict())
    x = {"a": leaf(NODES, 8), "b": leaf(NODES, 8)}
    edges = {kind: random_edges(NODES, NODES, EDGES) for kind in kinds[1]}
    assert_same(lambda: net(x, edges)["a"], lambda: mixed(x, edges)["a"], [*x.values()])
    assert all("fused" in why for why in reasons(net, x, edges))
