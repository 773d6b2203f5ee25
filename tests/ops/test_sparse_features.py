import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn
from graphnn.ops.nodes.sparse_features import sparse_if_faster


def bag_of_words(nodes, words, density=0.1):
    return torch.rand(nodes, words, dtype=torch.float64) * (torch.rand(nodes, words) < density)


@pytest.mark.parametrize(
    "name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv", "GINConv"]
)
@pytest.mark.parametrize(
    "convert", [gnn.SparseFeatures.from_tensor, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr]
)
@pytest.mark.usefixtures("route")
def test_layers_give_the_dense_result(name, convert):
    layer = getattr(gnn.nn, name)(
        *([torch.nn.Linear(20, 5)] if name == "GINConv" else [20, 5])
    ).double()
    x, edges = bag_of_words(6, 20), random_edges(6, 6, 20)
    assert_same(lambda: layer(convert(x), edges), lambda: layer(x, edges), list(layer.parameters()))


@pytest.mark.usefixtures("default_and_kernels")
def test_torch_modules_take_them_and_values_get_gradients():
    x, network = (
        leaf(6, 20),
        torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(20, 5)).double().eval(),
    )
    assert_same(
        lambda: network(gnn.SparseFeatures.from_tensor(x)),
        lambda: network(x),
        [x, *network.parameters()],
    )
    with pytest.raises(TypeError, match="to_dense"):
        torch.relu(gnn.SparseFeatures.from_tensor(x))


def test_dropout_keeps_the_right_share_independently():
    ones = torch.ones(400, 500)
    first, second = (gnn.nn.Dropout(0.3)(ones) for _ in range(2))
    assert_close(first.unique(), torch.tensor([0, 1 / 0.7]))
    kept = (first > 0).float()
    assert abs(kept.mean() - 0.7) < 0.004  # four standard deviations
    for other in (second, first.roll(1, 0), *[first.roll(step, 1) for step in (1, 2, 8, 256)]):
        assert abs(torch.corrcoef(torch.stack([kept.flatten(), other.flatten()]))[0, 1]) < 0.009
    dropped = gnn.nn.Dropout(0.3)(gnn.SparseFeatures.from_tensor(ones.tril())).to_dense()
    assert not dropped.triu(1).any()
    assert abs(dropped.sum() / ones.tril().sum() - 1) < 0.01


def test_a_remembered_pattern_follows_edits_made_through_numpy():
    x = bag_of_words(20, 200)
    assert sparse_if_faster(x).graph is sparse_if_faster(x).graph
    array, (row, word), (free_row, free_word) = (
        x.numpy(),
        x.nonzero()[0].tolist(),
        (x == 0).nonzero()[0].tolist(),
    )
    for edits in ({(row, word): 5}, {(row, word): 0, (free_row, free_word): 2}, {(row, word): 3}):
        for place, value in edits.items():
            array[place] = value
        assert torch.equal(sparse_if_faster(x).to_dense(), x)
    assert sparse_if_faster(x.requires_grad_()) is x
