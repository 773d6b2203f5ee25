"""Generated kernels at every size: right, and compiled only a few times."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from hypothesis import given, settings
from hypothesis import strategies as st

import graphnn as gnn
from graphnn import messages
from graphnn.kernels.program import cpu, text

pytestmark = pytest.mark.usefixtures("always_traced", "short_segments")
N, E = 6, 40
kernel_routes = pytest.mark.parametrize("route", ["numba", "triton"], indirect=True)


@pytest.fixture
def graph(short_segments):
    return gnn.Graph(random_edges(N, N, E), N)


def check(run, inputs):
    assert_same(run, gnn.backend("reference")(run), inputs, tolerance=1e-9)
    assert "fused" in gnn.explain(run)[0].why


def gaussian(s, d, e):
    return torch.exp(-0.01 * (s - d).square().sum(-1, keepdim=True)) * s


@pytest.mark.parametrize(("message", "sets"), [(lambda s, d, e: (s * d).cos(), 1), (gaussian, 2)])
def test_few_kernels_serve_every_flat_row(graph, message, sets):
    counts = []
    for width in [*range(2, 40), 63, 64, 65, 127, 200, 1500]:
        x, y = leaf(N, width), leaf(N, width)
        check(lambda: gnn.propagate(graph, message, src=x, dst=y), [x, y])  # noqa: B023
        counts.append(len(cpu._generated._versions))
    assert len(set(counts)) <= 2
    assert len(set(counts[:-1])) <= sets


def test_leading_sizes_compile_nothing(graph):
    counts = []
    for batch in range(1, 21):
        x = leaf(N, batch, 5)
        check(lambda: gnn.propagate(graph, lambda s, d, e: s.sin() * d, "max", src=x, dst=x), [x])  # noqa: B023
        counts.append(len(cpu._generated._versions))
    assert counts[0] == counts[-1]


@settings(max_examples=15)
@given(
    heads=st.sampled_from([(), (2,), (3,), (8,), (11,), (12,), (2, 3)]),
    key_width=st.sampled_from([2, 4, 5, 16, 33]),
    value_width=st.sampled_from([1, 4, 8, 19]),
    mask=st.sampled_from(["none", "edge", "head"]),
)
def test_attention_of_any_shape(graph, heads, key_width, value_width, mask):
    check_attention(graph, heads, key_width, value_width, mask)


@pytest.mark.parametrize("route", ["triton"], indirect=True)
@pytest.mark.parametrize("case", [((3,), 33, 5, "head"), ((2, 3), 2, 4, "edge")])
def test_attention_in_several_tiles(route, graph, case):
    check_attention(graph, *case)


def check_attention(graph, heads, key_width, value_width, mask):
    k, q, v = leaf(N, *heads, key_width), leaf(N, *heads, key_width), leaf(N, *heads, value_width)
    bias = {"none": [], "edge": [leaf(E)], "head": [leaf(E, *heads[-1:])]}[mask]
    operands = {"src": (k, v), "dst": q, "edge": bias[0] if bias else None}
    check(
        lambda: gnn.propagate(graph, messages.MaskedAttention(), gnn.Softmax(0.3), **operands),
        [k, q, v, *bias],
    )


@pytest.mark.parametrize("shape", [(2, 300), (2, 2048), (1100,)])
def test_heads_too_wide_for_the_registers(graph, shape):
    x, y, vector = leaf(N, *shape), leaf(N, *shape), leaf(*shape)
    message = messages.GATv2Attention(vector / 30)
    check(lambda: gnn.propagate(graph, message, "softmax", src=x, dst=y), [x, y])


@kernel_routes
def test_rows_too_wide_to_hold_whole(route, graph):
    x, w = leaf(N, 2, 1100), leaf(E, 2)
    check(lambda: gnn.propagate(graph, messages.weighted, src=x, edge=w), [x, w])
    check(lambda: gnn.map_edges(graph, lambda s, d, e: (s * d).sum(-1).tanh(), src=x, dst=x), [x])

    def run():
        return gnn.propagate(graph, gaussian, src=x / 30, dst=x / 20)

    assert_same(run, gnn.backend("reference")(run), [x])
    assert ("too wide" in gnn.explain(run)[0].declined) == (route == "triton")


@kernel_routes
def test_two_unrelated_axes(route, graph):
    def message(src, dst, edge):
        return src[0] * (src[1] - dst).norm(dim=-1, keepdim=True)

    x, points, others = leaf(N, 70), leaf(N, 3), leaf(N, 3)
    check(lambda: gnn.propagate(graph, message, src=(x, points), dst=others), [x, points, others])


@kernel_routes
def test_operands_of_mixed_types(route, graph):
    x, w = leaf(N, 5, dtype=torch.bfloat16), leaf(E)
    bias = leaf(5, dtype=torch.float32)
    out = gnn.propagate(graph, messages.weighted, src=x, edge=w, plus=bias)
    expected = gnn.backend("reference")(gnn.propagate)(graph, messages.weighted, src=x, edge=w)
    torch.testing.assert_close(out, expected + bias)


@pytest.mark.parametrize("nodes", [0, 1, 7, 8, 9, 16])
def test_a_task_without_targets_adds_nothing_to_a_gradient(nodes, monkeypatch):
    def poisoned(shape, dtype, device):
        return torch.full(shape, torch.nan if dtype.is_floating_point else -7, dtype=dtype)

    monkeypatch.setattr("graphnn.kernels.program.launching.empty", poisoned)
    graph = gnn.Graph(torch.arange(nodes).repeat(2, 3), nodes)
    x, vector = leaf(nodes, 2, 3), leaf(2, 3)
    message = messages.GATv2Attention(vector)
    check(lambda: gnn.propagate(graph, message, "softmax", src=x, dst=x), [x, vector])


def test_a_program_with_an_unknown_operation_is_refused():
    with pytest.raises(ValueError, match="cannot run a program with 'system'"):
        text.read('[[["system", [], [], null, false]], ["torch.float32", [], [], []]]')
