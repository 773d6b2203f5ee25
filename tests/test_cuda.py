"""What only a GPU can show: races, waits, captured graphs, and whole programs on the device."""

import copy
import warnings
from contextlib import contextmanager

import pytest
import torch
from helpers import labelled_graph, random_edges, with_gradients
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import graphnn as gnn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE, NODES, EDGES, WIDTH = "cuda", 5000, 100_000, 32


def network(*widths):
    return nn.Sequential(nn.Linear(*widths[:2]), nn.Tanh(), nn.Linear(*widths[1:]))


class OwnLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(2 * WIDTH, WIDTH)

    def message(self, src, dst, edge):
        return self.gate(torch.cat([src, dst], -1)).sigmoid() * src

    def forward(self, x, graph):
        return gnn.propagate(graph, self.message, "mean", src=x, dst=x)


LAYERS = {  # each layer, and the rows of its edge data
    "GCN": (lambda: gnn.nn.GCNConv(WIDTH, 47), []),
    "weighted GCN": (lambda: gnn.nn.GCNConv(WIDTH, 300), [()]),
    "SAGE": (lambda: gnn.nn.SAGEConv(WIDTH, 16, ["mean", "max", "std"]), []),
    "GINE": (lambda: gnn.nn.GINEConv(network(WIDTH, 8, 8)), [(WIDTH,)]),
    "GAT": (lambda: gnn.nn.GATConv(WIDTH, 16, 4), []),
    "GAT with edges": (lambda: gnn.nn.GATConv(WIDTH, 7, 3, edge_dim=2), [(2,)]),
    "GATv2": (lambda: gnn.nn.GATv2Conv(WIDTH, 64, 4), []),
    "Transformer": (lambda: gnn.nn.TransformerConv(WIDTH, 8, 8, edge_dim=3), [(3,)]),
    "APPNP": (lambda: gnn.nn.APPNP(5, 0.1), []),
    "CG": (lambda: gnn.nn.CGConv(WIDTH, 2, "mean"), [(2,)]),
    "deep Edge": (lambda: gnn.nn.EdgeConv(network(2 * WIDTH, 24, 8), "mean"), []),
    "NN": (lambda: gnn.nn.NNConv(WIDTH, 4, network(2, 8, 4 * WIDTH), "mean"), [(2,)]),
    "RGCN": (lambda: gnn.nn.RGCNConv(WIDTH, 70, 11), []),
    "RGCN in blocks": (lambda: gnn.nn.RGCNConv(WIDTH, 12, 11, num_blocks=4, aggr="sum"), []),
    "own": (OwnLayer, []),
}
COMMON = ["GCN", "GAT", "GATv2", "RGCN", "own"]


def problem(name):
    """A layer on the device, and its arguments."""
    make, rows = LAYERS[name]
    edges, relations = random_edges(NODES, NODES, EDGES), torch.randint(11, (EDGES,))
    graph = gnn.Graph(edges, NODES, relations=relations).to(DEVICE)
    x = torch.randn(NODES, WIDTH, device=DEVICE, requires_grad=True)
    data = [torch.rand(EDGES, *row, device=DEVICE, requires_grad=True) for row in rows]
    return make().to(DEVICE), (x, graph, *data)


def results(call, layer, arguments):
    leaves = [x for x in (*arguments, *layer.parameters()) if isinstance(x, torch.Tensor)]
    return with_gradients(lambda: call(*arguments), leaves)


def exact_results(layer, arguments):
    wide = copy.deepcopy(layer).double()
    given = [x.double() if isinstance(x, torch.Tensor) else x for x in arguments]
    with gnn.backend("reference"):
        return results(wide, wide, given)


def assert_near(found, expected, tolerance=1e-4):
    """By norms. A gradient that is zero in exact arithmetic is measured against the largest."""
    floor = 1e-2 * max(x.norm() for x in expected[1:])
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= tolerance * max(exact.norm(), floor)


@contextmanager
def counting_waits():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        waits = []
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits += [
        f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)
    ]


@pytest.mark.parametrize("name", LAYERS)
def test_float32_is_accurate_and_repeats(name):
    layer, arguments = problem(name)
    first, second = (results(layer, layer, arguments) for _ in range(2))
    assert_near(first, exact_results(layer, arguments))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", COMMON)
def test_autocast(name, dtype):
    layer, arguments = problem(name)
    found = results(torch.autocast(DEVICE, dtype)(layer), layer, arguments)
    # Rounding moves a few scores across the kink of a leaky ReLU, which changes their gradients.
    assert_near(found, exact_results(layer, arguments), torch.finfo(dtype).eps ** 0.5)


@pytest.mark.parametrize("name", COMMON)
def test_checkpoint_gives_the_same_bits(name):
    layer, arguments = problem(name)
    found = results(lambda *a: checkpoint(layer, *a, use_reentrant=False), layer, arguments)
    torch.testing.assert_close(found, results(layer, layer, arguments), rtol=0, atol=0)


@pytest.mark.parametrize("name", COMMON)
def test_a_warm_step_never_waits_and_can_be_captured(name):
    layer, (x, graph) = problem(name)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())

    def step():
        return torch.autograd.grad(layer(x, graph).square().sum(), [x, *layer.parameters()])

    with torch.cuda.stream(stream):
        step()
        with counting_waits() as waits:
            step()
    assert waits == []
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=stream):
        found = step()
    x.detach().normal_()
    captured.replay()
    torch.testing.assert_close(found, step(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "mode"), [("GAT", None), ("own", None), ("RGCN", None), ("GCN", "reduce-overhead")]
)
def test_compiled_layers_follow_new_edges(name, mode):
    layer, _ = problem(name)
    compiled = torch.compile(layer, fullgraph=True, mode=mode)
    for _ in range(4):
        _, arguments = problem(name)
        found = [x.clone() for x in results(compiled, layer, arguments)]
        assert_near(found, exact_results(layer, arguments))


def test_operands_that_are_not_aligned():
    graph = gnn.Graph(random_edges(NODES, NODES, EDGES), NODES).to(DEVICE)
    memory = torch.randn(NODES * WIDTH + 4, device=DEVICE)
    for start in (0, 1, 4, 2, 0):
        x = memory[start : start + NODES * WIDTH].view(NODES, WIDTH)
        expected = gnn.backend("reference")(gnn.propagate)(graph, reduce="max", src=x)
        assert torch.equal(gnn.propagate(graph, reduce="max", src=x), expected)


def test_positions_past_2_to_the_31():
    rows = 2**25 + 9
    x = torch.zeros(rows, 64, dtype=torch.bfloat16, device=DEVICE)
    x[-2], x[-1] = 3, torch.arange(64)
    graph = gnn.Graph([[rows - 2, rows - 1], [0, 0]], (rows, 1)).to(DEVICE)
    with gnn.backend("sparse"):
        total = gnn.propagate(graph, src=x)
        assert total[0].tolist() == [*range(3, 67)]
        assert torch.equal(gnn.propagate(graph.reversed(), src=total)[-1:], total)


@pytest.mark.parametrize("groups", [1, 2, 40])
def test_convolution_on_a_mask(groups):
    conv, mask = gnn.nn.Conv2d(40, 40, 3, padding=1, groups=groups), torch.rand(70, 90) < 0.3
    conv, mask = conv.to(DEVICE), mask.to(DEVICE)
    x, grid = torch.randn(3, 40, 70, 90, device=DEVICE).requires_grad_(), gnn.Grid((70, 90), mask)
    with gnn.backend("sparse"):
        found = results(lambda x: conv(grid.signal(x)).dense(), conv, [x])
    wide = copy.deepcopy(conv).double()
    expected = results(lambda x: nn.Conv2d.forward(wide, x * mask) * mask, wide, [x.double()])
    assert_near(found, expected, 1e-5)


def test_a_lifted_pyg_model():
    model, edges = pyg.GAT(WIDTH, 16, 2, heads=2).to(DEVICE), random_edges(NODES, NODES, EDGES)
    x, edges = torch.randn(NODES, WIDTH, device=DEVICE, requires_grad=True), edges.to(DEVICE)
    lifted = gnn.lift(model)
    assert_near(*(with_gradients(lambda m=m: m(x, edges), [x]) for m in (lifted, model)), 1e-3)


def labelled_graphs():
    """The label is the mean of a feature."""
    members = []
    for size in torch.randint(5, 30, (300,)).tolist():
        graph, x = gnn.Graph(torch.randint(size, (2, 2 * size)), size), torch.randn(size, 4)
        members.append(gnn.data.GraphData(graph, x + torch.randn(4), None))
        members[-1].y = members[-1].x[:, :1].mean(0, keepdim=True)
    return gnn.data.GraphSet.from_graphs(members)


@pytest.mark.parametrize("kind", ["nodes", "sampled nodes", "graphs"])
def test_fit_repeats_and_its_model_opens_on_the_cpu(kind, tmp_path):
    data = labelled_graphs() if kind == "graphs" else labelled_graph("alike")
    options = {"fanouts": (5, 5), "batch_size": 100} if kind == "sampled nodes" else {}

    def fitted():
        torch.manual_seed(0)
        model = gnn.models.GraphSAGE(4, 16, 2, 2) if options else gnn.models.for_data(data)
        report = gnn.fit(model.to(DEVICE), data, epochs=20, progress=False, **options)
        return model, report

    (model, report), (again, _) = fitted(), fitted()
    assert report.test["r2" if kind == "graphs" else "accuracy"] > 0.8
    torch.testing.assert_close(model.state_dict(), again.state_dict(), rtol=0, atol=0)
    gnn.save(model, tmp_path / "model.safetensors")
    loaded = gnn.load(tmp_path / "model.safetensors")
    torch.testing.assert_close(
        gnn.predict(loaded, data), gnn.predict(model, data), rtol=1e-4, atol=1e-4
    )
