"""The tracer moves or fuses only what gives the same result as running the message as written."""

import math
from functools import partial

import pytest
import torch
from helpers import assert_same, leaf, with_gradients
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import graphnn as gnn

N, E = 8, 300  # enough edges to be traced by default
TABLE, MATRIX = leaf(5, 3), leaf(3, 3)


@pytest.fixture
def graph():
    """The last node has no edges."""
    return gnn.Graph(torch.randint(N - 1, (2, E)), N)


def by_hand(graph, message, src, dst):
    sources, targets = graph.edge_index
    values = message(tuple(x[sources] for x in src), dst[targets], None)
    return values.new_zeros(N, *values.shape[1:]).index_add(0, targets, values)


def check(graph, part, ids):
    """`part(x, ids)` sees only the source, so it leaves the edges if it may. Returns the route."""
    x = leaf(N, 3)

    def message(src, dst, edge):
        return part(*src).reshape(len(dst), -1).sin().sum(1, keepdim=True) * dst

    def run():
        return gnn.propagate(graph, message, src=(x, ids), dst=x)

    def expected():
        return by_hand(graph, message, (x, ids), x)

    assert_same(run, expected, [x, TABLE, MATRIX])
    with torch.no_grad():
        assert_close(run(), expected())
    return gnn.explain(run)[0].why


def named_as_torchs(x):
    if torch.overrides.has_torch_function((x,)):
        return torch.overrides.handle_torch_function(named_as_torchs, (x,), x)
    return x.flip(0)


named_as_torchs.__name__ = "relu"
ONE = torch.tensor(1)


@pytest.mark.parametrize(
    "part",
    [
        lambda x, ids: ids.cumsum(0).double(),
        lambda x, ids: ids.cumsum(axis=-1).double(),
        lambda x, ids: F.normalize(ids.double(), dim=0),
        lambda x, ids: F.one_hot(ids).double(),
        lambda x, ids: F.one_hot(ids, num_classes=-1).double(),
        lambda x, ids: F.embedding(ids, TABLE, scale_grad_by_freq=True),
        lambda x, ids: torch.embedding(TABLE, ids, -1, True),
        lambda x, ids: F.embedding(ids, TABLE.detach().clone(), max_norm=0.5),
        lambda x, ids: F.softmax(x.unsqueeze(1), None, _stacklevel=9),
        lambda x, ids: torch.einsum("ec,fc->ec", x, x),
        lambda x, ids: x.movedim(ONE, 0).T,
        lambda x, ids: x[:, torch.tensor([True, False, True])],
        lambda x, ids: x[:, 1].unsqueeze(1) + x[:, True].sum(1),
        lambda x, ids: x[:, 0][..., :E],
        lambda x, ids: named_as_torchs(x),
    ],
)
@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_what_depends_on_other_edges_runs_whole(graph, part):
    assert "whole" in check(graph, part, torch.arange(N) % 5)


@pytest.mark.parametrize(
    "part",
    [
        lambda x, ids: F.embedding(ids, TABLE, padding_idx=0),
        lambda x, ids: TABLE[ids],
        lambda x, ids: TABLE[ids, 1],
        lambda x, ids: F.one_hot(ids, 5).double(),
        lambda x, ids: TABLE[(x[:, 0] * 0 + ids).long()],
        lambda x, ids: ids.unsqueeze(1).expand(-1, 3).cumsum(1) * x,
        lambda x, ids: x.cumsum_(1),
        lambda x, ids: x.softmax(-1) @ MATRIX,
        lambda x, ids: torch.einsum("...c,cd,...d->...", x, MATRIX, x),
        lambda x, ids: torch.linalg.cross(x, x @ MATRIX),
        lambda x, ids: F.layer_norm(x, (3,)).split(2, 1)[0],
        lambda x, ids: x[:, :ONE].squeeze(),
    ],
)
def test_what_stays_within_an_edge_is_fused_and_never_sees_unused_nodes(graph, part):
    ids = torch.tensor([*range(5), 0, 1, -99])
    assert "fused" in check(graph, part, ids)


@pytest.mark.filterwarnings("ignore:Using torch.cross")
def test_axes_chosen_by_length_are_those_of_the_edges():
    for count in (1, 3):
        graph, x, y = gnn.Graph(torch.randint(count, (2, E)), count), leaf(count, 3), leaf(count, 3)

        def message(src, dst, edge):
            return src[0].cross(src[1], dim=None) * dst[:, :1].squeeze().unsqueeze(1)

        def run(graph=graph, x=x, y=y):
            return gnn.propagate(graph, message, src=(x, y), dst=x)

        assert_same(run, gnn.backend("reference")(run), [x, y])


def test_types_follow_the_numbers_and_torchs_default(graph):
    ids, x = torch.arange(N), torch.ones(N, dtype=torch.float16)

    def result(power):
        return gnn.propagate(graph, lambda s, d, e: s**power * d, src=ids, dst=x).dtype

    assert [result(2), result(2.0)] == [torch.float16, torch.float32]
    torch.set_default_dtype(torch.float64)
    try:
        assert result(2.0) == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("options", [{"sparse": True}, {"max_norm": 0.5}])
def test_an_embedding_keeps_its_effects(graph, small_chunks, options):
    ids, found = torch.tensor([0, 1, 0, 1, 0, 1, 0, 4]), []
    for backend in ("sparse", "reference"):
        table = nn.Embedding.from_pretrained(TABLE.detach().clone(), False, **options)
        with gnn.backend(backend):
            out = gnn.propagate(graph, lambda s, d, e, f=table: f(s + d), src=ids, dst=ids)
        out.square().sum().backward()
        found.append((out, table.weight, table.weight.grad.layout, table.weight.grad.to_dense()))
    assert found[0][2] == found[1][2]
    assert_close(*(each[:2] + each[3:] for each in found))


AT_THE_ENDS = [
    lambda x, y: x.exp().log(),
    lambda x, y: x.sigmoid().log(),
    lambda x, y: F.softplus(x),
    lambda x, y: F.elu(x.clamp(max=1)),  # torch's own slope at NaN varies with the position
    lambda x, y: x**-2,
    lambda x, y: x.abs().reciprocal(),
    lambda x, y: x / y,
    lambda x, y: x.maximum(y),
    lambda x, y: x.clamp(y, y + 1),
]


@pytest.mark.parametrize("route", ["numba", "triton"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients_at_the_ends_of_the_number_line(route, always_traced, dtype):
    limits = torch.finfo(dtype)
    near_limits = [-math.log(limits.tiny) - 0.3, math.log(limits.max) - 0.1, 1e4]
    sizes = [0.0, limits.tiny / 4, limits.tiny**0.3, 1e-4, 0.7, *near_limits, math.inf, math.nan]
    numbers = torch.tensor([*sizes, *(-size for size in sizes)], dtype=dtype)
    count = len(numbers)
    xs = tuple(numbers.clone().requires_grad_() for _ in AT_THE_ENDS)
    y, graph = numbers.roll(1), gnn.Graph(torch.arange(count).expand(2, -1), count)

    def message(src, dst, edge):
        return tuple(f(x * dst, edge) for f, x in zip(AT_THE_ENDS, src, strict=True))

    def fused():
        return gnn.map_edges(graph, message, src=xs, dst=torch.ones_like(y), edge=y)

    assert "generated" in gnn.explain(fused)[0].why
    assert_close(
        with_gradients(lambda: torch.stack(fused()), xs),
        with_gradients(lambda: torch.stack(message(xs, 1, y)), xs),
        rtol=100 * limits.eps,
        atol=limits.tiny / 1000,
        equal_nan=True,
    )


CLAMPS = [
    lambda x, low, high: x.clamp(low, high),
    lambda x, low, high: x.clamp(min=low) + 2 * x.clamp_max(high),
    lambda x, low, high: (x + 0 * low * high).clamp(0, 2),
    lambda x, low, high: (x + low).clamp_min(1) + 2 * (x + high).clip(max=2.0),
]


@pytest.mark.parametrize("route", ["numba", "triton"], indirect=True)
def test_the_slope_of_clamp_at_its_bounds_is_torchs(route, always_traced):
    triples = torch.cartesian_prod(*[torch.tensor([0, 1, 2, math.nan])] * 3).T
    graph = gnn.Graph(torch.arange(64).expand(2, -1), 64)
    x, low, high = leaves = [numbers.clone().requires_grad_() for numbers in triples]
    for clamp in CLAMPS:
        fused = partial(gnn.map_edges, graph, clamp, src=x, dst=low, edge=high)
        assert "generated" in gnn.explain(fused)[0].why
        expected = with_gradients(partial(clamp, *leaves), leaves)
        assert_close(with_gradients(fused, leaves), expected, equal_nan=True)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.is_logging, self.runs = nn.Linear(3, 1).double(), False, 0

    def message(self, src, dst, edge):
        self.runs += 1
        weight = self.gate.weight.exp()
        if self.is_logging:
            self.largest = src.max().item()
        return F.linear(src.softmax(-1), weight) * dst

    def forward(self, x, graph):
        return gnn.propagate(graph, self.message, src=x, dst=x)


@pytest.mark.parametrize("wrong", [leaf(N, 4), leaf(N), leaf(N, 3, dtype=torch.float32)])
def test_errors_are_not_remembered(graph, wrong):
    layer = Gated()
    for _ in range(3):
        with pytest.raises(RuntimeError):
            layer(wrong, graph)
    assert "fused" in gnn.explain(layer.eval(), leaf(N, 3), graph)[0].why


def test_an_error_with_the_right_operands_is_not_remembered(graph):
    layer, x = Gated().eval(), leaf(N, 3)
    for _ in range(3):
        with pytest.raises(RuntimeError):
            layer.float()(x, graph)
    assert "fused" in gnn.explain(layer.double(), x, graph)[0].why


def test_an_obstacle_is_remembered_only_while_it_lasts(graph):
    layer, x = Gated().eval(), leaf(N, 3)
    layer.is_logging = True
    for _ in range(5):
        layer(x, graph)
    assert layer.runs == 5
    layer.is_logging = False
    assert "fused" in gnn.explain(layer, x, graph)[0].why
    steps = []

    def logs_at_first(src, dst, edge):
        return src * dst if len(steps) > 5 else src * dst * bool(src.any())

    for _ in range(101):
        steps.append(gnn.explain(gnn.propagate, graph, logs_at_first, src=x, dst=x)[0].why)
    assert "whole" in steps[0] and "fused" in steps[-1]


def test_a_message_that_runs_whole_runs_once(graph):
    norm, x, z, log = nn.BatchNorm1d(3).double(), leaf(N, 3), leaf(graph.num_edges, 3), []

    def message(src, dst, edge):
        total = src + dst
        first, gate = total[:, :1], (src * edge).sigmoid()
        log.append(gate)
        with torch.no_grad():
            centre = total.mean(0)
        rank = first.mul_(2).unsqueeze_(1).dim() + first.dim()
        return norm(total * gate) - centre + rank

    def run():
        log.clear()
        return gnn.propagate(graph, message, src=x, dst=x, edge=z) + sum(log).square().sum()

    check = gnn.backend("reference")(run)
    for _ in range(3):
        assert_same(run, check, [x, z, norm.weight])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_on_purpose_is_kept(graph, dtype):
    x = torch.full((N, 1), 300.5)
    out = gnn.map_edges(graph, lambda s, d, e: (s * d).to(dtype).float(), src=x, dst=x)
    assert out.unique().tolist() == (x * x).to(dtype).float().unique().tolist()


def test_a_checkpoint_saves_the_same_tensors_in_both_runs(graph):
    layer, x = Gated(), leaf(N, 3)
    layer.is_logging = True
    assert_same(
        lambda: sum(checkpoint(layer, x, graph, use_reentrant=False) for _ in range(3)),
        lambda: 3 * layer(x, graph),
        [x, layer.gate.weight],
    )
