"""Layers and whole programs on a GPU, or on its stand-in, which shows no races."""

import copy
import pickle
import warnings
from contextlib import contextmanager

import pytest
import torch
from helpers import labelled_graph, random_edges, with_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from shop import ordered_within, shop
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import graphnn as gnn
from benchmarks import stand_in
from benchmarks.device_layers import LAYERS, RELATIONS, WIDTH
from graphnn.graph import csr
from graphnn.training import workers

DEVICE = stand_in.device_for_tests()
IS_REAL = DEVICE == "cuda"
NODES, EDGES = (5000, 100_000) if IS_REAL else (40, 300)
pytestmark = pytest.mark.skipif(DEVICE is None, reason="needs a GPU; test_stand_in.py runs it too")
needs_cuda = pytest.mark.skipif(not IS_REAL, reason="needs a real GPU")

COMMON = ["GCN", "GAT", "GATv2", "RGCN", "own"]


def problem(name):
    """A layer on the device, and its arguments."""
    make, rows = LAYERS[name]
    edges, relations = random_edges(NODES, NODES, EDGES), torch.randint(RELATIONS, (EDGES,))
    graph = gnn.Graph(edges, NODES, relations=relations).to(DEVICE)
    x = torch.randn(NODES, WIDTH, device=DEVICE, requires_grad=True)
    data = [torch.rand(EDGES, *row, device=DEVICE, requires_grad=True) for row in rows]
    return make().to(DEVICE), (x, graph, *data)


def results(call, layer, arguments):
    leaves = [x for x in (*arguments, *layer.parameters()) if isinstance(x, torch.Tensor)]
    return with_gradients(lambda: call(*arguments), leaves)


def exact_results(layer, arguments):
    """On the CPU, from edges that are checked and sorted afresh."""
    (x, graph, *data), wide = arguments, copy.deepcopy(layer).to("cpu", torch.float64)
    graph = gnn.Graph(graph.edge_index.cpu(), graph.num_nodes, relations=graph.relations.cpu())
    x, *data = (each.to("cpu", torch.float64) for each in (x, *data))
    with gnn.backend("reference"):
        return results(wide, wide, [x, graph, *data])


def assert_near(found, expected, tolerance=1e-4):
    """By norms. A gradient that is zero in exact arithmetic is measured against the largest."""
    floor = 1e-2 * max(x.norm() for x in expected[1:])
    for ours, exact in zip(found, expected, strict=True):
        assert (ours.cpu() - exact.cpu()).norm() <= tolerance * max(exact.norm(), floor).cpu()


@contextmanager
def counting_waits():
    if not IS_REAL:
        with stand_in.counting() as counts:
            yield counts.waits
        return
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
    first = results(layer, layer, arguments)
    assert_near(first, exact_results(layer, arguments))
    if IS_REAL:
        torch.testing.assert_close(first, results(layer, layer, arguments), rtol=0, atol=0)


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


@needs_cuda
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


@needs_cuda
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


@needs_cuda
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
    size = (70, 90) if IS_REAL else (5, 6)
    conv, mask = gnn.nn.Conv2d(40, 40, 3, padding=1, groups=groups), torch.rand(size) < 0.3
    conv, mask = conv.to(DEVICE), mask.to(DEVICE)
    x, grid = torch.randn(3, 40, *size, device=DEVICE).requires_grad_(), gnn.Grid(size, mask)
    with gnn.backend("sparse"):
        found = results(lambda x: conv(grid.signal(x)).dense(), conv, [x])
    wide = copy.deepcopy(conv).double()
    expected = results(lambda x: nn.Conv2d.forward(wide, x * mask) * mask, wide, [x.double()])
    assert_near(found, expected, 1e-5)


def test_a_model_on_a_mesh():
    count = 3_000 if IS_REAL else 16
    model, mesh = gnn.models.EncoderDecoder(2, 2, (4, 4), "bilinear"), gnn.Mesh.sphere(count)
    x = torch.randn(1, 2, count, requires_grad=True)
    moved, there = copy.deepcopy(model).to(DEVICE), x.detach().to(DEVICE).requires_grad_()
    found = with_gradients(lambda: moved(mesh.signal(there)).image().cpu(), [there])
    expected = with_gradients(lambda: model(mesh.signal(x)).image(), [x])
    assert_near([each.cpu() for each in found], expected, 1e-3)


def test_attention_follows_a_graph():
    count, attention = 3_000 if IS_REAL else 40, nn.functional.scaled_dot_product_attention
    x, at = torch.randn(1, 2, count, 16), torch.arange(count)
    with gnn.using(gnn.sliding_window(count, 4)):
        found = attention(*[x.to(DEVICE)] * 3).cpu()
    expected = attention(x, x, x, (at[:, None] - at).abs() < 4)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_lifted_pyg_model():
    model, edges = pyg.GAT(WIDTH, 16, 2, heads=2).to(DEVICE), random_edges(NODES, NODES, EDGES)
    x, edges = torch.randn(NODES, WIDTH, device=DEVICE, requires_grad=True), edges.to(DEVICE)
    lifted = gnn.lift(model)
    assert_near(*(with_gradients(lambda m=m: m(x, edges), [x]) for m in (lifted, model)), 1e-3)


def labelled_graphs():
    """The label is the mean of a feature."""
    members = []
    for size in torch.randint(5, 30, (300 if IS_REAL else 20,)).tolist():
        graph, x = gnn.Graph(torch.randint(size, (2, 2 * size)), size), torch.randn(size, 4)
        members.append(gnn.data.GraphData(graph, x + torch.randn(4), None))
        members[-1].y = members[-1].x[:, :1].mean(0, keepdim=True)
    return gnn.data.GraphSet.from_graphs(members)


def fitted(kind, **options):
    torch.manual_seed(0)
    data = (
        labelled_graphs() if kind == "graphs" else labelled_graph("alike", 1000 if IS_REAL else 60)
    )
    if kind in KINDS[3:]:
        tables = shop(*(120, 900) if IS_REAL else (4, 20))
        database, labels = gnn.data.read_tables(tables), ordered_within(tables, -30, 0)
        data = database.task("customers", "active", labels=labels, time="date")
        model = gnn.models.TypedNetwork(data.graph.metadata(), "customers", [-1] * 4, 16, 2, 1)
        options |= {"fanouts": [3]}
        if kind == "links":
            data = gnn.data.read_links(tables["order_lines"], ends=["order_id", "article"])
            model, options["fanouts"] = gnn.models.for_data(data), None
    elif kind == "sampled nodes":
        model = gnn.models.GraphSAGE(4, 16, 2, 2)
        options |= {"fanouts": (5, 5), "batch_size": 100}
    else:
        model = (
            gnn.models.for_data(data) if IS_REAL or kind == "graphs" else gnn.models.GCN(4, 8, 2, 2)
        )
    report = gnn.fit(model, data, epochs=20 if IS_REAL else 2, progress=False, **options)
    return model, data, report


KINDS = ["nodes", "sampled nodes", "graphs", "tables", "links"]


@needs_cuda
@pytest.mark.parametrize("precision", [None, "bf16"])
@pytest.mark.parametrize("kind", KINDS[:4])
def test_fit_learns_and_repeats(kind, precision):
    model, _, report = fitted(kind, device=DEVICE, precision=precision)
    again, _, _ = fitted(kind, device=DEVICE, precision=precision)
    assert report.test["r2" if kind == "graphs" else "accuracy"] > 0.8
    torch.testing.assert_close(model.state_dict(), again.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fitted_model_opens_on_the_cpu_and_visits_the_device(kind, tmp_path):
    model, data, _ = fitted(
        kind, device=DEVICE, precision="bf16", checkpoint=tmp_path / "checkpoint"
    )
    assert next(model.parameters()).device.type == DEVICE
    gnn.save(model, tmp_path / "model.safetensors")
    loaded = gnn.load(tmp_path / "model.safetensors")
    on_cpu = gnn.predict(loaded, data)
    torch.testing.assert_close(gnn.predict(model, data), on_cpu, rtol=1e-4, atol=1e-4)
    narrow = gnn.predict(loaded, data, device=DEVICE, precision="bf16")
    assert 0 < (narrow - on_cpu).norm() < 0.02 * on_cpu.norm()
    assert next(loaded.parameters()).is_cpu


def test_layerwise_scores_reach_a_group_that_serves_only_the_device(monkeypatch):
    def all_reduce(values):
        assert values.device.type == DEVICE
        values.mul_(2)

    monkeypatch.setattr(workers, "count", lambda: 2)
    monkeypatch.setattr(workers, "_SENT_NUMBERS", 7)
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: f"{DEVICE}:nccl")
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    scores = torch.randn(10, 3)
    assert torch.equal(workers.total(scores.clone()), 2 * scores)


VIEWS = {
    "r": lambda graph: graph.reversed(),
    "n": gnn.Graph.without_self_loops,
    "l": lambda graph: graph.with_self_loops(keep_existing=True),
}


@given(
    nodes=st.integers(1, 12),
    edges=st.integers(0, 150),
    steps=st.text("rnl", max_size=4),
    is_moved=st.booleans(),
    is_sorted=st.booleans(),
)
@settings(max_examples=40)
def test_forms_of_views_need_no_wait(monkeypatch, nodes, edges, steps, is_moved, is_sorted):
    monkeypatch.setitem(csr.SEGMENT_EDGES, DEVICE, 3)
    ids, x = random_edges(nodes, nodes, edges), torch.randint(99, (nodes, 2)).float()
    host = graph = gnn.Graph(ids, nodes)
    for step in steps:
        host = VIEWS[step](host)
    if is_sorted:
        host.csr()
    graph, on_device = graph if is_moved else gnn.Graph(ids.to(DEVICE), nodes), x.to(DEVICE)
    with counting_waits() as waits:
        graph = graph.to(DEVICE)
        for step in steps:
            graph = VIEWS[step](graph)
        found = gnn.propagate(graph, src=on_device)
    sources, targets = host.edge_index
    assert waits == []
    assert torch.equal(found.cpu(), torch.zeros_like(x).index_add_(0, targets, x[sources]))


@pytest.mark.parametrize("bad", [-1, NODES, 2**32])
def test_ids_out_of_range_are_named(bad):
    edges = random_edges(NODES, NODES, EDGES)
    edges[1, 7] = bad
    with pytest.raises(ValueError, match=r"edge 7 .* is out of range"):
        gnn.Graph(edges.to(DEVICE), NODES)


def test_a_moved_graph_can_be_pickled():
    graph = gnn.Graph(random_edges(NODES, NODES, EDGES), NODES).to(DEVICE).with_self_loops()
    assert torch.equal(pickle.loads(pickle.dumps(graph)).edge_index, graph.edge_index)


def test_a_raw_edge_index_that_changes_is_followed():
    edges, x = random_edges(NODES, NODES, EDGES).to(DEVICE), torch.randn(NODES, 4, device=DEVICE)
    gnn.propagate(edges, src=x)
    edges[1].copy_(edges[1].flip(0))
    assert torch.equal(gnn.propagate(edges, src=x), gnn.propagate(edges.clone(), src=x))
    if not IS_REAL:  # a real device takes no more work after such an error
        edges.data[0] = 0
        with pytest.raises(RuntimeError, match="changed in place"):
            gnn.propagate(edges, src=x)


@pytest.mark.skipif(IS_REAL, reason="a real device takes no more work after such an error")
def test_checks_that_the_device_makes():
    layer, (x, graph, weight) = problem("weighted GCN")
    with pytest.raises(RuntimeError, match="negative sum"):
        layer(x, graph, -9 * weight)
    by_id = gnn.nn.RGCNConv(5, 2, RELATIONS, root_weight=False).to(DEVICE)
    with pytest.raises(RuntimeError, match="ids must be from 0 to 4"):
        by_id(torch.arange(NODES, device=DEVICE), graph)


@pytest.mark.parametrize("size", [5, 50])
def test_attention_within_moved_batches(size):
    sizes = [size, 3, size + 2]
    batch = gnn.batch(gnn.Graph(random_edges(count, count, 9), count) for count in sizes)
    layer, x = gnn.nn.GPSConv(8, None, norm=None), torch.randn(sum(sizes), 8)
    expected, layer, x = layer(x, batch), layer.to(DEVICE), x.to(DEVICE)
    with counting_waits() as waits:
        found = layer(x, batch.to(DEVICE))
    assert waits == []
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)


def test_sampled_blocks_give_what_they_do_on_the_cpu():
    data, model = labelled_graph("alike", 60), gnn.models.GCN(4, 8, 2, 2).eval()
    sample = next(iter(gnn.data.NeighborLoader(data.graph, None, [9, 9], 10)))
    x = data.x[sample.nodes]
    expected = model(x, sample.blocks)
    found = model.to(DEVICE)(x.to(DEVICE), sample.to(DEVICE).blocks)
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)


def test_intervals_embeddings_and_attributions_equal_the_cpus():
    data, model = labelled_graphs(), gnn.models.GraphNetwork(4, 8, 1)
    gnn.fit(model, data, epochs=1, split=(0.5, 0.4, 0.1), device=DEVICE, progress=False)

    def answers():
        (why,) = gnn.attribute(model, data[:1])
        bounds = gnn.predict(model, data[:3], interval=0.8)
        return *bounds, gnn.embed(model, data[:3]), why.nodes, why.edges

    on_device = answers()
    model.cpu()
    torch.testing.assert_close(on_device, answers(), rtol=1e-3, atol=1e-4)
