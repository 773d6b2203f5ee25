"""Messages in plain torch give the reference route's results, fused, in chunks or whole."""

import random

import pytest
import torch
from helpers import assert_same, leaf, random_edges, with_gradients
from torch import nn
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

import graphnn as gnn
from graphnn.kernels.program import cpu

pytestmark = pytest.mark.usefixtures("always_traced")
kernel_routes = pytest.mark.parametrize("route", ["numba", "triton"], indirect=True)
N, E = 6, 30
TABLE = torch.arange(6.0).view(2, 3).double().requires_grad_()


@pytest.fixture
def graph(short_segments):
    return gnn.Graph(random_edges(N, N, E), N)


def check(run, inputs, how=None):
    assert_same(run, gnn.backend("reference")(run), inputs)
    if how is not None:
        assert how in gnn.explain(run)[0].why


UNARY = [
    torch.sigmoid, torch.tanh, torch.relu, torch.abs, torch.sin, torch.cos, torch.neg, torch.erf,
    torch.square, F.silu, F.gelu, F.elu, F.selu, F.mish, F.softplus, F.logsigmoid, F.softsign,
    F.relu6, lambda x: F.gelu(x, approximate="tanh"), lambda x: F.leaky_relu(x, 0.3),
    lambda x: F.softplus(x, 2, 1), lambda x: (x * x + 1).log(), lambda x: (x.abs() + 1).sqrt(),
    lambda x: (x * x + 0.5).rsqrt(), lambda x: x.clamp(-0.5, 0.7), lambda x: x.clamp(max=2).exp(),
    lambda x: 2 / (1 + x**2), lambda x: 1 - x**3, lambda x: x.abs().log1p(),
    lambda x: x.detach() * x,
    lambda x: x.sum(-1, keepdim=True), lambda x: x.mean((1, 2), keepdim=True),
    lambda x: x.norm(dim=-1).unsqueeze(-1), lambda x: torch.linalg.vector_norm(x, 1, 2)[..., None],
    lambda x: x.masked_fill((x > 0.2) & ~(x >= 1), 0.25), lambda x: x.clone().mul_(x).sigmoid_(),
]  # fmt: skip
BINARY = [
    torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, lambda a, b: a / (b * b + 1),
    lambda a, b: torch.where(a < b, a * 2, b), lambda a, b: a.where(b > 0, -b),
    lambda a, b: torch.add(a, b, alpha=0.3),
]  # fmt: skip


def random_message(seed, parameters):
    """Every unary function appears in some seed, on a value that depends on both ends."""

    def message(src, dst, edge):
        draw = random.Random(seed)
        value = src[0] * dst
        for unary in UNARY[seed::9]:
            other = draw.choice([*src, dst, *edge, *parameters, value])
            value = draw.choice(BINARY)(unary(value) + src[1], other)
        return value

    return message


@kernel_routes
@pytest.mark.parametrize("seed", range(9))
def test_random_expressions(route, graph, seed):
    heads, width = [(2, 3), (3, 9), (1, 5)][seed % 3]
    src, dst = (leaf(N, heads, width), leaf(N, heads, 1)), leaf(N, heads, width)
    edge, parameters = (leaf(E, 1, 1), leaf(E, 1, width)), [leaf(width), leaf(1, heads, 1), leaf()]
    message, reduce = (
        random_message(seed, parameters),
        ["sum", "max", "mean", "min", None][seed % 5],
    )

    def run():
        if reduce is None:
            return gnn.map_edges(graph, message, src=src, dst=dst, edge=edge)
        return gnn.propagate(graph, message, reduce, src=src, dst=dst, edge=edge)

    inputs = [*src, dst, *edge, *parameters]
    check(run, inputs, "generated")
    if seed % 2:
        check(lambda: torch.autograd.grad(run().sin().sum(), dst, create_graph=True)[0], inputs)


@kernel_routes
@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_softmax(route, graph, dropout):
    x, y, vector, bias = leaf(N, 2, 3), leaf(N, 2, 3), leaf(2, 3), leaf(E, 1)
    with torch.no_grad():
        bias[graph.edge_index[1] == 1] = -torch.inf

    def attend(src, dst, edge):
        return (F.leaky_relu(src + dst, 0.2) * vector).sum(-1) + edge, src

    def run():
        return gnn.propagate(graph, attend, gnn.Softmax(dropout), src=x, dst=y, edge=bias)

    check(run, [x, y, vector, bias], "generated")
    if not dropout:
        check(
            lambda: torch.autograd.grad(run().sin().sum(), x, create_graph=True)[0], [x, y, vector]
        )


@kernel_routes
def test_a_value_is_split_into_heads_on_the_edge(route, graph):
    x, y, vector, w = leaf(N, 6), leaf(N, 6), leaf(2, 3), leaf(E, 1)

    def attend(src, dst, edge):
        hidden = F.leaky_relu(src + dst * edge).view(-1, 2, 3)
        return (hidden * vector).sum(-1) + (src * dst).sum(1, keepdim=True), src.view(-1, 2, 3)

    def run():
        return gnn.propagate(graph, attend, "softmax", src=x, dst=y, edge=w)

    check(run, [x, y, vector, w], "generated")


@kernel_routes
def test_the_ends_of_the_number_line(route):
    values = [0.0, 1e-42, 1e-20, 1e-4, 0.04, 0.7, 1, 5, 80, 90, 3e38, torch.inf, torch.nan]
    x = torch.tensor([*values, *(-v for v in values)]).expand(2, -1)
    functions = torch.exp, torch.log, torch.sqrt, torch.tanh, torch.sigmoid, F.softplus, torch.relu

    def message(src, dst, edge):
        return tuple(function(src * dst) for function in functions)

    found = gnn.map_edges(gnn.Graph([[0, 1], [1, 0]]), message, src=x, dst=torch.ones_like(x))
    torch.testing.assert_close(
        found, tuple(f(x) for f in functions), rtol=1e-5, atol=1e-36, equal_nan=True
    )


@kernel_routes
@pytest.mark.parametrize(
    ("values", "expected", "gradient"),
    [
        ([3.0, 3, 1], 3, [1, 0, 0]),
        ([1.0, torch.nan, 5], torch.nan, [0, 1, 0]),
        ([-torch.inf] * 3, -torch.inf, [1, 0, 0]),
    ],
)
def test_ties_nan_and_empty_rows_under_max(route, values, expected, gradient):
    x, graph = torch.tensor(values, requires_grad=True), gnn.Graph([[0, 1, 2], [0, 0, 0]], (3, 2))
    out = gnn.propagate(graph, lambda s, d, e: s + d, "max", src=x, dst=torch.zeros(2))
    torch.testing.assert_close(out, torch.tensor([expected, 0.0]), equal_nan=True)
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == gradient


def test_half_types_are_summed_in_float32():
    graph, x = gnn.Graph(torch.zeros(2, 5000, dtype=torch.long), 1), torch.ones(1, 2).half()
    out = gnn.propagate(graph, lambda s, d, e: s * d, src=x.requires_grad_(), dst=x)
    assert (out.dtype, out.tolist()) == (torch.float16, [[5000, 5000]])
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[10_000, 10_000]]


def test_work_leaves_the_edges(graph, monkeypatch):
    layer, x, z, rows = nn.Linear(11, 3).double(), leaf(N, 4), leaf(E, 2), []

    def message(src, dst, edge):
        return layer(torch.cat([dst, src - dst, edge, (src * dst).sum(1, keepdim=True)], 1)).tanh()

    def run():
        return gnn.propagate(graph, message, src=x, dst=x, edge=z)

    check(run, [x, z, *layer.parameters()], "generated")
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as recording:
        run()
    rows = [
        event.input_shapes[0][0] for event in recording.events() if event.name == "aten::linear"
    ]
    assert rows == [N, N]


def test_nodes_without_edges_do_not_spoil_gradients():
    graph, scale = gnn.Graph([[0, 1], [1, 0]], 3), leaf()
    degree = torch.tensor([1.0, 2, 0]).double().requires_grad_()
    check(
        lambda: gnn.propagate(
            graph, lambda s, d, e: (s.log() * scale) * d.rsqrt(), src=degree, dst=degree
        ),
        [degree, scale],
    )


def test_nothing_captured_goes_stale(graph):
    x, state, drop = (
        leaf(N, 3),
        {"number": 2.0, "tensor": leaf(3), "act": torch.add},
        nn.Dropout(1.0),
    )

    def run():
        def message(src, dst, edge):
            return drop(state["act"](src * state["number"], dst) * state["tensor"] + state["edge"])

        return gnn.propagate(graph, message, src=x, dst=x)

    drop.eval(), state.update(edge=leaf(E, 1))
    check(run, [x, state["tensor"], state["edge"]], "generated")
    versions = len(cpu._generated._versions)
    state.update(number=-3, tensor=leaf(3), edge=leaf(E, 1))
    check(run, [x, state["tensor"], state["edge"]], "generated")
    state["tensor"].data.mul_(2)
    check(run, [x, state["tensor"], state["edge"]])
    assert len(cpu._generated._versions) == versions
    state["act"] = torch.sub
    torch.testing.assert_close(run(), gnn.backend("reference")(run)())
    drop.train()
    assert not run().any()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "softmax"])
def test_chunks(graph, small_chunks, reduce):
    net = nn.Sequential(nn.Linear(7, 4), nn.ReLU(True), nn.Linear(4, 4), nn.LayerNorm(4)).double()
    x, z = leaf(N, 3), leaf(E, 1)

    def message(src, dst, edge):
        out = net(torch.cat([src, dst, edge], -1)).view(src.size(0), 2, -1)
        return (out[..., 0], out.softmax(-1)) if reduce == "softmax" else out

    def run():
        return gnn.propagate(graph, message, reduce, src=x, dst=x, edge=z)

    inputs = [x, z, *net.parameters()]
    check(run, inputs, "chunks, with recomputation, because")
    check(lambda: torch.autograd.grad(run().sin().sum(), x, create_graph=True)[0], inputs)


def test_dropout_replays_in_chunks(graph, small_chunks):
    z = torch.ones(E, 8, requires_grad=True)

    def run():
        return gnn.propagate(graph, lambda s, d, e: F.dropout(e, 0.5), edge=z)

    assert "chunks, with recomputation, because dropout" in gnn.explain(run)[0].why
    out = run()
    state = torch.get_rng_state()
    (mask,) = torch.autograd.grad(out.sum(), z)
    assert torch.equal(state, torch.get_rng_state())
    assert mask.unique().tolist() == [0, 2]
    assert torch.equal(out, torch.zeros(N, 8).index_add(0, graph.edge_index[1], mask))


@pytest.mark.parametrize("is_fused", [True, False])
def test_memory_is_bounded_in_training(is_fused, monkeypatch):
    monkeypatch.setattr("graphnn.ops.routes.limits.CHUNK_NUMBERS", {"cpu": 1 << 16})
    graph, x = (
        gnn.Graph(torch.randint(200, (2, 40_000)), 200),
        torch.randn(200, 32).requires_grad_(),
    )
    last, saved = nn.Identity() if is_fused else nn.Sequential(nn.Linear(32, 32), nn.Tanh()), []

    def run():
        return gnn.propagate(graph, lambda s, d, e: last((s - d).relu()), src=x, dst=x)

    run().sum().backward()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t.numel()) or t, lambda t: t
        ):
            out = run()
        out.sum().backward()
    assert sum(saved) < 3 * x.numel()
    assert max(event.self_cpu_memory_usage for event in recording.events()) < 40_000 * 32 * 4 / 8


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: -grad)


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x.sign())
    backward = staticmethod(lambda ctx, grad: grad)


def changes_a_view(src, dst, edge):
    total = src + dst
    total[:, :1].mul_(2)
    return total


@pytest.mark.parametrize(
    ("message", "why"),
    [
        (lambda s, d, e: F.batch_norm(s * d, None, None, training=True), "batch_norm mixes"),
        (lambda s, d, e: s - (s * d).mean(0), "mean mixes"),
        (lambda s, d, e: (s * d).softmax(0), "softmax mixes"),
        (lambda s, d, e: s * d.cumsum(0), "cumsum mixes"),
        (lambda s, d, e: s * d.flip(0), "flip"),
        (lambda s, d, e: s * d[:1], "getitem mixes"),
        (lambda s, d, e: s * d[:E], "getitem mixes"),
        (lambda s, d, e: s * d.split(E)[0], "split mixes"),
        (lambda s, d, e: s * d / s.max(), "max mixes"),
        (lambda s, d, e: s * d if s.sum(1).gt(0).any() else s, "any"),
        (lambda s, d, e: s * d + torch.randn(E, 3), "randn"),
        (lambda s, d, e: Reverse.apply(s * d) * d, None),
        (lambda s, d, e: Rounded.apply(s * d), None),
        (changes_a_view, "in place"),
    ],
)
def test_other_messages_run_whole(graph, small_chunks, message, why):
    x = leaf(N, 3)
    check(lambda: gnn.propagate(graph, message, src=x, dst=x), [x], why)


def test_batch_norm_counts_each_call_once_and_fuses_nothing_stale(graph, small_chunks):
    norm, x = nn.BatchNorm1d(3).double(), leaf(N, 3)

    def run():
        return gnn.propagate(graph, lambda s, d, e: norm(s * d), src=x, dst=x)

    for _ in range(4):
        run()
    assert norm.num_batches_tracked == 4
    norm.eval()
    check(run, [x, *norm.parameters()], "chunks")


def test_a_value_that_the_message_keeps_is_real(graph):
    x, kept = leaf(N, 3), []

    def message(src, dst, edge):
        assert isinstance(src, torch.Tensor) and src.shape == (E, 3) and src.dtype == x.dtype
        kept.append(gate := (src * dst).sigmoid())
        return gate * src

    def run():
        return gnn.propagate(graph, message, src=x, dst=x).sum() + kept.pop().square().sum()

    check(run, [x], "keeps a value")
    assert not kept

    def dropped(src, dst, edge):
        kept.append(F.dropout(src * dst))
        return kept[-1] * 2

    out = gnn.map_edges(graph, dropped, src=x, dst=x)
    assert torch.equal(out, kept[0] * 2)
    assert (torch.autograd.grad(out.sum(), kept)[0] == 2).all()


@pytest.mark.parametrize(
    "message",
    [
        lambda s, d, e: F.normalize(s, dim=-1) * d[:, [0]].detach() + s.new_ones(3),
        lambda s, d, e: F.normalize(s) * d.chunk(3, 1)[1] + TABLE[e],
        lambda s, d, e: torch.einsum("ec,ed->ecd", s, d).flatten(1),
        lambda s, d, e: torch.cat([s, s - d], dim=1) * (e > 0).unsqueeze(1),
        lambda s, d, e: (s @ TABLE.T).sin(),
        lambda s, d, e: (s * d)[:, (2, 0, 1)] + s,
        lambda s, d, e: torch.add(input=F.linear(s * d, TABLE), other=s[:, :2]).chunk(2, 1)[0],
        lambda s, d, e: (s * d).float().double() * e.view(-1, 1) ** 2,
        lambda s, d, e: torch.ones(E, 3).double(),
    ],
)
def test_assorted_messages(graph, small_chunks, message):
    x, kinds = leaf(N, 3), torch.randint(2, (E,))

    def run():
        return gnn.propagate(graph, message, "mean", src=x, dst=x, edge=kinds)

    with torch.inference_mode():
        first = run()
    check(run, [x, TABLE])
    torch.testing.assert_close(run(), first)


def test_results_repeat_on_any_threads():
    graph, x, w = gnn.Graph(random_edges(500, 500, 30_000), 500), leaf(500, 8), leaf(8)
    threads, found = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(
                with_gradients(
                    lambda: gnn.propagate(graph, lambda s, d, e: (s * w + d).tanh(), src=x, dst=x),
                    [x, w],
                )
            )
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


@kernel_routes
@pytest.mark.parametrize("shape", [(2, 5), (1, 1), (3, 1), (1, 9)])
def test_edge_products(route, graph, shape):
    x, w, scale = leaf(N, *shape), leaf(E), torch.rand(N).double()
    check(lambda: gnn.map_edges(graph, gnn.messages.dot, src=x, dst=x.sin()), [x])
    normalized = gnn.messages.normalized
    check(lambda: gnn.propagate(graph, normalized, src=(x, scale), dst=scale + 1, edge=w), [x, w])


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("is_fused", [True, False])
def test_batched_gradients(graph, small_chunks, reduce, is_fused):
    def run(x, z, w):
        def message(src, dst, edge):
            value = (src * dst * 0.5 + edge).tanh() * w
            return value if is_fused else value.softmax(1)

        return gnn.propagate(graph, message, reduce, src=x, dst=x, edge=z).sum(0)

    inputs, jacobian = (leaf(N, 3), leaf(E, 1), leaf(3)), torch.autograd.functional.jacobian
    expected = gnn.backend("reference")(jacobian)(run, inputs)
    torch.testing.assert_close(jacobian(run, inputs, vectorize=True), expected)
