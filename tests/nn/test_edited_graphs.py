"""Linear, recurrent and attention layers on other graphs, against independent formulas."""

import copy

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch_geometric import nn as pyg

import graphnn as gnn


def matrix_of(layer):
    sources, targets = layer.graph.edge_index
    empty = layer.weight.new_zeros(layer.out_features, layer.in_features)
    return empty.index_put((targets, sources), layer.weight, accumulate=True)


@pytest.mark.parametrize("lead", [(), (3,), (2, 3), (0,)])
def test_linear_from_graph(route, lead):
    layer = gnn.nn.Linear.from_graph(gnn.Graph(random_edges(6, 4, 15), (6, 4))).double()
    x = leaf(*lead, 6)
    assert_same(
        lambda: layer(x), lambda: x @ matrix_of(layer).T + layer.bias, [x, *layer.parameters()]
    )


@pytest.mark.parametrize(("density", "expected"), [(0.05, "sparse"), (0.95, "dense")])
def test_linear_routes_by_cost(density, expected):
    edges = (torch.rand(90, 70) < density).nonzero().T
    layer, x = gnn.nn.Linear.from_graph(gnn.Graph(edges, (90, 70))).double(), leaf(500, 90)
    assert gnn.explain(layer, x)[0].route == expected
    assert_same(
        lambda: layer(x), lambda: x @ matrix_of(layer).T + layer.bias, [x, *layer.parameters()]
    )
    spoiled = layer(x.detach().index_fill(1, torch.tensor([0]), torch.nan)).isnan().any(0)
    assert torch.equal(spoiled, matrix_of(layer)[:, 0] != 0)


def test_linear_keeps_its_graph_in_the_state_dict(tmp_path):
    first, second = (
        gnn.nn.Linear.from_graph(gnn.Graph(random_edges(6, 4, count), (6, 4))) for count in (15, 9)
    )
    torch.save(first.state_dict(), tmp_path / "weights")
    second.load_state_dict(torch.load(tmp_path / "weights"))
    x = torch.randn(3, 6)
    assert torch.equal(first(x), second(x))
    assert torch.equal(first(x), copy.deepcopy(first)(x))
    with pytest.raises(RuntimeError, match="edge_index"):
        second.load_state_dict({"weight": first.weight + 1, "bias": first.bias})
    assert torch.equal(first.weight, second.weight)


def child_sum(layer, x, children, node, start):
    """Tai, Socher and Manning's equations 2 to 8, by recursion. Returns (h, c)."""
    below = [child_sum(layer, x, children, child, start) for child in children[node]] or [start]
    own = (layer.weight_ih_l0 @ x[node] + layer.bias_ih_l0 + layer.bias_hh_l0).chunk(4)
    u_i, u_f, u_g, u_o = layer.weight_hh_l0.chunk(4)
    total = sum(h for h, _ in below)
    c = torch.sigmoid(own[0] + u_i @ total) * torch.tanh(own[2] + u_g @ total)
    c = c + sum(torch.sigmoid(own[1] + u_f @ h) * c_k for h, c_k in below)
    return torch.sigmoid(own[3] + u_o @ total) * torch.tanh(c), c


def random_parents(count):
    order = torch.randperm(count).tolist()
    parents = [-1] * count
    for rank in range(1, count):
        parents[order[rank]] = order[int(torch.randint(rank, ()))]
    return parents


@pytest.mark.parametrize("has_state", [False, True])
def test_tree_lstm(route, has_state):
    forest, layer = [random_parents(n) for n in (7, 1, 5)], gnn.nn.LSTM(3, 4).double()
    x, state = leaf(13, 3), (leaf(1, 3, 4), leaf(1, 3, 4))

    def ours():
        trees = gnn.batch([gnn.tree(parents) for parents in forest])
        out, (h, c) = layer(x, state if has_state else None, graph=trees)
        return torch.cat([out, h[-1], c[-1]])

    def recursive():
        nodes, roots = [], []
        for at, (parents, rows) in enumerate(zip(forest, x.split([7, 1, 5]), strict=True)):
            children = [[k for k, p in enumerate(parents) if p == n] for n in range(len(parents))]
            start = [part[0, at] * has_state for part in state]
            found = [child_sum(layer, rows, children, n, start) for n in range(len(parents))]
            nodes += [h for h, _ in found]
            roots.append(found[parents.index(-1)])
        return torch.stack([*nodes, *(h for h, _ in roots), *(c for _, c in roots)])

    assert_same(ours, recursive, [x, *state, *layer.parameters()])


@pytest.mark.usefixtures("default_and_kernels")
@settings(max_examples=25)
@given(st.integers(1, 8), st.integers(0, 16), st.sampled_from(["LSTM", "GRU", "RNN"]))
def test_recurrent_layers_on_a_dag(count, num_edges, name):
    pairs = torch.randint(count, (2, num_edges)).sort(0).values
    edges = torch.randperm(count)[pairs[:, pairs[0] != pairs[1]]]
    before = [edges[0, edges[1] == node].tolist() for node in range(count)]
    layer, x, zero = getattr(gnn.nn, name)(3, 4).double(), leaf(count, 3), torch.zeros(4).double()

    def state(node):
        if name == "LSTM":
            return child_sum(layer, x, before, node, (zero, zero))[0]
        cell = torch.gru_cell if name == "GRU" else torch.rnn_tanh_cell
        return cell(x[node, None], sum(map(state, before[node]), zero)[None], *layer.parameters())[
            0
        ]

    assert_same(
        lambda: layer(x, graph=edges)[0],
        lambda: torch.stack([state(node) for node in range(count)]),
        [x, *layer.parameters()],
    )


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_batch_of_chains_equals_torch(name):
    layer, x = getattr(gnn.nn, name)(3, 4, 2, bidirectional=True).double(), leaf(2, 5, 3)
    state = (leaf(4, 2, 4), leaf(4, 2, 4)) if name == "LSTM" else leaf(4, 2, 4)
    expected = getattr(nn, name).forward(layer, x.transpose(0, 1), state)
    out, final = layer(x.flatten(0, 1), state, graph=gnn.batch([gnn.chain(5)] * 2))
    torch.testing.assert_close((out.view(2, 5, 8).transpose(0, 1), final), expected)
    for chain in gnn.chain(5), gnn.tree([1, 2, 3, 4, -1]):
        torch.testing.assert_close(layer(x.transpose(0, 1), state, graph=chain), expected)


def test_the_backward_direction_runs_from_the_root():
    layer, x = gnn.nn.GRU(3, 4, bidirectional=True), torch.randn(4, 3)
    out, final = layer(x, graph=gnn.tree([-1, 0, 0, 2]))
    path = nn.GRU.forward(layer, x[[3, 2, 0]])[0]
    torch.testing.assert_close(out[[3, 2, 0], 4:], path[:, 4:])
    torch.testing.assert_close(final[:, 0], torch.stack([out[0, :4], out[[1, 3], 4:].mean(0)]))


@pytest.mark.parametrize("edges", [[[0, 1, 2, 3], [1, 2, 3, 1]], [[2], [2]]])
def test_a_cycle_is_named(edges):
    cycle = "2 -> 2" if len(edges[0]) == 1 else "1 -> 2 -> 3 -> 1"
    with pytest.raises(ValueError, match=f"cycle.*{cycle}"):
        gnn.nn.LSTM(2, 2)(torch.ones(5, 2), graph=gnn.Graph(edges, 5))


def hidden(graph):
    mask = torch.ones(graph.num_dst, graph.num_src, dtype=torch.bool)
    return mask.index_put(tuple(graph.edge_index.flip(0)), torch.tensor(False))


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("has_extras", [False, True])
def test_attention_on_a_graph_is_a_dense_mask(route, need_weights, has_extras):
    layer = gnn.nn.MultiheadAttention(
        6, 2, add_bias_kv=has_extras, add_zero_attn=has_extras
    ).double()
    allowed = (torch.rand(5, 7) < 0.5).index_fill(1, torch.tensor([0]), True)
    graph, q, k = gnn.Graph(allowed.T.nonzero().T, (7, 5)), leaf(5, 2, 6), leaf(7, 2, 6)
    padding = torch.arange(7) >= torch.tensor([[4], [7]]) if has_extras else None

    def ours():
        out, weights = layer(q, k, k, padding, need_weights, graph=graph)
        own = [weights[:, : graph.num_edges].flatten()] if need_weights else []
        return torch.cat([out.flatten(), *own])

    def theirs():
        out, weights = nn.MultiheadAttention.forward(layer, q, k, k, padding, True, ~allowed)
        own = [weights[:, graph.edge_index[1], graph.edge_index[0]].flatten()] * need_weights
        return torch.cat([out.flatten(), *own])

    assert_same(ours, theirs, [q, k, *layer.parameters()])


@pytest.mark.parametrize("backend", ["auto", "sparse"])
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize(
    ("length", "window", "causal"),
    [(9, 2, False), (20, 15, True), (530, 66, True), (700, 70, False)],
)
def test_sliding_windows(backend, is_padded, length, window, causal, monkeypatch):
    monkeypatch.setattr("graphnn.ops.routes.banded.CPU_NUMBERS", 5000)
    layer = gnn.nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True).double()
    theirs = nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True).double()
    theirs.load_state_dict(layer.state_dict())
    graph, x = gnn.sliding_window(length, window, causal), leaf(2, length, 4)
    padding = torch.arange(length) >= torch.tensor([[length // 2], [length]]) if is_padded else None
    assert_same(
        gnn.backend(backend)(lambda: layer(x, None, padding, graph=graph)),
        lambda: theirs(x, hidden(graph), padding),
        [x, *layer.parameters()],
        [x, *theirs.parameters()],
    )


def test_decoder_graphs_and_torchs_stack():
    layer, x, memory = (
        gnn.nn.TransformerDecoderLayer(4, 2, 4, 0.0),
        torch.randn(5, 2, 4),
        torch.randn(3, 2, 4),
    )
    across = gnn.Graph([[0, 0, 1, 2, 2, 1], [0, 1, 2, 3, 4, 4]], (3, 5))
    expected = layer(x, memory, hidden(gnn.causal(5)), hidden(across))
    torch.testing.assert_close(layer(x, memory, graph=gnn.causal(5), memory_graph=across), expected)
    torch.testing.assert_close(layer(x, memory, tgt_is_causal=True, memory_graph=across), expected)
    encoder = gnn.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval()
    padding = torch.arange(2) >= torch.tensor([[1], [2], [2], [1], [2]])
    with torch.no_grad():
        out = nn.TransformerEncoder(encoder, 1).eval()(x, src_key_padding_mask=padding)
    torch.testing.assert_close(out, encoder(x, None, padding) * ~padding.unsqueeze(2))


@pytest.mark.parametrize("backend", ["auto", "sparse", "reference"])
@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_with_no_key_gets_zeros(backend, need_weights):
    layer, x = gnn.nn.MultiheadAttention(4, 2, bias=False).double(), leaf(3, 2, 4)
    with gnn.backend(backend):
        out, _ = layer(x, x, x, torch.tensor([[True] * 3, [False] * 3]), need_weights)
    out.sum().backward()
    assert not out[:, 0].any()
    assert x.grad.isfinite().all()


def test_nan_stays_inside_a_window():
    x = torch.randn(600, 4).index_fill(0, torch.tensor([300]), torch.nan)
    out, _ = gnn.nn.MultiheadAttention(4, 1)(
        x, x, x, None, False, graph=gnn.sliding_window(600, 60)
    )
    assert out.isnan().any(1).nonzero().flatten().tolist() == list(range(241, 360))


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({}, "x"), ({"num_bases": 2}, "x"), ({"num_blocks": 2, "bias": False}, "x"),
        ({"root_weight": False}, "x"), ({}, "pair"), ({}, "none"), ({"num_bases": 2}, "ids"),
    ],
)  # fmt: skip
def test_rgcn_equals_pyg(route, aggr, options, form):
    ours, theirs = (lib.RGCNConv(6, 4, 3, aggr=aggr, **options).double() for lib in (gnn.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    x, targets = leaf(6, 6), leaf(4, 6)
    edges, kinds = random_edges(6, 4 if form == "pair" else 6, 40), torch.randint(3, (40,))
    if aggr == "max":  # the libraries share the gradient of a tie differently
        *edges, kinds = torch.cat([edges, kinds[None]]).unique(dim=1)
        edges = torch.stack(edges)
    given = {"x": x, "pair": (x, targets), "none": None, "ids": torch.randperm(6)}[form]
    named = dict(theirs.named_parameters())
    assert_same(
        lambda: ours(given, edges, kinds),
        lambda: theirs(given, edges, kinds),
        [x, targets, *ours.parameters()],
        [x, targets, *(named[name] for name, _ in ours.named_parameters())],
    )


def test_rgcn_follows_changed_relations():
    layer, x, edges = gnn.nn.RGCNConv(3, 3, 4), torch.randn(5, 3), random_edges(5, 5, 30)
    graph, kinds = gnn.Graph(edges, 5), torch.randint(4, (30,))
    layer(x, graph, kinds)
    kinds.numpy()[:15] = 0
    assert torch.equal(layer(x, graph, kinds), layer(x, gnn.Graph(edges, 5, relations=kinds)))
