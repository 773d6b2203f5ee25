"""Derivatives of any order, transforms, the compiler, copies, threads and processes."""

import copy
import io
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import ROOT, assert_same, leaf, random_edges, run_python, with_gradients
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import graphnn as gnn
from graphnn import messages

NODES, EDGES = 6, 24
LAYERS = {
    "gcn": (lambda: gnn.nn.GCNConv(3, 5), None),
    "weighted gcn": (lambda: gnn.nn.GCNConv(3, 5), ()),
    "sage": (lambda: gnn.nn.SAGEConv(3, 5), None),
    "sage max": (lambda: gnn.nn.SAGEConv(3, 5, aggr="max"), None),
    "gin": (lambda: gnn.nn.GINConv(torch.nn.Linear(3, 5)), None),
    "gine": (lambda: gnn.nn.GINEConv(torch.nn.Linear(3, 5), edge_dim=2), (2,)),
    "gat": (lambda: gnn.nn.GATConv(3, 5, 3), None),
    "gatv2": (lambda: gnn.nn.GATv2Conv(3, 5, 3, edge_dim=2, share_weights=True), (2,)),
    "transformer": (lambda: gnn.nn.TransformerConv(3, 5, 3, edge_dim=2), (2,)),
    "nnconv": (lambda: gnn.nn.NNConv(3, 5, torch.nn.Linear(2, 15)), (2,)),
}


@pytest.fixture(params=LAYERS)
def case(request, short_segments):
    """A float64 layer, raw edges, and its differentiable inputs."""
    make, edge_row = LAYERS[request.param]
    more = [] if edge_row is None else [leaf(EDGES, *edge_row).detach().abs().requires_grad_()]
    return make().double(), random_edges(NODES, NODES, EDGES), (leaf(NODES, 3), *more)


@pytest.mark.usefixtures("default_and_kernels")
def test_first_and_second_derivatives(case):
    layer, edges, inputs = case
    g = gnn.Graph(edges, NODES)

    def call(x, *more):
        return layer(x, g, *more)

    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.usefixtures("default_and_kernels")
def test_second_derivatives_through_weights(reduce):
    g = gnn.Graph(random_edges(NODES, NODES, EDGES), NODES)

    def call(x, w):
        return gnn.propagate(g, messages.weighted, reduce, src=x, edge=w)

    assert torch.autograd.gradgradcheck(
        call, (leaf(NODES, 2, 3), leaf(EDGES, 2)), check_fwd_over_rev=True
    )


def test_attention_differentiates_twice_with_dropout_and_shared_operands():
    g, x = gnn.Graph(random_edges(NODES, NODES, EDGES), NODES), leaf(NODES, 3, 5)

    def force():
        out = gnn.propagate(g, messages.DotAttention(), gnn.Softmax(0.3), src=(x, x), dst=x)
        return torch.autograd.grad(out.square().sum(), x, create_graph=True)[0]

    assert_same(force, gnn.backend("reference")(force), [x])


@pytest.mark.usefixtures("kernels")
def test_torch_func(case):
    layer, edges, inputs = case
    positions = tuple(range(len(inputs)))
    stacked = [torch.stack([x, 2 * x]) for x in inputs]

    def call(x, *more):
        return layer(x, edges, *more)

    def loss(*inputs):
        return call(*inputs).sin().sum()

    def everything():
        return [
            func.grad(loss, positions)(*inputs),
            func.vmap(call)(*stacked),
            func.vmap(func.grad(loss), in_dims=(0, *[None] * (len(inputs) - 1)))(
                stacked[0], *inputs[1:]
            ),
            func.jvp(call, inputs, tuple(x.cos() for x in inputs)),
            func.jacrev(call, positions)(*inputs),
            func.hessian(loss, positions)(*inputs),
        ]

    assert_close(everything(), gnn.backend("reference")(everything)())
    assert_close(func.grad(loss, positions)(*inputs), torch.autograd.grad(loss(*inputs), inputs))


@pytest.mark.usefixtures("kernels")
def test_vmap_over_an_ensemble_and_over_a_backward_pass(case):
    layer, edges, (x, *more) = case
    members = [layer, copy.deepcopy(layer)]
    members[1].reset_parameters()
    state = func.stack_module_state(members)
    outs = func.vmap(lambda *s: func.functional_call(layer, s, (x, edges, *more)))(*state)
    assert_close(outs, torch.stack([member(x, edges, *more) for member in members]))
    out = layer(x, edges, *more)

    def pull(direction):
        return torch.autograd.grad(out, x, direction, retain_graph=True)[0]

    assert_close(func.vmap(pull)(outs.detach()), torch.stack([pull(row) for row in outs.detach()]))


@pytest.mark.parametrize("is_raw", [False, True])
def test_compiles_whole(case, is_raw):
    layer, edges, (x, *more) = case
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for ids in (edges, edges.flip(0)):
        g = ids if is_raw else gnn.Graph(ids, NODES)
        assert_same(
            lambda g=g: compiled(x, g, *more),
            lambda g=g: layer(x, g, *more),
            [x, *more, *layer.parameters()],
        )


@pytest.mark.parametrize("network", [gnn.models.GCN, gnn.models.GAT])
def test_inductor_compiles_a_model_for_changing_graphs(network):
    torch.compiler.reset()
    model = network(3, 5, 2, 5).double()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for nodes in (6, 11):
        x, g = leaf(nodes, 3), gnn.Graph(random_edges(nodes, nodes, 4 * nodes), nodes)
        assert_same(
            lambda x=x, g=g: compiled(x, g), lambda x=x, g=g: model(x, g), [x, *model.parameters()]
        )
    with pytest.raises((ValueError, RuntimeError), match="out of range"):
        compiled(x, torch.tensor([[0, 1], [1, 99]]))


@pytest.mark.parametrize("name", ["sage", "gcn", "gat"])
def test_compiled_func_grad(name):
    if name != "sage" and torch.__version__ < "2.13":
        pytest.skip("this torch cannot compile a data-dependent size inside func.grad")
    torch.compiler.reset()
    layer, g, x = (
        LAYERS[name][0]().double(),
        gnn.Graph(random_edges(NODES, NODES, EDGES), NODES),
        leaf(NODES, 3).detach(),
    )
    gradient = func.grad(lambda x: layer(x, g).square().sum())
    assert_close(torch.compile(gradient, fullgraph=True, backend="aot_eager")(x), gradient(x))


def test_compiled_dropout_sparse_features_and_readout():
    torch.compiler.reset()
    big = gnn.batch([gnn.Graph(random_edges(3, 3, 6), 3)] * 2)
    model, x = (
        gnn.models.GAT(3, 5, 2, dropout=0.5, input_dropout=0.5).double(),
        gnn.SparseFeatures.from_tensor(leaf(6, 3).detach().relu()),
    )

    def call():
        return gnn.readout(big, model(x, big), "mean")

    assert_same(
        torch.compile(call, fullgraph=True, backend="aot_eager"), call, list(model.parameters())
    )


def test_other_tracers_record_the_kernels():
    layer, edges = gnn.nn.GCNConv(3, 5), random_edges(NODES, NODES, EDGES)
    x, other = torch.randn(2, NODES, 3)
    with torch.no_grad():
        for traced in (make_fx(layer)(x, edges), torch.export.export(layer, (x, edges)).module()):
            assert_close(traced(other, edges.flip(0)), layer(other, edges.flip(0)))


def test_a_trace_run_on_other_sizes_is_refused():
    edges = random_edges(NODES, NODES, EDGES)
    traced = make_fx(lambda x: gnn.propagate(edges, src=x))(torch.ones(NODES, 3))
    with pytest.raises(ValueError, match="traced for 6 rows"):
        traced(torch.ones(2, 3))


@pytest.mark.usefixtures("default_and_kernels")
def test_graph_first_used_in_inference_mode_trains_later(case):
    layer, edges, (x, *more) = case
    g = gnn.Graph(edges, NODES)
    with torch.inference_mode():
        expected = layer(x, g, *more)
        assert torch.equal(layer(x, edges.clone(), *more), expected)
    assert_same(
        lambda: checkpoint(layer, x, g, *more, use_reentrant=False),
        lambda: layer(x, edges, *more),
        [x],
    )


@pytest.mark.usefixtures("kernels")
def test_a_gradient_without_memory(case):
    layer, edges, (x, *more) = case
    out = layer(x, edges, *more)
    assert not torch.autograd.grad(out, x, torch._efficientzerotensor(out.shape, dtype=out.dtype))[
        0
    ].any()


@pytest.mark.usefixtures("default_and_kernels")
def test_autocast(case):
    layer, edges, inputs = case
    exact = layer(inputs[0], edges, *inputs[1:])
    x, *more = (tensor.float() for tensor in inputs)
    with torch.autocast("cpu", torch.bfloat16):
        out = layer.float()(x, edges, *more)
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert (out - exact).norm() < 0.02 * exact.norm()
    assert all(
        p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in layer.parameters()
    )


@pytest.mark.usefixtures("kernels")
def test_copies_and_pickles(case):
    layer, edges, (x, *more) = case
    g = gnn.batch([gnn.Graph(edges, NODES), gnn.Graph([], 0)])
    expected, file = layer(x, g, *more), io.BytesIO()
    torch.save(g, file)
    file.seek(0)
    for twin, graph in (
        copy.deepcopy((layer, g)),
        pickle.loads(pickle.dumps((layer, g))),
        (layer, torch.load(file)),
    ):
        assert graph.num_graphs == 2
        assert torch.equal(twin(x, graph, *more), expected)


def test_a_device_without_kernels_takes_the_reference_route():
    g, x = gnn.Graph([[0, 1], [1, 2]], 3).to("meta"), torch.empty(3, 3, device="meta")
    for layer in (gnn.nn.SAGEConv(3, 5), gnn.nn.TransformerConv(3, 5)):
        assert layer.to("meta")(x, g).shape == (3, 5)


@pytest.fixture
def large():
    """Attention with dropout on a graph with real hubs and many tasks."""
    edges, x = random_edges(3000, 3000, 40_000), leaf(3000, 3, 5)
    message = messages.DotAttention()
    return (
        lambda g, p=0.0: (
            gnn.propagate(g, message, gnn.Softmax(p), src=(x, x), dst=x) + gnn.propagate(g, src=x)
        ),
        edges,
        x,
    )


def test_same_bits_on_any_number_of_threads(large):
    call, edges, x = large
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, 5, 2):
        torch.set_num_threads(threads)
        results.append(with_gradients(lambda: call(gnn.Graph(edges, 3000), 0.5), [x]))
    torch.set_num_threads(before)
    for result in results[1:]:
        assert_close(result, results[0], rtol=0, atol=0)


def test_python_threads_share_a_new_graph(large):
    call, edges, x = large

    def gradient(g):
        return torch.autograd.grad(call(g).sum(), x)[0]

    expected = gradient(gnn.Graph(edges, 3000))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(gradient, [gnn.Graph(edges, 3000), edges] * 8))
    assert all(torch.equal(result, expected) for result in results)


def test_forked_workers(large):
    call, edges, _ = large
    expected = call(edges).detach()
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, timeout=120, multiprocessing_context="fork",
        collate_fn=lambda _: call(edges.clone()).detach(),
    )  # fmt: skip
    assert [torch.equal(result, expected) for result in loader] == [True] * 4


SUM = """
import torch, graphnn
with graphnn.backend("sparse"):
    print(graphnn.propagate(torch.tensor([[0, 1], [1, 1]]), src=torch.ones(2))[1].item())
"""


def test_works_with_no_writable_cache(tmp_path):
    # A file where each cache folder would go blocks it even for a user who may write anywhere.
    package = shutil.copytree(
        ROOT / "graphnn", tmp_path / "graphnn", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {file.parent for file in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "blocked").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "blocked"))
    assert (
        run_python("-P", "-c", SUM, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=None, **homes)
        == "2.0\n"
    )


def test_later_processes_load_kernels_from_disk(tmp_path):
    first, second = (
        run_python("-c", SUM, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")
        for _ in range(2)
    )
    assert "data saved" in first
    assert "data loaded" in second
    assert "data saved" not in second


def test_import_loads_nothing_heavy():
    heavy = (
        "numba triton torch_geometric scipy networkx torch._dynamo pandas rdkit matplotlib sklearn"
    )
    assert (
        run_python("-c", f"import sys, graphnn; print(set({heavy.split()}) & set(sys.modules))")
        == "set()\n"
    )
