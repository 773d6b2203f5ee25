import copy
import io

import pytest
import torch
from helpers import assert_same, leaf
from torch import nn
from torch.nn.utils import prune as torch_prune
from torch.nn.utils.parametrizations import weight_norm

import graphnn as gnn


def network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Tanh(),
        nn.ConvTranspose2d(4, 6, 2, 2, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        nn.Linear(6, 20), nn.Tanh(), nn.Linear(20, 3),
    ).double()  # fmt: skip


def weighted(model):
    return [
        layer for layer in model if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    ]


@pytest.mark.parametrize("scope", ["layer", "global"])
@pytest.mark.parametrize("amount", [0.0, 0.3, 0.9, 1.0])
def test_equals_torchs_masks(scope, amount):
    model, x = network(), leaf(2, 2, 4, 4)
    small, masked = gnn.prune(model, amount, scope), copy.deepcopy(model)
    layers = [(layer, "weight") for layer in weighted(masked)]
    for group in [layers] if scope == "global" else [[layer] for layer in layers]:
        torch_prune.global_unstructured(group, torch_prune.L1Unstructured, amount=amount)
    assert_same(lambda: small(x), lambda: masked(x), [x])
    signal = gnn.Grid((4, 4), torch.rand(4, 4) < 0.5).signal(x)
    torch.testing.assert_close(small(signal), gnn.densify(small)(signal))
    for each in (small, masked):
        each(x).square().sum().backward()
    for ours, theirs in zip(small, masked, strict=True):
        if hasattr(theirs, "weight_mask"):
            torch.testing.assert_close(
                ours.weight.grad, theirs.weight_orig.grad[theirs.weight_mask > 0]
            )
    assert all(layer.weight.all() for layer in weighted(model))


@pytest.mark.parametrize("amount", [0.3, 0.9])
def test_kernels_run_a_small_pruned_layer(amount):
    layer, x = nn.Linear(6, 20).double(), leaf(2, 6)
    small = gnn.prune(layer, amount)
    torch_prune.l1_unstructured(layer, "weight", amount)
    with gnn.backend("sparse"):  # by default, so few edges run in plain torch
        assert_same(lambda: small(x), lambda: layer(x), [x])
        small(x).square().sum().backward()
    layer(x).square().sum().backward()
    torch.testing.assert_close(small.weight.grad, layer.weight_orig.grad[layer.weight_mask > 0])


def test_trains_saves_loads_and_returns_to_dense():
    small, x, y = (
        gnn.prune(network(), 0.6, "global"),
        leaf(6, 2, 4, 4).detach(),
        torch.arange(6) % 3,
    )
    optimizer = torch.optim.Adam(small.parameters(), 0.05)
    for _ in range(80):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(small(x), y)
        (loss + 1e-4 * gnn.l1_penalty(small)).backward()
        optimizer.step()
    assert loss < 0.1
    file, other, plain = io.BytesIO(), gnn.prune(network(), 0.1), network()
    torch.save(small.eval().state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(other.eval()(x), small(x))
    plain.load_state_dict(gnn.densify(small).state_dict())
    torch.testing.assert_close(plain.eval()(x), small(x))
    weights = torch.cat([layer.weight.flatten() for layer in weighted(plain)])
    assert (weights == 0).sum() == round(0.6 * len(weights))
    torch.testing.assert_close(gnn.l1_penalty(small), weights.abs().sum())
    torch.testing.assert_close(gnn.l1_penalty(plain), weights.abs().sum())
    assert "edges=" in repr(small)


def test_pruning_again_ties_and_skips():
    model = nn.Sequential(nn.Embedding(10, 10), *(nn.Linear(10, 10) for _ in range(4)))
    model[2].weight, model[4].weight = model[1].weight, model[0].weight
    nn.init.ones_(model[1].weight).requires_grad_(False)
    small = gnn.prune(gnn.prune(model, 0.5, skip="3"), 0.2, skip=["3*"])
    assert [layer.weight.numel() for layer in small] == [100, 40, 40, 100, 100]
    for each in small, gnn.densify(small):
        assert each[1].weight is each[2].weight
        assert each[0].weight is each[4].weight
        assert not each[1].weight.requires_grad


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("scope", ["layer", "global"])
def test_dead_channels_go_and_nothing_changes(scope):
    model = nn.Sequential(
        nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(),
        nn.Linear(24, 8), nn.ReLU(), nn.Linear(8, 3),
    ).eval()  # fmt: skip
    with torch.no_grad():
        for tensor in (*model[0].parameters(), *model[1].parameters(), *model[4].parameters()):
            tensor[::2] = 0
        model[4].weight.view(8, 6, 4)[:, ::2] = model[6].weight[:, ::2] = 0
    model[0].requires_grad_(False)
    x = torch.randn(5, 2, 4, 4)
    with torch.no_grad():
        small = gnn.prune_channels(model, 0.5, x[:1], scope=scope)
    shapes = [tuple(small[at].weight.shape) for at in (0, 1, 4, 6)]
    assert shapes == [(3, 2, 3, 3), (3,), (4, 12), (3, 4)]
    torch.testing.assert_close(small(x), model(x))
    assert [p.requires_grad for p in small.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]
    assert not any(module.training for module in small.modules())
    assert small.train()[1].training


@pytest.mark.parametrize(
    "build",
    [
        lambda: gnn.models.resnet18(5),
        lambda: gnn.models.GoogLeNet(5),
        lambda: gnn.models.EncoderDecoder(3, 2, skips=True),
        lambda: nn.Sequential(
            gnn.nn.Residual(3, 3), gnn.nn.DepthwiseSeparableConv2d(3, 16, 3),
            gnn.nn.DepthwiseSeparableConv2d(16, 16, 3), nn.Conv2d(16, 16, 3, groups=4),
            nn.Conv2d(16, 2, 1),
        ),
    ],
    ids=["resnet", "googlenet", "unet", "grouped"],
)  # fmt: skip
def test_channels_of_whole_networks(build):
    model, x = build(), torch.randn(2, 3, 32, 32)
    small = gnn.prune_channels(model, 0.5, x)
    assert size(small) < 0.5 * size(model)
    out = small(x)
    (sum(out) if isinstance(out, tuple) else out).sum().backward()
    assert all(parameter.grad is not None for parameter in small.parameters())
    assert small.eval()(x).shape == model.eval()(x).shape


class Joined(nn.Module):
    """Concatenates the results of its branches."""

    def __init__(self, *branches):
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], 1)


class Shuffle(nn.Module):
    def forward(self, x):
        return x.view(len(x), 2, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)


def conv(before, after, groups=1):
    return nn.Conv2d(before, after, 3, padding=1, groups=groups)


def transposed(before, after, groups):
    return nn.ConvTranspose2d(before, after, 2, 2, groups=groups)


GROUPED = {  # the layers after an input of 8 channels, and the widths that they should be left with
    "multiplier": (lambda: [conv(8, 16, 8), conv(16, 2)], [8, 2]),
    "hidden multiplier": (lambda: [conv(8, 8), conv(8, 32, 8), conv(32, 2)], [8, 16, 2]),
    "one output each": (lambda: [conv(8, 16), conv(16, 4, 4), conv(4, 2)], [8, 4, 2]),
    "depthwise": (lambda: [conv(8, 8), conv(8, 8, 8), conv(8, 2)], [4, 4, 2]),
    "two groups": (lambda: [conv(8, 8), conv(8, 12, 2), conv(12, 2)], [4, 6, 2]),
    "to one each": (lambda: [conv(8, 8), conv(8, 8, 4), conv(8, 2)], [4, 4, 2]),
    "two then three": (lambda: [conv(8, 24, 2), conv(24, 6, 3), conv(6, 2)], [12, 3, 2]),
    "transposed": (lambda: [conv(8, 8), transposed(8, 12, 2), conv(12, 2)], [4, 6, 2]),
    "transposed depthwise": (lambda: [conv(8, 6), transposed(6, 6, 6), conv(6, 2)], [3, 3, 2]),
    "transposed multiplier": (lambda: [conv(8, 4), transposed(4, 8, 4), conv(8, 2)], [4, 4, 2]),
    "joined": (lambda: [Joined(conv(8, 4), conv(8, 12)), conv(16, 2, 2)], [2, 6, 2]),
    "half joined": (
        lambda: [
            Joined(nn.Sequential(conv(8, 8), Shuffle()), conv(8, 8)),
            conv(16, 8, 2),
            conv(8, 2),
        ],
        [8, 8, 4, 2],
    ),
    "weight norm": (
        lambda: [conv(8, 8), weight_norm(conv(8, 8, 2)), conv(8, 8), conv(8, 2)],
        [8, 8, 4, 2],
    ),
    "shuffled": (lambda: [conv(8, 8), nn.ChannelShuffle(2), conv(8, 8, 2), conv(8, 2)], [8, 4, 2]),
    "shuffled by hand": (lambda: [conv(8, 8), Shuffle(), conv(8, 8, 2), conv(8, 2)], [8, 4, 2]),
    "pixels": (lambda: [conv(8, 8), nn.PixelShuffle(2), conv(2, 8), conv(8, 2)], [8, 4, 2]),
}


def convolutions(model):
    return [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.ConvTranspose2d)]


@pytest.mark.parametrize("scope", ["layer", "global"])
@pytest.mark.parametrize("name", GROUPED)
def test_grouped_layers_compute_what_the_kept_channels_did(name, scope):
    build, widths = GROUPED[name]
    model, x = nn.Sequential(*build()).double(), leaf(2, 8, 4, 4)
    small = gnn.prune_channels(model, 0.5, x, scope=scope)
    if scope == "layer":
        assert [layer.out_channels for layer in convolutions(small)] == widths
    for whole, part in zip(convolutions(model), convolutions(small), strict=True):
        is_kept = torch.isin(whole.bias, part.bias).view(-1, 1, 1)  # a bias tells its channel
        whole.register_forward_hook(lambda _, x, out, is_kept=is_kept: out * is_kept)
    assert_same(lambda: small(x), lambda: model(x), [x])


@pytest.mark.parametrize("grouped", [lambda: conv(8, 4, 2), lambda: transposed(8, 4, 2)])
def test_each_group_loses_its_own_weakest_inputs(grouped):
    model = nn.Sequential(conv(8, 8), grouped())
    nn.init.constant_(model[0].weight, 0.1)
    kept = [0, 1, 5, 7]
    with torch.no_grad():
        for channel in kept:
            group, within = divmod(channel, 4)
            own = channel if model[1].transposed else (slice(2 * group, 2 * group + 2), within)
            model[1].weight[own] = 9.0
    small = gnn.prune_channels(model, 0.5, torch.randn(1, 8, 4, 4))
    assert torch.equal(small[0].bias, model[0].bias[kept])


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [conv(8, 8), conv(8, 16, 8)],
        lambda: [Joined(conv(8, 1), conv(8, 1), conv(8, 2)), conv(4, 2, 2)],
        lambda: [conv(8, 8), nn.GroupNorm(8, 8), conv(8, 2)],
    ],
)
def test_groups_that_can_lose_nothing_are_named(layers):
    model = nn.Sequential(*layers())
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="groups of 1 must lose equally many"):
        gnn.prune_channels(model, 0.5, torch.randn(1, 8, 4, 4))
    assert repr(model) == repr(before)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_only_the_feed_forward_part_of_a_transformer_shrinks():
    model, x = gnn.models.TransformerModel(3, 8, 2, heads=2), torch.randn(2, 5, 3)
    small = gnn.prune_channels(model, 0.75, x)
    assert small.encoder.layers[0].linear1.weight.shape == (8, 8)
    assert small(x).shape == (2, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gnn.prune(network(), 90), "from 0 to 1"),
        (lambda: gnn.prune(network(), 0.5, "all"), "scope"),
        (lambda: gnn.prune(network(), 0.5, skip="head"), "'head'"),
        (lambda: gnn.prune(nn.ReLU(), 0.5), "no Linear"),
        (lambda: gnn.l1_penalty(nn.ReLU()), "no linear"),
        (lambda: gnn.prune_channels(network(), 0.5), "example"),
        (lambda: gnn.prune_channels(gnn.prune(network(), 0.5), 0.5, None), "densify"),
        (lambda: gnn.prune_channels(nn.Linear(2, 2), 0.5, torch.ones(2)), "no hidden"),
        (
            lambda: gnn.prune_channels(
                nn.Sequential(Joined(nn.Tanh(), conv(2, 4)), conv(6, 2)),
                0.5,
                torch.ones(1, 2, 3, 3),
            ),
            "includes the input",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
