import copy

import pytest
import torch
from torch import nn

import graphnn as gnn


def test_explain_names_each_layer_and_changes_nothing():
    net = nn.Sequential(
        gnn.nn.Conv2d(16, 16, 3, padding=1), gnn.nn.BatchNorm2d(16), nn.Dropout(),
        gnn.nn.AdaptiveMaxPool2d(1), nn.Flatten(), gnn.nn.Linear(16, 2),
    )  # fmt: skip
    net[2].eval()
    x, before = torch.randn(2, 16, 8, 8), copy.deepcopy(net.state_dict())
    steps = gnn.explain(net, x)
    assert steps[0][:5] == (
        "0 (Conv2d)", "Grid((8, 8)).window((3, 3), padding=(1, 1))", "Filter", "sum", "dense"
    )  # fmt: skip
    assert steps[-1][1:5] == ("complete_bipartite(16, 2)", "weighted", "sum", "dense")
    assert len(str(steps).splitlines()) == 7
    masked = gnn.explain(net, gnn.Grid((8, 8), torch.eye(8, dtype=torch.bool)).signal(x))
    assert [step.route for step in masked] == ["sparse", "", "", "sparse", "", "dense"]
    assert "8 of 64 sites" in masked[0].graph
    with gnn.backend("reference"):
        assert {step.route for step in gnn.explain(net, x)} == {"reference", ""}
    assert [module.training for module in net] == [True, True, False, True, True, True]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in net.modules())
    torch.testing.assert_close(net.state_dict(), before)


def test_explain_sequences_graphs_and_functions():
    x, tree = torch.randn(3, 4), gnn.tree([-1, 0, 0])
    assert gnn.explain(gnn.nn.LSTM(4, 2), x)[0][1:5] == ("chain(3)", "LSTMCell", "sum", "dense")
    (step,) = gnn.explain(gnn.nn.LSTM(4, 2), x, graph=tree)
    assert (step.route, "level by level" in step.why) == ("sparse", True)
    steps = gnn.explain(gnn.nn.TransformerEncoderLayer(4, 2), x, is_causal=True)
    assert steps[0][1:5] == ("causal(3)", "MaskedAttention", "softmax", "dense")
    conv, larger = gnn.nn.GCNConv(4, 2), gnn.Graph(torch.randint(3, (2, 200)), 3)
    assert any("so few edges" in step.why for step in gnn.explain(conv, x, tree))
    assert any("fused" in step.why for step in gnn.explain(conv, x, larger))
    (step,) = gnn.explain(lambda: gnn.propagate(larger, lambda s, d, e: s.sin(), src=x))
    assert "as written" in step.why


def box(size, rows, columns):
    mask = torch.zeros(size, size, dtype=torch.bool)
    mask[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1] = True
    return mask


def test_receptive_field_ignores_weights_gates_and_winners():
    net = nn.Sequential(
        gnn.nn.Conv2d(2, 3, 3, padding=1), gnn.nn.BatchNorm2d(3), nn.ReLU(inplace=True),
        gnn.nn.MaxPool2d(2), gnn.nn.Conv2d(3, 3, 3, padding=1), nn.ReLU6(), nn.Dropout(1.0),
    )  # fmt: skip
    nn.init.zeros_(net[0].weight), nn.init.constant_(net[0].bias, -1)
    with torch.no_grad():
        field = gnn.receptive_field(net, torch.randn(2, 2, 16, 16), (3, 0))
    assert torch.equal(field, box(16, (3, 10), (0, 4)))
    assert net[0].weight.grad is None


def test_receptive_field_follows_branches_masks_and_wraps():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.across = gnn.nn.Conv2d(1, 1, (1, 3), padding="same")
            self.down = gnn.nn.Conv2d(1, 1, (3, 1), padding="same")

        def forward(self, x):
            return self.across(x) + self.down(x)

    x = torch.randn(1, 1, 5, 5)
    cross = box(5, (2, 2), (1, 3)) | box(5, (1, 3), (2, 2))
    assert torch.equal(gnn.receptive_field(Branches(), x, (2, 2)), cross)
    grid = gnn.Grid((5, 5), ~box(5, (1, 1), (0, 0)), wrap=(False, True))
    field = gnn.receptive_field(Branches(), grid.signal(x), (0, 0))
    assert field.nonzero().tolist() == [[0, 0], [0, 1], [0, 4]]


def reached(*arguments, **options):
    return gnn.receptive_field(*arguments, **options).nonzero().flatten().tolist()


def test_receptive_field_of_other_architectures():
    x, steps = torch.randn(6, 4), torch.randn(2, 6, 4)
    assert reached(gnn.models.GAT(4, 4, 2), x, 4, gnn.chain(6)) == [2, 3, 4]
    assert reached(gnn.nn.LSTM(4, 3, batch_first=True), steps, 2) == [0, 1, 2]
    assert reached(gnn.nn.LSTM(4, 3), x, 1, graph=gnn.tree([-1, 0, 0, 1, 2, 3])) == [1, 3, 5]
    encoder = gnn.nn.TransformerEncoderLayer(4, 2, batch_first=True)
    assert reached(encoder, steps, 3, graph=gnn.sliding_window(6, 2)) == [2, 3, 4]
    assert reached(encoder, steps, 1, nn.Transformer.generate_square_subsequent_mask(6)) == [0, 1]
    sparse = gnn.nn.Linear.from_graph(gnn.Graph([[0, 1, 3], [0, 1, 1]], (4, 2)))
    assert reached(sparse, x, 1) == [1, 3]
    assert reached(nn.Sequential(sparse, nn.ReLU(), gnn.nn.Linear(2, 2)), x, 0) == [0, 1, 3]
    classifier = nn.Sequential(gnn.nn.Conv1d(6, 1, 1, 2), nn.Flatten(), gnn.nn.Linear(2, 3))
    assert reached(classifier, steps, 2) == [0, 2]


def test_receptive_field_follows_masks_for_each_sample_and_head():
    encoder, steps = gnn.nn.TransformerEncoderLayer(4, 2, batch_first=True), torch.randn(2, 6, 4)
    padding = torch.arange(6) >= torch.tensor([[2], [4]])
    assert reached(encoder, steps, 0, src_key_padding_mask=padding) == [0, 1, 2, 3]
    behind = torch.arange(6).unsqueeze(1) - torch.arange(6)
    by_head = torch.stack([behind != 0, behind != 2]).repeat(2, 1, 1)
    assert reached(encoder, steps, 3, by_head) == [1, 3]
    attention = gnn.nn.MultiheadAttention(4, 2, batch_first=True)
    assert reached(lambda x: attention(x, x, x, padding[0]), steps[0], 5) == [0, 1, 5]


def test_receptive_field_refuses_what_it_cannot_follow():
    x = torch.randn(1, 1, 4, 4)
    with pytest.raises(ValueError, match="hides its graph"):
        gnn.receptive_field(nn.MaxPool2d(2), x, (0, 0))
    with pytest.raises(ValueError, match=r"shape \[2, 2\]"):
        gnn.receptive_field(gnn.nn.MaxPool2d(2), x, (2, 0))
