"""Small inputs on which graph libraries have gone wrong, on every route."""

import math

import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import graphnn as gnn
from graphnn import messages

pytestmark = pytest.mark.usefixtures("route")


def graph(pairs, nodes):
    return gnn.Graph(torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T, nodes)


def column(*values):
    return torch.tensor(values, dtype=torch.float32).view(-1, 1)


def unit(layer):
    for parameter in layer.parameters():
        torch.nn.init.ones_(parameter)
    return layer


def gcn(**options):
    return unit(gnn.nn.GCNConv(1, 1, bias=False, **options))


PATH = [(0, 1), (1, 0), (1, 2), (2, 1)]


@pytest.mark.parametrize(("reduce", "middle"), [("sum", 2), ("mean", 1), ("max", 1)])
def test_empty_graphs_in_a_batch(reduce, middle):
    big = gnn.batch([graph([], 0), graph([], 2), graph([], 0)])
    assert_close(gnn.readout(big, column(1, 1), reduce), column(0, middle, 0))


def test_empty_neighbourhood():
    assert_close(gnn.propagate(graph([(0, 1)], 2), reduce="max", src=column(-5, 1)), column(0, -5))


LAYERS = {
    "gcn": (lambda: gnn.nn.GCNConv(2, 4), None),
    "weighted gcn": (lambda: gnn.nn.GCNConv(2, 4), ()),
    "sage": (lambda: gnn.nn.SAGEConv(2, 4), None),
    "sage max": (lambda: gnn.nn.SAGEConv(2, 4, aggr="max"), None),
    "gin": (lambda: gnn.nn.GINConv(torch.nn.Linear(2, 4)), None),
    "gine": (lambda: gnn.nn.GINEConv(torch.nn.Linear(2, 4), edge_dim=3), (3,)),
    "gat": (lambda: gnn.nn.GATConv(2, 2, heads=2, edge_dim=3), (3,)),
    "gatv2": (lambda: gnn.nn.GATv2Conv(2, 2, heads=2, edge_dim=3, add_self_loops=False), (3,)),
    "transformer": (lambda: gnn.nn.TransformerConv(2, 2, heads=2), None),
    "nnconv": (lambda: gnn.nn.NNConv(2, 4, torch.nn.Linear(3, 8)), (3,)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges_and_no_nodes(name, nodes):
    make, edge_row = LAYERS[name]
    layer, x = make(), torch.randn(nodes, 2, requires_grad=True)
    out = layer(x, graph([], nodes), *([] if edge_row is None else [torch.ones(0, *edge_row)]))
    assert out.shape == (nodes, 4)
    grads = torch.autograd.grad(out.sum(), [x, *layer.parameters()], materialize_grads=True)
    assert all(tensor.isfinite().all() for tensor in (out, *grads))


@pytest.mark.parametrize("message", [messages.copy, lambda s, d, e: s])
@pytest.mark.parametrize("values", [(3, 3, 1), (0, -1, -2), (-math.inf,) * 3, (7,) * 40])
@pytest.mark.usefixtures("short_segments")
def test_first_edge_wins_a_tie(values, message):
    count, x = len(values), column(*values).requires_grad_()
    out = gnn.propagate(graph([(j, 0) for j in range(count)], (count, 1)), message, "max", src=x)
    out.backward(torch.ones(1, 1))
    assert out.item() == values[0]
    assert_close(x.grad, column(1, *[0] * (count - 1)))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "softmax"])
@pytest.mark.parametrize("position", [0, 1, 29])
@pytest.mark.usefixtures("short_segments")
def test_nan_reaches_its_node_only(reduce, position):
    g, x = graph([*[(j, 0) for j in range(30)], (30, 1)], (31, 3)), torch.randn(31, 1)
    x[position] = math.nan
    if reduce == "softmax":
        out = gnn.propagate(
            g,
            messages.AdditiveAttention(),
            reduce,
            src=(x, torch.ones(31, 1, 1)),
            dst=torch.ones(3, 1),
        )
    else:
        out = gnn.propagate(g, messages.copy, reduce, src=x)
    assert out.flatten().isnan().tolist() == [True, False, False]


@pytest.mark.parametrize("masked", [2, 30])
@pytest.mark.usefixtures("short_segments")
def test_fully_masked_softmax(masked):
    g = graph([*[(j, 0) for j in range(masked)], (masked, 1)], (masked + 1, 2))
    scores = column(*[-math.inf] * masked, 0).requires_grad_()
    values = torch.full((masked + 1, 1, 1), 5.0, requires_grad=True)
    assert_close(gnn.edge_softmax(g, scores), column(*[0] * masked, 1))
    for message in (messages.AdditiveAttention(), lambda s, d, e: s):
        out = gnn.propagate(g, message, "softmax", src=(scores, values), dst=torch.zeros(2, 1))
        assert_close(out.view(2, 1), column(0, 5))
        assert all(
            grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), [scores, values])
        )


@pytest.mark.parametrize("message", [messages.copy, lambda s, d, e: s])
@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 5000), (torch.bfloat16, 1000)])
def test_half_types_accumulate_in_32_bits(dtype, count, message):
    g, x = (
        graph([(j % 2, 0) for j in range(count)], (2, 1)),
        column(0, 2).to(dtype).requires_grad_(),
    )
    total = gnn.propagate(g, message, "sum", src=x)
    assert (total.dtype, total.item()) == (dtype, count)
    assert gnn.propagate(g, message, "mean", src=x).item() == 1
    assert torch.autograd.grad(total, x)[0].flatten().tolist() == [count / 2] * 2


def test_no_stale_cache():
    layer, x = gcn(cached=True), column(1, 2, 4)
    layer(x, graph(PATH, 3))
    assert_close(layer(x, graph([], 3)), x)


def test_negative_degree():
    if torch.get_default_device().type != "cpu":
        pytest.skip("a GPU raises it later, and then takes no more work")
    with pytest.raises(ValueError, match="negative sum"):
        gcn()(column(1, 2), graph([(0, 1), (1, 0)], 2), torch.tensor([-2.0, -2.0]))


def test_zero_degree():
    weight = torch.zeros(2, requires_grad=True)
    gcn(add_self_loops=False)(column(1, 2), graph([(0, 1), (1, 0)], 2), weight).sum().backward()
    assert weight.grad.isfinite().all()


def from_every_constructor(pairs, nodes):
    g = graph(pairs, nodes)
    matrix = scipy.sparse.coo_array(
        ([1] * len(pairs), tuple(zip(*pairs, strict=True))), (nodes, nodes)
    )
    others = [
        gnn.Graph.from_scipy(matrix),
        gnn.Graph.from_networkx(g.to_networkx()),
        gnn.Graph.from_pyg(g.to_pyg()),
    ]
    if len(set(pairs)) == len(pairs):
        others += [gnn.Graph.from_scipy(matrix.tocsr()), gnn.Graph.from_scipy(matrix.toarray())]
    return [g, g.edge_index, *[other.to(g.device) for other in others]]


def test_existing_self_loop():
    for g in from_every_constructor([(0, 0), (0, 1), (1, 0)], 2):
        assert_close(gcn()(column(1, 2), g), column(1.5, 1.5))


def test_direction():
    for g in from_every_constructor([(0, 1)], 2):
        assert_close(gcn()(column(1, 2), g), column(1, 1 + 0.5**0.5))


def test_improved():
    out = gcn(improved=True)(column(1, 2, 4), graph(PATH, 3))
    assert_close(out, column(1.244, 2.4434, 3.244), atol=1e-4, rtol=0)


def test_duplicate_edges():
    for g in from_every_constructor([(0, 2), (0, 2), (1, 2)], 3):
        assert_close(gnn.propagate(g, reduce="mean", src=column(1, 2, 4)), column(0, 0, 4 / 3))


def test_making_undirected():
    data = gnn.data.GraphData(
        graph([(0, 1), (1, 0), (2, 1)], 3), edge_weight=torch.tensor([1.0, 1, 3])
    )
    both = data.to_undirected()
    assert both.graph.edge_index.T.tolist() == [list(pair) for pair in PATH]
    assert both.edge_weight.tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize("layer", [gnn.nn.GATConv, gnn.nn.GATv2Conv])
def test_no_invented_edges(layer):
    conv, x = unit(layer((1, 1), 1, bias=False)), (column(7, 9), column(1, 1))
    for g in (graph([], (2, 2)), torch.zeros(2, 0, dtype=torch.int64)):
        assert_close(conv(x, g), column(0, 0))
    block = gnn.Graph(torch.zeros(2, 0, dtype=torch.int64), (2, 1), shared_ids=True)
    assert_close(conv((x[0], x[0][:1]), block), column(7))


@pytest.mark.parametrize("target", [2, -1, 2**32])
def test_index_out_of_range(target):
    with pytest.raises(ValueError, match=rf"edge 1 \(0 -> {target}\)"):
        graph([(1, 0), (0, target)], 2)


def test_second_derivative():
    x = column(1, 2, 4).requires_grad_()
    loss = gnn.propagate(graph([(0, 2), (1, 2)], 3), src=x).square().sum()
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), x)[0], column(4, 4, 0))
