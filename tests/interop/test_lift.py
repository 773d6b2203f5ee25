"""A lifted torch model gives the same answers, and then takes a Signal or a graph."""

import copy
import io
import warnings

import pytest
import torch
from helpers import assert_same, leaf
from torch import nn
from torch.nn import functional

import graphnn as gnn


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.own = Doubled(4, 4, 3, padding="same")
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 1))
        self.up, self.head = nn.Parameter(torch.randn(4, 4, 2, 2)), nn.Linear(20, 3)

    def forward(self, x):
        fine = functional.relu(self.norm(self.first(x)))
        h, places = functional.max_pool2d(self.own(fine), 2, return_indices=True)
        h = functional.dropout2d(self.normed(h), 0.5, training=False)
        fine = fine + functional.max_unpool2d(h, places, 2)
        fine = fine + functional.interpolate(h, size=fine.shape[2:], mode="bilinear")
        fine = fine + functional.conv_transpose2d(functional.avg_pool2d(fine, 2), self.up, stride=2)
        pooled = [
            fine.mean((2, 3)),
            torch.sum(h, dim=[-1, -2], keepdim=True).flatten(1),
            functional.max_pool2d(fine, 3, 2, 1).amax((2, 3)),
            functional.adaptive_avg_pool2d(fine, (1, 1)).view(len(x.shape) // 2, -1),
            torch.flatten(functional.adaptive_max_pool2d(h, 1), 1),
        ]
        return self.head(torch.cat(pooled, 1))


@pytest.mark.parametrize("backend", ["auto", "sparse"])
def test_functional_calls_and_subclasses(backend):
    model, x = Functional().double(), leaf(2, 2, 6, 8)
    net = gnn.lift(model)
    assert type(net.first) is gnn.nn.Conv2d
    assert type(model.first) is nn.Conv2d
    assert type(net.own) is Doubled
    full = gnn.Grid((6, 8), torch.ones(6, 8, dtype=torch.bool))
    for convert in (lambda x: x, gnn.Grid((6, 8)).signal, full.signal):
        assert_same(
            gnn.backend(backend)(lambda convert=convert: net(convert(x))),
            lambda: model(x),
            [x, *net.parameters()],
            [x, *model.parameters()],
        )
    mask = torch.rand(2, 6, 8) < 0.5
    grid, noisy = gnn.Grid((6, 8), mask), torch.where(mask.unsqueeze(1), x, torch.nan)
    assert torch.equal(net.eval()(grid.signal(x)), net(grid.signal(noisy)))
    unconverted = [step.layer for step in gnn.explain(net, x) if "not converted" in step.why]
    assert unconverted == ["own (Doubled)", "normed (ParametrizedConv2d)"]


def test_the_mean_of_a_signal_is_over_present_sites():
    mask, x = torch.rand(2, 4, 4) < 0.5, torch.randn(2, 3, 4, 4)
    expected = torch.stack(
        [image[:, present].mean(1) for image, present in zip(x, mask, strict=True)]
    )
    torch.testing.assert_close(gnn.Grid((4, 4), mask).signal(x).mean((2, 3)), expected)


def test_everything_about_the_model_is_kept():
    shared, calls = nn.Linear(4, 4), []
    with warnings.catch_warnings(action="ignore"):
        hooked = nn.utils.weight_norm(nn.Linear(4, 4))
    model = nn.Sequential(
        shared, nn.BatchNorm1d(4), shared, nn.Linear(4, 4), hooked, nn.Linear(4, 4)
    )
    model[3].weight = shared.weight
    model[3].bias.requires_grad_(False)
    model[3].register_forward_hook(lambda *_: calls.append(1))
    model[5].forward = torch.tanh
    x = torch.randn(5, 4)
    model(x), model[1].eval()
    before = copy.deepcopy(model.state_dict())
    net = gnn.lift(model)
    torch.testing.assert_close(net.state_dict(), before)
    assert net[0] is net[2]
    assert net[0].weight is net[3].weight is not shared.weight
    assert [p.requires_grad for p in net.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]
    assert [m.training for m in net.modules()] == [m.training for m in model.modules()]
    assert torch.equal(net(x), model(x))
    assert len(calls) == 3
    with torch.no_grad():
        for tensor in net.state_dict().values():
            tensor.add_(1)
    torch.testing.assert_close(model.state_dict(), before)


def test_a_single_layer_and_then_another_graph():
    lstm, x = nn.LSTM(3, 4, 2), torch.randn(5, 3)
    lifted = gnn.lift(lstm)
    torch.testing.assert_close(lifted(x, graph=gnn.tree([1, 2, 3, 4, -1]))[0], lstm(x)[0])
    lifted(x)[0].sum().backward()
    assert lstm.weight_ih_l0.grad is None
    assert lifted.weight_ih_l0.grad is not None
    with pytest.raises(TypeError, match="Module"):
        gnn.lift(torch.relu)


class OwnLayer(nn.TransformerEncoderLayer):
    def forward(self, *arguments, **options):
        return super().forward(*arguments, **options) + 0


@pytest.mark.parametrize("kind", [nn.TransformerEncoderLayer, OwnLayer])
@torch.no_grad()
def test_encoders_use_their_parts_in_evaluation(kind, monkeypatch):
    model = nn.TransformerEncoder(
        kind(8, 2, 16, batch_first=True), 2, enable_nested_tensor=kind is not OwnLayer
    )
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[3], [5]])
    expected = model.eval()(x, src_key_padding_mask=padding)
    net = gnn.lift(model)
    monkeypatch.delattr(torch, "_transformer_encoder_layer_fwd")
    for backend in ("auto", "sparse"):
        with gnn.backend(backend):
            torch.testing.assert_close(net(x, src_key_padding_mask=padding), expected)
    pruned = gnn.prune(model, 0.5)
    torch.testing.assert_close(pruned(x), gnn.densify(pruned)(x))
    assert not torch.allclose(pruned(x), net(x))


def test_a_whole_transformer():
    model = nn.Transformer(8, 2, 1, 2, 16, 0.0, batch_first=True)
    net, source, target = gnn.lift(model), torch.randn(2, 5, 8), torch.randn(2, 4, 8)
    mask = model.generate_square_subsequent_mask(4)
    expected = model(source, target, tgt_mask=mask)
    torch.testing.assert_close(net(source, target, tgt_mask=mask), expected)
    memory = net.encoder(source, graph=gnn.complete(5))
    torch.testing.assert_close(net.decoder(target, memory, graph=gnn.causal(4)), expected)
    file = io.BytesIO()
    torch.save(net, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(loaded(source, target), net(source, target))
