"""The norms, activations and attention of lifted models, where they run as our kernels."""

import pickle
from functools import partial

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import graphnn as gnn

NODES, WIDTH = 40, 6


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Tanh()
        self.conv = pyg.GINConv(nn.Sequential(*layers))
        self.head = nn.Sequential(nn.ReLU(), nn.Tanh())

    def forward(self, x, edges):
        x = functional.elu(self.conv(x, edges), 0.5)
        x = checkpoint(functional.softplus, x, threshold=1, use_reentrant=False) + 1
        x += self.head(x)
        return x


MODELS = {
    "own": Own,
    "gcn": lambda: pyg.GCN(WIDTH, WIDTH, 3, norm="batch_norm", act="tanh", jk="cat"),
    "act first": lambda: pyg.GraphSAGE(WIDTH, WIDTH, 2, norm="batch", act="tanh", act_first=True),
    "gin": lambda: pyg.GIN(WIDTH, WIDTH, 2, norm="batch_norm", act="tanh"),
}


def check(model, *arguments):
    net = pickle.loads(pickle.dumps(gnn.lift(model.double())))
    assert_same(
        lambda: net(*arguments),
        lambda: model(*arguments),
        [arguments[0], *net.parameters()],
        [arguments[0], *model.parameters()],
        tolerance=1e-8,
    )
    torch.testing.assert_close(net.state_dict(), model.state_dict())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_training", [True, False])
def test_models(always_fused, name, is_training):
    check(MODELS[name]().train(is_training), leaf(NODES, WIDTH), random_edges(NODES, NODES, 99))
    assert always_fused or (name, is_training) == ("act first", False)


@pytest.mark.parametrize("plain_last", [True, False])
def test_dropout_is_applied_once(always_fused, plain_last):
    model = pyg.MLP([4, 50, 50], dropout=[0.0, 0.5], act="tanh", plain_last=plain_last)
    x = torch.randn(200, 4)
    assert (gnn.lift(model)(x) == 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert (gnn.lift(model).eval()(x) != 0).all()


@pytest.mark.parametrize("norm", ["batch_norm", "graph_norm", None])
@pytest.mark.parametrize("sizes", [[10, 0, 29, 1], [39, 1]])
def test_gps(norm, sizes):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    model = pyg.GPSConv(WIDTH, pyg.GCNConv(WIDTH, WIDTH), heads=2, norm=norm)
    check(model, leaf(NODES, WIDTH), random_edges(NODES, NODES, 99), batch)


def test_a_hook_within_pna_is_called_as_in_pyg():
    model = pyg.PNAConv(WIDTH, 4, ["max"], ["identity", "linear"], torch.ones(4), 2, towers=2)
    inputs = leaf(NODES, WIDTH), random_edges(NODES, NODES, 99), leaf(99, 2)
    for name, width in ("post_nns.1.0", 3 * WIDTH), ("edge_encoder", 2):
        net, seen = gnn.lift(model.double()), []
        net.get_submodule(name).register_forward_pre_hook(lambda _, x, seen=seen: seen.append(x[0]))
        torch.testing.assert_close(net(*inputs), model(*inputs))
        assert [x.shape[-1] for x in seen] == [width]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function = pyg.SimpleConv(), function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 0, 1)])
def test_dropout_keeps_the_order_of_strides(order):
    x = torch.rand(4, 5, 6).add(1).permute(order)
    out = gnn.lift(Calling(functional.dropout))(x)
    assert out.stride() == functional.dropout(x).stride()
    assert torch.equal(out, 2 * x * (out > 0)) and 30 < out.count_nonzero() < 90


def test_an_option_that_is_a_tensor(always_fused):
    two = torch.tensor(2.0)
    check(Calling(partial(functional.elu, alpha=two)), leaf(9, 3))
    check(Calling(nn.Sequential(nn.BatchNorm1d(3), nn.Softplus(two))), leaf(9, 3))


def test_elu_has_torchs_curvature_at_zero(always_fused):
    x = torch.tensor([[-1.0, 0.0, 1.0]], dtype=torch.float64, requires_grad=True)

    def slope(model):
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0]

    model = Calling(functional.elu)
    assert_same(lambda: slope(gnn.lift(model)), lambda: slope(model), [x])
    assert always_fused
