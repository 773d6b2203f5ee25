import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf
from torch.testing import assert_close

import graphnn as gnn

SIZES = [0, 4, 1, 0, 14, 0]


def random_norm(width=3):
    layer = gnn.nn.GraphNorm(width).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def formula(layer, x, sizes):
    centred = [rows - layer.mean_scale * rows.mean(0) for rows in x.split(sizes) if len(rows)]
    scaled = [c / (c.square().mean(0) + layer.eps).sqrt() for c in centred]
    return layer.weight * torch.cat(scaled) + layer.bias


@pytest.mark.usefixtures("route", "short_segments")
def test_equals_its_formula_however_the_graphs_are_given():
    layer, x = random_norm(), leaf(sum(SIZES), 3)
    big, leaves = gnn.batch(gnn.Graph([], n) for n in SIZES), [x, *layer.parameters()]
    for batch in ([big], [big.graph_index], [big.graph_index.int(), len(SIZES)]):
        assert_same(lambda b=batch: layer(x, *b), lambda: formula(layer, x, SIZES), leaves)
    for one in (None, gnn.Graph([], len(x))):
        assert_same(lambda g=one: layer(x, g), lambda: formula(layer, x, [len(x)]), leaves)
    assert layer(x[:0]).shape == layer(x[:0], big.graph_index[:0]).shape == (0, 3)


@pytest.mark.parametrize("nodes", [50, 3000])
def test_equals_pyg_on_an_unsorted_vector(nodes):
    ours, theirs = random_norm(48), pyg.GraphNorm(48).double()
    theirs.load_state_dict(ours.state_dict())
    x, batch = leaf(nodes, 48), torch.randint(7, (nodes,))
    leaves = [[x, *layer.parameters()] for layer in (ours, theirs)]
    assert_same(lambda: ours(x, batch), lambda: theirs(x, batch), *leaves, tolerance=1e-9)


@pytest.mark.usefixtures("default_and_kernels")
def test_is_accurate_far_from_zero_and_in_half_precision():
    layer, expected = gnn.nn.GraphNorm(1), torch.tensor([[-1.2247], [0.0], [1.2247]])
    assert_close(layer(torch.tensor([[1e4], [10001], [10002]])), expected, atol=1e-3, rtol=0)
    narrow = layer.half()(torch.tensor([[299], [300], [301]]).half())
    assert_close(narrow, expected.half(), atol=1e-3, rtol=0)


@pytest.mark.usefixtures("default_and_kernels")
def test_has_second_derivatives_and_follows_a_changed_vector():
    layer, x, batch = random_norm(), leaf(5, 3), torch.tensor([0, 0, 1, 1, 1])
    assert torch.autograd.gradgradcheck(lambda x: layer(x, batch), x)
    batch.numpy()[2] = 0
    assert_close(layer(x, batch), formula(layer, x, [3, 2]))


@pytest.mark.parametrize("batch", [None, [0, 0, 1, 1, 1]])
def test_compiles_whole(batch):
    layer, x, batch = random_norm(), leaf(5, 3), batch and torch.tensor(batch)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same(lambda: compiled(x, batch), lambda: layer(x, batch), [x, *layer.parameters()])


@pytest.mark.parametrize(
    ("batch", "count", "cause"),
    [([0, 1], None, "2 nodes"), ([0, 1, -1], None, "number the graphs"), ([0, 1, 2], 2, "0 to 2")],
)
def test_refuses_a_vector_that_does_not_fit(batch, count, cause):
    with pytest.raises(ValueError, match=cause):
        random_norm()(leaf(3, 3), torch.tensor(batch), count)
