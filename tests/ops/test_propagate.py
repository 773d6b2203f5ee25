"""Every message and reduction on every route, against formulas written node by node."""

import pytest
import torch
from helpers import assert_same, dense_reduce, leaf, random_edges, with_gradients
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import leaky_relu

import graphnn as gnn
from graphnn import messages

pytestmark = pytest.mark.usefixtures("route", "short_segments")
REDUCTIONS = ["sum", "mean", "max", "min"]
graphs = st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(0, 40), st.integers(0, 999))


def make_graph(sizes):
    num_src, num_dst, count, seed = sizes
    torch.manual_seed(seed)
    edges = random_edges(num_src, num_dst, count)
    return gnn.Graph(edges, (num_src, num_dst)), *edges


@pytest.mark.parametrize("reduce", REDUCTIONS)
@given(sizes=graphs, row=st.sampled_from([(), (3,), (2, 13), (150,)]))
def test_copy(reduce, sizes, row):
    g, j, i = make_graph(sizes)
    x, plus = leaf(g.num_src, *row), leaf(g.num_dst, *row)
    assert_same(
        lambda: gnn.propagate(g, messages.copy, reduce, src=x, plus=plus),
        lambda: dense_reduce(reduce, x[j], i, g.num_dst) + plus,
        [x, plus],
    )


@pytest.mark.parametrize("reduce", REDUCTIONS)
@given(sizes=graphs, heads=st.sampled_from([(), (1,), (2,), (2, 1), (2, 13), (1, 13)]))
def test_weighted(reduce, sizes, heads):
    g, j, i = make_graph(sizes)
    x, w, bias = leaf(g.num_src, 2, 13), leaf(g.num_edges, *heads), leaf(2, 13)
    spread = (g.num_edges, *heads, *[1] * (2 - len(heads)))
    assert_same(
        lambda: gnn.propagate(g, messages.weighted, reduce, src=x, edge=w, plus=bias),
        lambda: dense_reduce(reduce, x[j] * w.view(spread), i, g.num_dst) + bias,
        [x, w, bias],
    )


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("learned_scales", [False, True])
def test_normalized(reduce, learned_scales):
    g, j, i = make_graph((6, 5, 40, 0))
    x, w = leaf(6, 13), leaf(40)
    a, b = (leaf(n).requires_grad_(learned_scales) for n in (6, 5))
    assert_same(
        lambda: gnn.propagate(g, messages.normalized, reduce, src=(x, a), dst=b, edge=w),
        lambda: dense_reduce(reduce, x[j] * (a[j] * w * b[i])[:, None], i, 5),
        [x, w, a, b] if learned_scales else [x, w],
    )


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_relational(reduce):
    g, j, i = make_graph((6, 5, 40, 0))
    x, weight, relation = leaf(6, 3), leaf(4, 3, 3), torch.randint(4, (40,))
    assert_same(
        lambda: gnn.propagate(g, messages.Relational(weight), reduce, src=x, edge=relation),
        lambda: dense_reduce(reduce, torch.einsum("ea,eab->eb", x[j], weight[relation]), i, 5),
        [x, weight],
    )


@pytest.mark.parametrize("reduce", REDUCTIONS)
@given(sizes=graphs)
def test_any_python_message(reduce, sizes):
    g, j, i = make_graph(sizes)
    a, v, b, e = leaf(g.num_src, 3), leaf(g.num_src, 3), leaf(g.num_dst, 3), leaf(g.num_edges, 1)

    def gated(src, dst, edge):
        return torch.sigmoid(src[0] + dst) * src[1] + edge

    assert_same(
        lambda: gnn.propagate(g, gated, reduce, src=(a, v), dst=b, edge=e),
        lambda: dense_reduce(reduce, gated((a[j], v[j]), b[i], e), i, g.num_dst),
        [a, v, b, e],
    )


@given(sizes=graphs, heads=st.sampled_from([(), (2,), (2, 1), (2, 3)]))
def test_softmax_of_any_scores(sizes, heads):
    g, _, i = make_graph(sizes)
    score, value = leaf(g.num_edges, *heads), leaf(g.num_edges, 2, 3)
    assert_same(
        lambda: gnn.propagate(g, messages.copy_edge, "softmax", edge=(score, value)),
        lambda: dense_reduce("softmax", (score, value), i, g.num_dst),
        [score, value],
    )


def attention_case(kind, g, heads, width, has_edge, dtype=torch.float64):
    """The leaves, a call taking a reduction, and the formula for (score, value)."""
    j, i = g.edge_index
    term = (heads,) if kind == "gat" else (heads, width)
    v, a = leaf(g.num_src, heads, width, dtype=dtype), leaf(heads, width, dtype=dtype)
    k, q, e = (leaf(n, *term, dtype=dtype) for n in (g.num_src, g.num_dst, g.num_edges))
    message = {
        "gat": messages.AdditiveAttention(0.3),
        "gatv2": messages.GATv2Attention(a, 0.3),
        "dot": messages.DotAttention(),
    }[kind]
    operands = {"src": v if kind == "gatv2" else (k, v), "dst": q, "edge": e if has_edge else None}

    def formula(v, a, k, q, e):
        z = e if has_edge else 0
        if kind == "gat":
            return leaky_relu(k[j] + q[i] + z, 0.3), v[j]
        if kind == "gatv2":
            return (a * leaky_relu(v[j] + q[i] + z, 0.3)).sum(2), v[j]
        return (q[i] * (k[j] + z)).sum(2) / width**0.5, v[j] + z

    return (
        [v, a, k, q, e],
        lambda reduce, **more: gnn.propagate(g, message, reduce, **operands, **more),
        formula,
    )


KINDS = pytest.mark.parametrize("kind", ["gat", "gatv2", "dot"])


@KINDS
@pytest.mark.parametrize(
    ("heads", "width", "has_edge"), [(3, 5, True), (2, 70, False), (1, 1, False)]
)
@given(sizes=graphs)
def test_attention(kind, heads, width, has_edge, sizes):
    g, _, i = make_graph(sizes)
    leaves, attend, formula = attention_case(kind, g, heads, width, has_edge)
    bias = leaf(heads, width)
    assert_same(
        lambda: attend("softmax", plus=bias),
        lambda: dense_reduce("softmax", formula(*leaves), i, g.num_dst) + bias,
        [*leaves, bias],
    )


@KINDS
def test_attention_dropout_uses_one_mask_on_every_route(kind):
    g = make_graph((6, 5, 40, 0))[0]
    leaves, attend, _ = attention_case(kind, g, 3, 5, True)
    assert_same(
        lambda: attend(gnn.Softmax(0.4)),
        gnn.backend("reference")(lambda: attend(gnn.Softmax(0.4))),
        leaves,
    )
    assert not torch.equal(attend(gnn.Softmax(0.4)), attend(gnn.Softmax(0.4)))
    assert not attend(gnn.Softmax(1.0)).any()


@KINDS
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 1e-2), (torch.bfloat16, 8e-2)]
)
def test_attention_in_narrow_types(kind, dtype, tolerance):
    g, _, i = make_graph((6, 5, 40, 0))
    leaves, attend, formula = attention_case(kind, g, 3, 5, True, dtype)
    wide = [x.detach().double().requires_grad_() for x in leaves]
    found = with_gradients(lambda: attend("softmax"), leaves)
    exact = with_gradients(lambda: dense_reduce("softmax", formula(*wide), i, 5), wide)
    for actual, expected in zip(found, exact, strict=True):
        assert actual.dtype == dtype
        assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_gather_in_narrow_types(reduce, dtype):
    g, j, i = make_graph((6, 5, 40, 0))
    x, w = leaf(6, 13, dtype=dtype), (2.0 ** torch.randint(-2, 2, (40,))).to(dtype).requires_grad_()
    wide = [t.detach().double().requires_grad_() for t in (x, w)]
    found = with_gradients(
        lambda: gnn.propagate(g, messages.weighted, reduce, src=x, edge=w), [x, w]
    )
    exact = with_gradients(lambda: dense_reduce(reduce, wide[0][j] * wide[1][:, None], i, 5), wide)
    for actual, expected in zip(found, exact, strict=True):
        assert actual.dtype == dtype
        assert (actual - expected).norm() <= 2 * torch.finfo(dtype).eps * expected.norm()


@pytest.mark.parametrize("offset", [-1e12, 1e12])
def test_attention_gradients_survive_huge_equal_scores(offset):
    g, j, i = make_graph((6, 5, 40, 0))
    v, k, q = leaf(6, 3, 5, dtype=torch.float32), torch.zeros(6, 3), torch.full((5, 3), offset)
    assert_same(
        lambda: gnn.propagate(g, messages.AdditiveAttention(), "softmax", src=(k, v), dst=q),
        lambda: dense_reduce("mean", v[j], i, 5),
        [v],
        tolerance=1e-5,
    )


@given(sizes=graphs, row=st.sampled_from([(1,), (2, 13), (150,)]))
def test_map_edges_keeps_the_callers_order(sizes, row):
    g, j, i = make_graph(sizes)
    a, b = leaf(g.num_src, *row), leaf(g.num_dst, *row)
    assert_same(
        lambda: gnn.map_edges(g, messages.dot, src=a, dst=b), lambda: (a[j] * b[i]).sum(-1), [a, b]
    )
    assert_same(
        lambda: gnn.map_edges(g, lambda s, d, e: s - d, src=a, dst=b), lambda: a[j] - b[i], [a, b]
    )


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_strided_inputs_and_raw_edges(index_type):
    edges = random_edges(6, 6, 30).to(index_type).T.contiguous().T
    x, w = leaf(13, 12), leaf(60)
    assert_same(
        lambda: gnn.propagate(edges, messages.weighted, src=x.T[::2], edge=w[::2]),
        lambda: dense_reduce("sum", x.T[::2][edges[0]] * w[::2, None], edges[1], 6),
        [x, w],
    )


def test_integer_operands_reach_a_message():
    g, j, _ = make_graph((6, 5, 40, 0))
    ids = torch.arange(6)
    assert torch.equal(gnn.map_edges(g, lambda s, d, e: s, src=ids), j)


def test_result_can_be_changed_in_place():
    g = make_graph((6, 5, 40, 0))[0]
    leaves, attend, _ = attention_case("dot", g, 3, 5, True)
    assert_same(lambda: attend("softmax").relu_(), lambda: attend("softmax").relu(), leaves)
    x = leaf(6, 3)
    assert_same(
        lambda: gnn.propagate(g, src=x).relu_(), lambda: gnn.propagate(g, src=x).relu(), [x]
    )
