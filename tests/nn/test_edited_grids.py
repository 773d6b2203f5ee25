"""Layers on masked and wrapped grids, against torch on zero-filled and padded images."""

import copy
import gc
import math
import pickle
import weakref

import pytest
import torch
from helpers import assert_same, leaf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import graphnn as gnn

SIZE = (6, 8)


@pytest.fixture(params=["shared", "per sample"])
def mask(request):
    """[2, 1, H, W]"""
    present = torch.rand(2, 1, *SIZE, device="cpu") < 0.4
    return present[:1].expand(2, -1, -1, -1) if request.param == "shared" else present


def grid_of(mask, **options):
    present = mask[0, 0] if mask.stride(0) == 0 else mask[:, 0]
    return gnn.Grid(SIZE, mask=present.to(torch.get_default_device()), **options)


def coarse(mask, stride):
    return functional.max_pool2d(mask.double(), stride, ceil_mode=True).bool()


def kept(x, mask):
    return torch.where(mask.to(x.device), x, 0.0)


@pytest.mark.parametrize(
    ("kernel", "stride", "groups"), [(3, 1, 1), (3, 2, 4), (1, 2, 2), (5, 3, 1)]
)
def test_masked_convolution_is_zero_filling(route, mask, kernel, stride, groups):
    conv, x = (
        gnn.nn.Conv2d(4, 4, kernel, stride, kernel // 2, groups=groups).double(),
        leaf(2, 4, *SIZE),
    )
    assert_same(
        lambda: conv(grid_of(mask).signal(x)).dense(),
        lambda: kept(nn.Conv2d.forward(conv, kept(x, mask)), coarse(mask, stride)),
        [x, *conv.parameters()],
    )


@pytest.mark.parametrize("density", [0.05, 0.95])
@pytest.mark.parametrize("samples", [(), (2,)])
def test_the_route_by_cost_gives_the_same(density, samples):
    grid = gnn.Grid((16, 16), mask=torch.rand(*samples, 16, 16) < density, wrap=(False, True))
    net = nn.Sequential(
        gnn.nn.Conv2d(1, 9, 7, 2, 3), gnn.nn.ConvTranspose2d(9, 1, 8, 2, 3)
    ).double()
    x = leaf(2, 1, 16, 16)

    def run():
        return net(grid.signal(x)).dense()

    assert gnn.explain(net, grid.signal(x))[0].route == ("dense" if density > 0.5 else "sparse")
    assert_same(run, gnn.backend("reference")(run), [x, *net.parameters()])


@pytest.mark.parametrize("backend", ["auto", "sparse"])
@pytest.mark.parametrize("wrap", [(True, True), (False, True), (True, False)])
def test_a_torus_is_circular_padding(backend, wrap):
    conv, x = gnn.nn.Conv2d(2, 3, (3, 5), 1, (1, 2)).double(), leaf(2, 2, *SIZE)

    def padded(x, pads, fill):
        for sides, wraps in zip([(0, 0, *pads[:2]), (*pads[2:], 0, 0)], wrap, strict=True):
            x = functional.pad(x, sides, *(["circular"] if wraps else ["constant", fill]))
        return x

    def ours(layer):
        return gnn.backend(backend)(lambda: layer(gnn.Grid(SIZE, wrap=wrap).signal(x)).dense())

    assert_same(
        ours(conv),
        lambda: functional.conv2d(padded(x, (1, 1, 2, 2), 0), conv.weight, conv.bias),
        [x, *conv.parameters()],
    )
    assert_same(
        ours(gnn.nn.MaxPool2d(3, 2, 1)),
        lambda: functional.max_pool2d(padded(x, (1, 1, 1, 1), -torch.inf), 3, 2),
        [x],
    )


@pytest.mark.parametrize(
    "layer",
    [
        gnn.nn.Upsample(scale_factor=2, mode="bicubic"),
        gnn.nn.Upsample(scale_factor=2, mode="bilinear"),
        gnn.nn.ConvTranspose2d(2, 2, 4, 2, 1).double(),
    ],
    ids=["bicubic", "bilinear", "transposed"],
)
def test_upsampling_a_torus_is_upsampling_its_tiling(layer):
    x = leaf(1, 2, 4, 5)
    theirs = type(layer).__mro__[-3 if isinstance(layer, nn.Upsample) else 2]
    assert theirs.__module__.startswith("torch")
    assert_same(
        lambda: layer(gnn.Grid((4, 5), wrap=True).signal(x)).dense(),
        lambda: theirs.forward(layer, x.tile(3, 3))[..., 8:16, 10:20],
        [x],
    )


def test_pooling_sees_present_sites(route, mask):
    x, after = leaf(2, 3, *SIZE), coarse(mask, 2)
    weight = mask.to(x)

    def ours(layer):
        out = layer(grid_of(mask).signal(x))
        return out.dense() if isinstance(out, gnn.Signal) else out

    def mean(pool):
        return pool(kept(x, mask)) / pool(weight).clamp(min=1e-9)

    def lowered():
        return torch.where(weight > 0, x, -torch.inf)

    expected = {
        gnn.nn.MaxPool2d(3, 2, 1): lambda: kept(functional.max_pool2d(lowered(), 3, 2, 1), after),
        gnn.nn.AvgPool2d(2): lambda: mean(nn.AvgPool2d(2)),
        gnn.nn.AvgPool2d(3, 2, 1, count_include_pad=False): lambda: kept(
            mean(nn.AvgPool2d(3, 2, 1)), after
        ),
        gnn.nn.AdaptiveAvgPool2d((4, 3)): lambda: mean(nn.AdaptiveAvgPool2d((4, 3))),
        gnn.nn.AdaptiveAvgPool2d(1): lambda: mean(nn.AdaptiveAvgPool2d(1)),
        gnn.nn.AdaptiveMaxPool2d(1): lambda: lowered().amax((2, 3), keepdim=True),
    }
    for layer, oracle in expected.items():
        assert_same(lambda layer=layer: ours(layer), oracle, [x])


def test_unpooling_and_upsampling_return_to_the_same_sites(route, mask):
    x, after = leaf(2, 3, *SIZE), coarse(mask, 2)
    signal, up = grid_of(mask).signal(x), gnn.nn.ConvTranspose2d(3, 3, 2, 2).double()
    pooled, indices = gnn.nn.MaxPool2d(2, return_indices=True)(signal)
    values, places = functional.max_pool2d(
        torch.where(mask.to(x.device), x, -torch.inf), 2, return_indices=True
    )
    values = kept(values, after)
    for out, expected in [
        (gnn.nn.MaxUnpool2d(2)(pooled, indices), functional.max_unpool2d(values, places, 2)),
        (up(pooled), nn.ConvTranspose2d.forward(up, values)),
        *(
            (gnn.nn.Upsample(None, 2, mode)(pooled), nn.Upsample(None, 2, mode)(values))
            for mode in ("nearest", "bilinear", "bicubic")
        ),
    ]:
        assert out.grid is signal.grid
        torch.testing.assert_close(out.dense(), kept(expected, mask), rtol=1e-10, atol=1e-10)


def test_upsampling_without_a_finer_grid_fills_blocks(mask):
    signal = grid_of(mask).signal(torch.ones(2, 1, *SIZE))
    for layer in gnn.nn.Upsample(scale_factor=2), gnn.nn.ConvTranspose2d(1, 1, 4, 2, 1):
        present = layer(signal).grid.signal(torch.ones(2, 1, 12, 16)).dense()
        assert torch.equal(present, functional.interpolate(mask.float(), scale_factor=2))


def test_bed_of_nails(route):
    x = leaf(2, 3, 2, 4)

    def expected():
        out = x.new_zeros(2, 3, 6, 8)
        out[..., ::3, ::2] = x
        return out

    assert_same(lambda: gnn.nn.Upsample(scale_factor=(3, 2), mode="nails")(x), expected, [x])


@pytest.mark.parametrize("backend", ["auto", "sparse"])
def test_batch_norm_sees_present_sites(mask, backend):
    ours, theirs, x = gnn.nn.BatchNorm2d(3).double(), nn.BatchNorm1d(3).double(), leaf(2, 3, *SIZE)

    def present(image):
        return image.movedim(1, -1)[mask[:, 0]]

    for is_training in (True, False):
        ours.train(is_training), theirs.train(is_training)
        assert_same(
            gnn.backend(backend)(lambda: present(ours(grid_of(mask).signal(x)).dense())),
            lambda: theirs(present(x)),
            [x, *ours.parameters()],
            [x, *theirs.parameters()],
        )
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            gnn.nn.Conv2d(2, 4, 3, padding=1),
            gnn.nn.BatchNorm2d(4),
            nn.PReLU(4),
            gnn.nn.Swish(2, True),
        )
        self.branch, self.shortcut = gnn.nn.Conv2d(4, 4, 3, 2, 1), gnn.nn.Conv2d(4, 4, 1, 2)
        self.gate = nn.Sequential(gnn.nn.AdaptiveAvgPool2d(1), gnn.nn.Conv2d(4, 4, 1), nn.Sigmoid())
        self.pool = gnn.nn.AvgPool2d(3, 2, 1)
        self.head = nn.Sequential(gnn.nn.AdaptiveAvgPool2d(1), nn.Flatten(), gnn.nn.Linear(8, 3))

    def forward(self, x):
        x = self.stem(x)
        out = self.branch(x)
        out += self.shortcut(x)
        out = self.gate(out) * functional.relu(out, inplace=True).clone()
        return self.head(torch.cat([1 - out / 2, self.pool(x)], dim=1))


def test_a_whole_network(mask):
    net, x = Network().double(), leaf(2, 2, *SIZE)
    everywhere = grid_of(mask | True)
    assert_same(lambda: net(everywhere.signal(x)), lambda: net(x), [x, *net.parameters()])
    noisy = torch.where(mask, x, torch.nan)
    assert torch.equal(net.eval()(grid_of(mask).signal(x)), net(grid_of(mask).signal(noisy)))
    alone = [net(gnn.Grid(SIZE, mask[at, 0]).signal(x[at : at + 1])) for at in range(2)]
    torch.testing.assert_close(net(grid_of(mask).signal(x)), torch.cat(alone))


@pytest.mark.parametrize("backend", ["auto", "sparse", "reference"])
def test_no_sites_and_no_samples(backend):
    net, x = Network().double().eval(), leaf(2, 2, *SIZE)
    with gnn.backend(backend):
        out = net(gnn.Grid(SIZE, torch.zeros(SIZE, dtype=torch.bool)).signal(x))
        out.sum().backward()
        assert torch.equal(out, net.head[2].bias.expand(2, -1))
        assert net(x[:0]).shape == (0, 3)


@given(st.integers(3, 12), st.integers(1, 3), st.lists(st.sampled_from([1, 3, 5, 7]), min_size=2))
@settings(max_examples=30)
def test_output_sites_depend_on_the_stride_alone(length, stride, kernels):
    grid = gnn.Grid(length, torch.rand(length) < 0.3)
    # That window alone leaves the end of its block to the next one.
    kernels = [5 if k == stride == 3 else k for k in kernels]
    targets = [grid.window(k, stride, k // 2).target for k in kernels]
    assert all(target is targets[0] for target in targets)
    assert targets[0].mask.tolist() == [bool(block.any()) for block in grid.mask.split(stride)]


def test_convolution_on_any_graph_with_relations(route):
    conv, x = gnn.nn.Conv2d(2, 3, 3, padding=1).double(), leaf(5, 2)
    edges, relations = torch.randint(5, (2, 30)), torch.randint(9, (30,))

    def by_hand():
        sent = torch.einsum("ei,oie->eo", x[edges[0]], conv.weight.flatten(2)[..., relations])
        return conv.bias.repeat(5, 1).index_add(0, edges[1], sent)

    mesh = gnn.Graph(edges, 5, relations=relations)
    assert_same(lambda: conv(x, graph=mesh), by_hand, [x, *conv.parameters()])


@pytest.mark.parametrize("backend", ["auto", "sparse"])
def test_a_window_is_an_ordinary_graph(backend):
    conv, x = gnn.nn.Conv2d(2, 3, 3, padding=1), torch.randn(2, *SIZE)
    window = gnn.Grid(SIZE).window(3, padding=1)
    assert window.num_edges == window.edge_index.shape[1] == 16 * 22
    for graph in (window, pickle.loads(pickle.dumps(window)), gnn.batch([window])):
        with gnn.backend(backend):
            out = conv(x.flatten(1).T, graph=graph)
        torch.testing.assert_close(out.T.view(3, *SIZE), nn.Conv2d.forward(conv, x))


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.mean(2),
        lambda s: s.view(2, 3, -1),
        lambda s: s[:, 0],
        lambda s: s.T,
        lambda s: torch.flatten(s, 2),
        lambda s: torch.cat([s, s], 0),
        lambda s: torch.cat([s, s.dense()], 1),
        lambda s: torch.stack([s, s]),
        lambda s: torch.where(s > 0),
        lambda s: s + torch.ones(SIZE),
        lambda s: torch.ones(3, 1, 1).add_(s),
        lambda s: s + gnn.Grid(SIZE).signal(s.dense()),
        lambda s: nn.Softmax(2)(s),
        lambda s: nn.Linear(8, 2)(s),
        lambda s: gnn.nn.Linear(8, 2)(s),
        lambda s: functional.mse_loss(s, s),
    ],
)
def test_other_functions_name_dense(mask, call):
    with pytest.raises((TypeError, ValueError, AttributeError), match=r"\.dense\(\)"):
        call(grid_of(mask).signal(torch.randn(2, 3, *SIZE)))


@pytest.mark.parametrize(
    "function",
    [
        nn.ReLU(), nn.Sigmoid(), nn.Tanh(), nn.LeakyReLU(), nn.PReLU(3), nn.ELU(), nn.GELU(),
        nn.ReLU6(), nn.Hardswish(), nn.Softplus(), nn.LogSigmoid(), nn.Threshold(0.5, 2.0),
        nn.Dropout().eval(), gnn.nn.ThresholdedReLU(), gnn.nn.LeakyThresholdedReLU(),
        gnn.nn.Swish(),
        lambda x: 2**x - 1 / (x * x + 1),
        lambda x: torch.where(x > 0, x, -x).clamp(max=1).double().to(torch.float32),
        lambda x: torch.arange(6.0).view(2, 3, 1, 1) - x * torch.arange(3.0).view(3, 1, 1),
    ],
)  # fmt: skip
def test_pointwise_functions(mask, function):
    x = torch.randn(2, 3, *SIZE)
    torch.testing.assert_close(function(grid_of(mask).signal(x)).dense(), kept(function(x), mask))


def test_activations():
    x = torch.tensor([-1.0, 0.5, 3.0])
    assert gnn.nn.ThresholdedReLU(1)(x).tolist() == [0, 0, 2]
    assert gnn.nn.LeakyThresholdedReLU(1, 0.5)(x).tolist() == [-1, -0.25, 2]
    for swish in gnn.nn.Swish(2), gnn.nn.Swish(2, learnable=True):
        torch.testing.assert_close(swish(x), x / (1 + (-2 * x).exp()))
    swish(x).sum().backward()
    assert swish.beta.grad != 0
    assert list(gnn.nn.Swish(2).parameters()) == []


def test_grids_are_freed_at_once_and_copy_whole(mask):
    gc.disable()
    try:
        signal = gnn.nn.MaxPool2d(2)(grid_of(mask).signal(torch.randn(2, 1, *SIZE)))
        fine = gnn.nn.ConvTranspose2d(1, 1, 2, 2)(signal).grid
        assert gnn.nn.Upsample(scale_factor=2)(copy.deepcopy(signal)).grid == fine
        held = [weakref.ref(item) for item in (fine, fine.places(), signal.grid.places())]
        del signal, fine
        assert [ref() for ref in held] == [None] * 3
    finally:
        gc.enable()


def test_the_last_site_of_an_unpadded_window_is_not_lost():
    signal = gnn.Grid(8, torch.arange(8) == 6).signal(torch.full((1, 1, 8), 5.0))
    out = gnn.nn.MaxPool1d(3, 2)(signal)
    assert (out.grid.mask.tolist(), out.dense().tolist()) == ([False, False, True], [[[0, 0, 5]]])


def summing(dims, kernel, stride, padding, dilation):
    """Layers that give a positive number wherever they read one."""
    weight = torch.ones(1, 1, *[kernel] * dims)
    conv, transposed, largest, mean = (
        getattr(functional, f"{name}{dims}d")
        for name in ("conv", "conv_transpose", "max_pool", "avg_pool")
    )
    return [
        lambda x: conv(x, weight, None, stride, padding, dilation),
        lambda x: transposed(x, weight, None, stride, padding, dilation=dilation),
        lambda x: largest(x, kernel, stride, padding, dilation),
        lambda x: largest(x, kernel, stride, padding, dilation, ceil_mode=True),
        lambda x: mean(x, kernel, stride, padding, ceil_mode=True),
        lambda x: functional.interpolate(x, scale_factor=kernel * stride / 7.3),
    ]


@pytest.mark.parametrize(("size", "wrap"), [((8,), False), ((7, 10), False), ((7, 7, 7), True)])
@pytest.mark.parametrize(
    "window", [(3, 2, 0, 1), (3, 1, 0, 1), (2, 1, 1, 2), (2, 2, 0, 3), (3, 3, 1, 1), (4, 3, 1, 2)]
)
def test_a_site_that_a_window_covers_reaches_some_output(size, wrap, window):
    lone_sites = torch.eye(math.prod(size)).view(-1, 1, *size)  # a sample for each
    masked = gnn.Grid(size, lone_sites[:, 0].bool(), wrap).signal(lone_sites)
    for layer in summing(len(size), *window):
        full = (
            layer(gnn.Grid(size, wrap=True).signal(lone_sites)).dense()
            if wrap
            else layer(lone_sites)
        )
        out = layer(masked)
        is_present = out.grid.mask.unsqueeze(1)
        torch.testing.assert_close(out.dense() > 0, (full > 0) & is_present)
        assert torch.equal((out.dense() > 0).flatten(1).any(1), (full > 0).flatten(1).any(1))


def test_unpooling_without_a_finer_grid_keeps_every_number():
    values, places = functional.max_pool1d(
        torch.arange(9.0).view(1, 1, 9), 3, 2, return_indices=True
    )
    mask = torch.tensor([True, False, True, False])
    grid = gnn.Grid(4, mask)
    out = gnn.nn.MaxUnpool1d(3, 2)(grid.signal(values), grid.signal(places))
    assert torch.equal(out.dense(), functional.max_unpool1d(values * mask, places, 3, 2))
