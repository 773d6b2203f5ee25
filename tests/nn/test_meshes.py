"""Layers on a `Mesh`, against torch on a lattice and against calculus elsewhere."""

import copy
import gzip
import pickle

import pytest
import torch
from helpers import assert_same, leaf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import graphnn as gnn
from benchmarks import meshes
from benchmarks.meshes import DATA, SOBEL, jittered, patch, pixels, scattered
from graphnn.models.encoder_decoder import WAYS_UP


def needs(name):
    return pytest.mark.skipif(not (DATA / name).exists(), reason=f"needs {name} in $GRAPHNN_DATA")


def shuffled_lattice(size, spacing):
    order = torch.randperm(size[0] * size[1])
    return gnn.Mesh(pixels(*size)[order] * torch.tensor(spacing).double() - 3.3), order


def assert_like_torch(layer, size=(11, 14), spacing=0.37):
    mesh, order = shuffled_lattice(size, spacing)
    x, lifted = leaf(2, 4, *size), gnn.lift(layer.double())

    def on_mesh():
        out = lifted(mesh.signal(x.flatten(2)[:, :, order]))
        return out if isinstance(out, torch.Tensor) else out.image()

    assert_same(on_mesh, lambda: layer(x), [x, *lifted.parameters()], [x, *layer.parameters()])


@settings(max_examples=30)
@given(
    kernel=st.sampled_from([1, 2, 3, (3, 5), 4]),
    stride=st.sampled_from([1, 2, (1, 3)]),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 4]),
    mode=st.sampled_from(["zeros", "reflect", "replicate", "circular"]),
    spacing=st.sampled_from([1, 1e-4, 250.0, (0.3, 0.7)]),
)
def test_a_lattice_gives_conv2d(kernel, stride, padding, dilation, groups, mode, spacing):
    layer = nn.Conv2d(4, 8, kernel, stride, padding, dilation, groups, padding_mode=mode)
    assert_like_torch(layer, spacing=spacing)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 3, 4, padding="same"), nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((3, 5)),
        nn.AdaptiveMaxPool2d(4), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        nn.ConvTranspose2d(4, 2, 3), nn.Upsample(scale_factor=2), nn.Upsample((5, 9), mode="area"),
        nn.Upsample((20, 9), mode="bilinear"), nn.Upsample((15, 30), None, "bicubic", True),
        nn.Sequential(nn.MaxPool2d(2), nn.Upsample((11, 14), mode="bilinear")),
        nn.Sequential(nn.Conv2d(4, 2, 3, 2), nn.Flatten(), nn.Linear(60, 2)),
    ],
    ids=str,
)  # fmt: skip
def test_a_lattice_gives_torchs_other_layers(layer, default_and_kernels):
    assert_like_torch(layer)


def test_a_convolution_on_each_route(route):
    mesh, layer = gnn.Mesh(jittered(6)), gnn.nn.Conv2d(2, 3, 3, padding=1).double()
    x, window = leaf(1, 2, 36), mesh.window(3, padding=1)

    def edge_by_edge():
        sources, targets = window.edge_index
        matrices = layer.weight.flatten(2)[:, :, window.relations] * window.weights()
        sent = torch.einsum("oie,bie->boe", matrices, x[:, :, sources])
        return sent.new_zeros(1, 3, 36).index_add(2, targets, sent) + layer.bias[:, None]

    assert_same(lambda: layer(mesh.signal(x)).dense(), edge_by_edge, [x, *layer.parameters()])


def slopes(mesh, values):
    """[2, N]: down and across."""
    kernels = torch.cat([SOBEL.mT, SOBEL]).double()
    out = functional.conv2d(mesh.signal(values[None, None]), kernels, padding=1).dense()[0]
    return out / torch.tensor(mesh.spacing, dtype=torch.float64)[:, None]


def assert_finds_slopes(mesh, is_inner):
    assert is_inner.sum() > 100
    ramp = mesh.points @ torch.tensor([2.0, -3.0]).double()
    assert slopes(mesh, 0 * ramp + 5)[:, is_inner].abs().max() < 1e-9
    assert (slopes(mesh, ramp)[:, is_inner].T - torch.tensor([2.0, -3.0])).abs().max() < 1e-4


@pytest.mark.parametrize("make", [jittered, scattered])
def test_sobel_on_irregular_points(make):
    points = make(40)
    assert_finds_slopes(gnn.Mesh(points), ((points > 3) & (points < 36)).all(1))


@needs("mesh")
@pytest.mark.parametrize("has_faces", [True, False])
def test_sobel_around_an_aerofoil(has_faces):
    lines = gzip.decompress((DATA / "mesh/NACA0012.su2.gz").read_bytes()).decode().splitlines()
    faces = [[*map(int, line.split()[1:-1])] for line in lines[8:6656]]
    rows = [[*map(float, line.split()[:2])] for line in lines[6660 : 6660 + 6684]]
    points = torch.tensor(rows, dtype=torch.float64)
    mesh = gnn.Mesh(points, faces if has_faces else None)
    reach = 2 * mesh.spacing[0]
    from_foil = (points - torch.tensor([0.5, 0])).abs() - torch.tensor([0.5, 0.07])
    assert_finds_slopes(mesh, (from_foil > reach).any(1) & (points.norm(dim=1) < 18))


@pytest.mark.parametrize("angle", [0, 0.7, torch.pi])
def test_turning_a_sphere_turns_the_result_with_no_seam(angle):
    exact, error = meshes.turning_error(gnn.Mesh.sphere(5_000), angle)
    assert error.abs().max() < 0.02 * exact.abs().max()


def torus(count):
    around, through = 2 * torch.pi * torch.rand(2, count, dtype=torch.float64)
    radius = 2 + through.cos()
    return torch.stack([radius * around.cos(), radius * around.sin(), through.sin()], 1)


def test_on_a_surface_kernels_are_upright():
    """Height then rises against the rows, by the sine of the slope, and not along them."""
    mesh = gnn.Mesh(torus(20_000))
    height = mesh.points[:, 2]
    down, across = slopes(mesh, height)
    assert (down + (1 - height**2).sqrt()).abs().quantile(0.95) < 0.05
    assert across.abs().quantile(0.95) < 0.1
    assert slopes(mesh, 0 * height + 1).abs().max() < 1e-9


MESHES = {
    "jittered": lambda: gnn.Mesh(jittered(64)),
    "disc": lambda: gnn.Mesh((points := scattered(72))[(points - 36).norm(dim=1) < 36]),
    "sphere": lambda: gnn.Mesh.sphere(6_000),
    "patch": lambda: gnn.Mesh(patch(66)),
    "torus": lambda: gnn.Mesh(torus(20_000)),
}


@pytest.mark.parametrize("kind", MESHES)
def test_whole_models_train(kind):
    mesh = MESHES[kind]()
    x = torch.randn(2, 3, mesh.num_sites, requires_grad=True)
    models = [gnn.models.resnet18(5), gnn.models.GoogLeNet(5).eval()]
    models += [gnn.models.EncoderDecoder(3, 5, (4, 4, 4), way, True) for way in WAYS_UP]
    for model in models:
        out = model(mesh.signal(x))
        if isinstance(out, gnn.Signal):
            assert out.grid == mesh
            out = out.dense().mean(2)
        (gradient,) = torch.autograd.grad(out.square().sum(), x)
        assert out.shape == (2, 5) and gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize("kind", MESHES)
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_pooling_and_upsampling_return_a_smooth_signal(kind, mode):
    mesh = MESHES[kind]()
    values = mesh.points.T[None] / mesh.spacing[0]
    coarse = functional.avg_pool2d(mesh.signal(values), 2)
    assert 2.5 < mesh.num_sites / coarse.grid.num_sites < 5
    back = functional.interpolate(coarse, mesh.size, mode=mode).dense()
    stretch = any(length % 2 for length in mesh.size)  # by a pixel, in torch too
    assert (back - values).norm(dim=1).quantile(0.9) < (2 if mode == "nearest" else 1) + stretch


@pytest.mark.parametrize("kind", ["jittered", "sphere", "patch"])
def test_to_and_from_images(kind):
    mesh = MESHES[kind]()
    down, across = (torch.linspace(0, 2 * torch.pi, n) for n in mesh.size)
    image = (down[:, None].sin() + (down[:, None] / 2).sin() * across.cos())[
        None, None
    ]  # poles too
    assert (mesh.from_image(image).image() - image)[..., 2:-2, 2:-2].abs().max() < 0.03


def test_an_equirectangular_image_has_north_up_and_east_to_the_right():
    mesh, image = gnn.Mesh.sphere(500), torch.zeros(1, 1, 100, 200)
    image[..., :50, 100:] = 1
    _, y, z = mesh.points.T
    is_clear = (y.abs() > 0.2) & (z.abs() > 0.2)
    found = mesh.from_image(image).dense()[0, 0]
    assert found[is_clear].round().bool().equal(((y > 0) & (z > 0))[is_clear])


@needs("resnet18")
@pytest.mark.parametrize("make", [jittered, patch])
def test_pretrained_resnet_keeps_its_answer(make):
    images = meshes.photographs()[2:4]
    assert meshes.cosines(meshes.pretrained(), images, gnn.Mesh(make(224))).min() > 0.9


@needs("mnist")
def test_digits_lose_at_most_two_points():
    model, images, labels = meshes.digit_model()
    flat = (model(images).argmax(1) == labels).float().mean()
    for make in (jittered, scattered, patch):
        found = model(gnn.Mesh(make(28)).from_image(images)).argmax(1)
        assert (found == labels).float().mean() > flat - 0.02 > 0.94


def test_copies_and_compiled_models():
    mesh, model = gnn.Mesh(jittered(12)), gnn.models.EncoderDecoder(1, 1, (2, 2)).eval()
    x = torch.randn(1, 1, 144)
    expected = model(mesh.signal(x)).dense()
    for other in (copy.deepcopy(mesh), pickle.loads(pickle.dumps(mesh))):
        assert other == mesh
        assert_close(model(other.signal(x)).dense(), expected)
    assert_close(torch.compile(model, backend="aot_eager")(mesh.signal(x)).dense(), expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((torch.rand(9, 4),), r"\[N, 2\] or \[N, 3\]"),
        (([[0, 0], [1, 0], [0, torch.nan]],), "point 2 is"),
        (([[0, 0], [1, 0], [0, 1], [1, 0]],), "points 1 and 3 are the same"),
        ((torch.rand(9, 1).double().expand(9, 2),), "one line"),
        ((torch.rand(9, 2), [[0, 1, 9]]), "from 0 to 8"),
        ((torch.rand(9, 2), [[0, 1]]), "corners"),
        ((torch.rand(9, 2), None, 0), "above 0"),
        ((torch.rand(9, 2), None, 1e-9), "pixels at a spacing"),
        ((torch.cat([torch.rand(999, 2), torch.full((1, 2), -9999)]),), "stray point"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(ValueError, match=words):
        gnn.Mesh(*arguments)


class Block(nn.Module):
    """What models for images have beside convolutions."""

    def __init__(self):
        super().__init__()
        self.padded = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(4, 4, 3), nn.GroupNorm(2, 4))
        self.up = nn.Sequential(nn.PixelUnshuffle(2), nn.InstanceNorm2d(16), nn.PixelShuffle(2))
        self.last = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.GELU())
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Conv2d(4, 1, 1))

    def forward(self, x):
        x = x + self.up(self.padded(x))
        x = x + self.last(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        gate, value = x.chunk(2, dim=1)
        wide = functional.interpolate(self.pool(x), x.shape[2:], mode="bilinear")
        parts = [wide, gate.softmax(1) * value, x[:, 1:3], x.max(1, keepdim=True).values]
        return torch.cat([*parts, x.mean(1, keepdim=True), functional.normalize(x)], 1)


@pytest.mark.parametrize(
    "layer",
    [
        Block(),
        nn.ZeroPad2d((0, 1, 2, 3)),
        nn.Flatten(2),
        nn.LocalResponseNorm(2),
        nn.ChannelShuffle(2),
    ],
    ids=type,
)
def test_a_lattice_takes_norms_padding_and_work_on_channels(layer):
    assert_like_torch(layer, (10, 14))


@pytest.mark.parametrize("points", [torch.rand(5_000, 2), gnn.Mesh.sphere(5_000).points], ids=len)
def test_a_u_net_returns_to_points_of_any_number(points):
    mesh, up = gnn.Mesh(points), gnn.nn.ConvTranspose2d(1, 1, 2, 2, bias=False)
    nn.init.constant_(up.weight, 1)
    ones = mesh.signal(torch.ones(1, 1, 5_000))
    coarse = functional.max_pool2d(functional.max_pool2d(ones, 2), 2)
    assert (up(functional.interpolate(coarse, scale_factor=2)) - ones).dense().abs().max() < 1e-5
    assert gnn.lift(Block())(mesh.signal(torch.randn(1, 4, 5_000))).grid == mesh


def turned(points):
    return points @ torch.tensor([[0.8, 0.6], [-0.6, 0.8]]).double()


def survey_lines():
    return pixels(12, 144) * torch.tensor([12, 1]) + 0.2 * torch.rand(12 * 144, 2)


@pytest.mark.parametrize("make", [MESHES["disc"], lambda: gnn.Mesh(turned(pixels(40, 40)))])
@pytest.mark.parametrize("pool", [functional.max_pool2d, functional.avg_pool2d])
def test_pooling_makes_up_no_value(make, pool):
    mesh = make()
    out = pool(pool(mesh.signal(torch.full((1, 1, mesh.num_sites), -5.0)), 2), 2)
    assert (functional.interpolate(out, mesh.size).dense() + 5).abs().max() < 1e-5


def test_sobel_between_survey_lines():
    points = survey_lines()
    assert_finds_slopes(gnn.Mesh(points), ((points > 20) & (points < 110)).all(1))


def test_a_hole_stays_open():
    points = scattered(60)
    mesh = gnn.Mesh(points[(points - 30).norm(dim=1) > 15])
    assert not mesh.signal(torch.ones(1, 1, mesh.num_sites)).image()[..., 23:37, 23:37].any()


def test_a_hexagonal_lattice_has_square_kernels():
    rows, columns = pixels(40, 40).T
    mesh = gnn.Mesh(torch.stack([rows * 0.75**0.5, columns + rows % 2 / 2], 1))
    assert mesh.spacing == pytest.approx((0.93, 0.93), abs=0.02)


@pytest.mark.parametrize("height", [0, 1])
def test_terrain_is_seen_from_above(height):
    flat = pixels(40, 40) / 4
    mesh = gnn.Mesh(torch.cat([flat, height * flat[:, :1].sin()], 1))
    down, across = slopes(mesh, flat[:, 1]).median(1).values
    assert min(mesh.size) > 30 and abs(down + 1) < 0.01 and abs(across) < 0.01


def test_the_earth_is_a_sphere():
    points = gnn.Mesh.sphere(4_000).points * torch.tensor([6378, 6378, 6357])
    mesh = gnn.Mesh(points)
    assert mesh.size == (56, 112) and mesh.points.equal(points)


def test_a_grid_of_latitudes_and_longitudes_with_its_poles():
    north, east = (pixels(61, 120) * 3 - torch.tensor([90, 0])).deg2rad().T
    x, y, z = north.cos() * east.cos(), north.cos() * east.sin(), north.sin()
    steepest = slopes(gnn.Mesh(torch.stack([x, y, z], 1)), x).norm(dim=0)
    assert (steepest - (1 - x**2).sqrt()).abs().max() < 0.02


def test_a_hemisphere_leaves_the_other_empty():
    points = gnn.Mesh.sphere(4_000).points[:2_000]
    assert not gnn.Mesh(points).signal(torch.ones(1, 1, 2_000)).image()[..., 32:, :].any()


def test_convnext_as_transformers_writes_it():
    transformers = pytest.importorskip("transformers")
    config = transformers.ConvNextConfig(hidden_sizes=[4] * 4, depths=[1] * 4)
    model = transformers.ConvNextForImageClassification(config)
    (mesh, order), x = shuffled_lattice((32, 32), 0.3), torch.randn(2, 3, 32, 32)
    assert_close(gnn.lift(model)(mesh.signal(x.flatten(2)[:, :, order])).logits, model(x).logits)
