import hashlib
import os
from pathlib import Path

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch import nn
from torch.nn import functional

import graphnn as gnn
from graphnn import models


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


# torchvision 0.28's parameter counts, and a digest of the keys and shapes in its state_dict.
TORCHVISION = {
    "AlexNet": (61_100_840, "14e32eeb6a0b"),
    "vgg11": (132_863_336, "8bb9300f75e8"),
    "vgg13": (133_047_848, "ffb1ba25301b"),
    "vgg16": (138_357_544, "a4c57495b315"),
    "vgg19": (143_667_240, "8e8b9e1c0f0a"),
    "vgg16_bn": (138_365_992, "364f63a9e953"),
    "GoogLeNet": (13_004_888, "605f92ab71e1"),
    "resnet18": (11_689_512, "661936e326dc"),
    "resnet34": (21_797_672, "e8276f2d4b83"),
    "resnet50": (25_557_032, "0bd8c2fcaccd"),
    "resnet101": (44_549_160, "77c27f05b959"),
    "resnet152": (60_192_808, "a49fe4294180"),
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_parameters_and_keys_are_torchvisions(name):
    with torch.device("meta"):
        if name.startswith("vgg"):
            model = models.VGG(int(name[3:5]), batch_norm=name.endswith("bn"))
        else:
            model = getattr(models, name)()
    keys = sorted((key, list(value.shape)) for key, value in model.state_dict().items())
    assert (size(model), hashlib.sha256(repr(keys).encode()).hexdigest()[:12]) == TORCHVISION[name]


def test_block_sizes():
    assert size(gnn.nn.Conv2d(256, 256, 3)) == 590_080
    assert size(gnn.nn.Bottleneck(256, 256, batch_norm=False)) == 70_016
    assert size(gnn.nn.SpatiallySeparableConv2d(8, 8, 5)) == 2 * 5 * 8 * 8 + 8
    assert size(gnn.nn.DepthwiseSeparableConv2d(8, 16, 3)) == 8 * 9 + 8 * 16 + 16
    x = torch.randn(1, 1, 9, 9)
    assert gnn.receptive_field(gnn.nn.SmallKernels(1, 2, depth=3), x, (4, 4)).sum() == 7 * 7


def test_separable_blocks_are_one_factored_kernel():
    x = torch.randn(2, 3, 7, 8)
    spatial, depthwise = (
        gnn.nn.SpatiallySeparableConv2d(3, 4, 3, 2),
        gnn.nn.DepthwiseSeparableConv2d(3, 4, 3, 2),
    )
    for block, equation in (spatial, "mihu,omvw->oihw"), (depthwise, "iuhw,oivz->oihw"):
        first, second = block.children()
        kernel = torch.einsum(equation, first.weight, second.weight)
        torch.testing.assert_close(block(x), functional.conv2d(x, kernel, second.bias, 2, 1))


def plain_resnet18(state, x, mode="constant", mask=None):
    """The paper's network in torch's own functions, with zeros wherever `mask` has no site."""

    def present(x):
        full = x.new_ones(x.shape[2:]) if mask is None else mask.float()
        return functional.adaptive_max_pool2d(full[None], x.shape[2:])

    def unit(x, conv, norm, stride=1):
        weight, x = state[f"{conv}.weight"], x * present(x)
        x = functional.conv2d(
            functional.pad(x, [weight.shape[2] // 2] * 4, mode), weight, None, stride
        )
        parts = (
            state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(x, *parts) * present(x)

    x = functional.max_pool2d(
        functional.pad(unit(x, "conv1", "bn1", 2).relu(), [1] * 4, mode), 3, 2
    )
    for block in (f"layer{stage}.{at}" for stage in "1234" for at in "01"):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        h = unit(
            unit(x, f"{block}.conv1", f"{block}.bn1", stride).relu(),
            f"{block}.conv2",
            f"{block}.bn2",
        )
        x = (
            h + (x if stride == 1 else unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2))
        ).relu()
    return functional.linear(
        (x * present(x)).sum((2, 3)) / present(x).sum(), state["fc.weight"], state["fc.bias"]
    )


@torch.no_grad()
def test_real_weights_on_real_photographs(monkeypatch):
    from safetensors.torch import load_file
    from sklearn.datasets import load_sample_images

    file = Path(os.environ.get("GRAPHNN_DATA", ""), "resnet18", "model.safetensors")
    if not file.exists():
        pytest.skip("needs timm/resnet18.a1_in1k in $GRAPHNN_DATA/resnet18")
    state, model = load_file(file), models.resnet18().eval()
    model.load_state_dict(state)
    photos = torch.stack([torch.tensor(image) for image in load_sample_images().images]) / 255
    photos = (photos - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = functional.interpolate(photos.permute(0, 3, 1, 2), (224, 320), mode="area").contiguous()
    expected, wrapped = plain_resnet18(state, x), plain_resnet18(state, x, "circular")
    rows, columns = torch.meshgrid(torch.arange(224), torch.arange(320), indexing="ij")
    flower = (rows - 112) ** 2 + (columns - 160) ** 2 < 100**2
    cut_out = plain_resnet18(state, x, mask=flower)
    for name in ("conv2d", "max_pool2d", "linear", "batch_norm"):
        monkeypatch.delattr(functional, name)
    with gnn.backend("sparse"):
        torch.testing.assert_close(model(x), expected, rtol=0, atol=1e-4)
        torus = gnn.Grid((224, 320), wrap=True)
        torch.testing.assert_close(model(torus.signal(x)), wrapped, rtol=0, atol=1e-4)
        grid = gnn.Grid((224, 320), flower)
        masked = model(grid.signal(x))
        assert torch.equal(masked, model(grid.signal(torch.where(flower, x, torch.randn_like(x)))))
    torch.testing.assert_close(masked, cut_out, rtol=0, atol=1e-4)


def overfits(model, loss, steps, rate=3e-3):
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    first = loss().item()
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss()
        if value < first / 10:
            return True
        value.backward()
        optimizer.step()
    return False


LABELS = torch.arange(4)


@pytest.mark.parametrize(
    ("build", "side", "rate"),
    [
        (lambda: models.AlexNet(4, dropout=0), 63, 1e-4),
        (lambda: models.VGG(11, 4, dropout=0), 32, 1e-4),
        (lambda: models.resnet18(4), 32, 1e-3),
        (lambda: models.resnet50(4), 48, 1e-4),
        (lambda: models.GoogLeNet(4, dropout=0, dropout_aux=0), 48, 3e-4),
    ],
    ids=["alexnet", "vgg", "resnet18", "resnet50", "googlenet"],
)
def test_image_models_overfit_and_take_signals(build, side, rate):
    model = build()
    x = functional.interpolate(torch.randn(4, 3, 2, 2), side)
    assert overfits(model, lambda: models.GoogLeNet.loss(model(x), LABELS), 40, rate)
    with torch.no_grad():
        grid = gnn.Grid((side, side), torch.ones(side, side, dtype=torch.bool))
        torch.testing.assert_close(model.eval()(grid.signal(x)), model(x), rtol=1e-3, atol=1e-4)


def test_auxiliary_heads():
    model = models.GoogLeNet(4)
    out = model(torch.randn(4, 3, 32, 32))
    losses = [functional.cross_entropy(head, LABELS) for head in out]
    torch.testing.assert_close(model.loss(out, LABELS), losses[0] + 0.3 * (losses[1] + losses[2]))


def test_mlp_overfits():
    model, x = models.MLP([5, 16, 16, 4], batch_norm=True), torch.randn(4, 5)
    assert overfits(model, lambda: functional.cross_entropy(model(x), LABELS), 100, 0.02)


@pytest.mark.parametrize("upsample", ["unpool", "transposed", "nearest", "bilinear", "bicubic"])
def test_encoder_decoder(upsample):
    model = models.EncoderDecoder(1, 2, (8, 8, 16), upsample, skips=upsample == "nearest")
    x, target = torch.randn(2, 1, 9, 11), torch.randn(2, 2, 9, 11)
    assert overfits(model, lambda: functional.mse_loss(model(x), target), 300, 0.02)
    signal = gnn.Grid((9, 11), torch.rand(2, 9, 11) < 0.5).signal(x)
    assert model(signal).grid is signal.grid


def test_multi_head():
    heads = {"digit": gnn.nn.Linear(16, 4), "size": gnn.nn.Linear(16, 1)}
    model = gnn.nn.MultiHead(
        models.MLP([3, 16, 16]), heads, {"size": functional.mse_loss}, {"size": 0.5}
    )
    x, targets = torch.randn(4, 3), {"digit": LABELS, "size": torch.randn(4, 1)}
    out = model(x)
    expected = functional.cross_entropy(out["digit"], LABELS)
    torch.testing.assert_close(model.loss(out, {"digit": LABELS}), expected)
    expected = expected + 0.5 * functional.mse_loss(out["size"], targets["size"])
    torch.testing.assert_close(model.loss(out, targets), expected)
    assert overfits(model, lambda: model.loss(model(x), targets), 200, 0.02)
    with pytest.raises(ValueError, match="no head 'colour'"):
        model.loss(out, {"colour": LABELS})


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: models.RecurrentModel(7, 16, 4, 2, bidirectional=True, **options),
        lambda **options: models.RecurrentModel(7, 16, 4, cell="gru", **options),
        lambda **options: models.TransformerModel(7, 16, 4, **options),
    ],
    ids=["lstm", "gru", "transformer"],
)
def test_sequence_models(build):
    model, ids, lengths = build(takes_tokens=True), torch.randint(7, (4, 6)), [6, 2, 5, 3]
    alone = torch.cat([model(row[None, :n]) for row, n in zip(ids, lengths, strict=True)])
    torch.testing.assert_close(model(ids, lengths), alone)
    assert overfits(model, lambda: functional.cross_entropy(model(ids, lengths), LABELS), 100, 0.02)
    assert build(per_step=True)(torch.randn(4, 6, 7), lengths).shape == (4, 6, 4)


def test_sequence_models_on_graphs():
    trees = gnn.batch([gnn.tree([-1, 0, 0]), gnn.tree([1, -1])])
    assert models.RecurrentModel(3, 8, 2)(torch.randn(5, 3), graph=trees).shape == (2, 2)
    x, causal = torch.randn(1, 6, 3), models.TransformerModel(3, 8, 2, causal=True, per_step=True)
    assert gnn.receptive_field(causal, x, 2).tolist() == [True] * 3 + [False] * 3
    plain = models.TransformerModel(3, 8, 2, per_step=True)
    assert gnn.receptive_field(plain, x, 5, graph=gnn.sliding_window(6, 2)).sum() == 3
    assert not torch.allclose(plain(x.flip(1)).flip(1), plain(x), atol=1e-3)


def test_forest_routes_are_products_along_paths(route):
    forest, x = models.DecisionForest(3, 2, num_trees=2, depth=3).double(), leaf(4, 3)

    def by_paths():
        d, found = forest.splits(x).sigmoid().view(4, 7, 2), []
        for node in range(7, 15):
            product = 1
            while node:
                parent = (node - 1) // 2
                product, node = product * (d[:, parent] if node % 2 else 1 - d[:, parent]), parent
            found.append(product.T)
        return torch.stack(found, 2)

    assert_same(lambda: forest.routes(x), by_paths, [x, *forest.parameters()])


def test_forest_leaf_update_and_overfitting():
    forest = models.DecisionForest(8, 4, 3, 3, features=models.MLP([5, 8]))
    x, y = torch.randn(12, 5), torch.arange(12) % 4
    mu = forest.routes(x).detach()
    forest.update_leaves([(x[:5], y[:5]), (x[5:], y[5:])], iterations=1)
    counts = torch.stack([mu[:, y == label].sum(1) for label in range(4)], 2)
    torch.testing.assert_close(forest.leaves, counts / counts.sum(2, keepdim=True))
    losses = []
    for iterations in range(6):
        forest.update_leaves([(x, y)], iterations)
        losses.append(forest.loss(x, y).item())
    assert losses == sorted(losses, reverse=True)
    torch.testing.assert_close(forest(x).exp().sum(1), torch.ones(12))
    assert overfits(forest, lambda: forest.update_leaves([(x, y)]) or forest.loss(x, y), 200, 0.05)
    assert torch.equal(forest(x).argmax(1), y)


@pytest.mark.usefixtures("kernels")
def test_scarselli_solves_its_linear_system():
    model = models.ScarselliGNN(3, 2, 4, edge_dim=1, tolerance=1e-14).double()
    nn.init.constant_(model.transition.layers[-1].bias, 2.0)  # close to the bound
    (j, i), x, z = random_edges(5, 5, 14), leaf(5, 3), leaf(14, 1)
    edges = torch.stack([j, i])

    def solved():
        blocks = model.transition(torch.cat([x[i], z, x[j]], 1)).tanh().view(14, 2, 2)
        blocks = blocks * 0.9 / (2 * j.bincount()[j].view(-1, 1, 1).double())
        matrix = x.new_zeros(5, 5, 2, 2).index_put((i, j), blocks.mT, True).transpose(1, 2)
        system = torch.eye(10) - matrix.reshape(10, 10)
        return torch.linalg.solve(system, model.forcing(x).flatten()).view(5, 2)

    assert_same(lambda: model.states(x, edges, z), solved, [x, z, *model.parameters()])
    assert torch.autograd.gradgradcheck(lambda x: model(x, edges, z), x, fast_mode=True)


def test_scarselli_overfits_by_the_graph_alone():
    model, x = models.ScarselliGNN(1, 4, 4), torch.ones(4, 1)
    assert overfits(
        model, lambda: functional.cross_entropy(model(x, gnn.chain(4)), LABELS), 600, 0.02
    )
