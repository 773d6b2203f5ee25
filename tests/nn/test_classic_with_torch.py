"""The classic layers under torch's compilers, transforms and types."""

import copy
import io

import pytest
import torch
from helpers import assert_same, random_edges
from torch import nn

import graphnn as gnn

GRID = gnn.Grid((5, 6), torch.arange(30).view(5, 6) % 4 > 0, wrap=(False, True))
TREE = gnn.tree([-1, 0, 0, 1, 1])
EDGES = gnn.Graph(random_edges(5, 5, 14), 5, relations=torch.arange(14) % 3)


def cnn():
    return nn.Sequential(
        gnn.nn.Conv2d(2, 4, 3, padding=1), gnn.nn.BatchNorm2d(4).eval(), nn.Tanh(),
        gnn.nn.MaxPool2d(2), gnn.nn.ConvTranspose2d(4, 2, 2, 2),
        gnn.nn.Upsample(scale_factor=2, mode="bilinear"), gnn.nn.AvgPool2d(2),
        gnn.nn.AdaptiveAvgPool2d(1), nn.Flatten(), gnn.nn.Linear(2, 3),
    )  # fmt: skip


def encoder():
    return gnn.nn.TransformerEncoderLayer(4, 2, 6, 0.0)


CASES = {
    "cnn": (cnn, (2, 2, 5, 6), lambda net, x: net(x)),
    "masked cnn": (cnn, (2, 2, 5, 6), lambda net, x: net(GRID.signal(x))),
    "sparse linear": (lambda: gnn.nn.Linear.from_graph(EDGES), (3, 5), lambda net, x: net(x)),
    "rgcn": (lambda: gnn.nn.RGCNConv(4, 2, 3), (5, 4), lambda net, x: net(x, EDGES)),
    "encoder": (encoder, (5, 2, 4), lambda net, x: net(x, is_causal=True)),
    "graph encoder": (encoder, (5, 2, 4), lambda net, x: net(x, graph=EDGES)),
    "tree": (lambda: gnn.nn.LSTM(4, 3), (5, 4), lambda net, x: net(x, graph=TREE)[0]),
}


@pytest.fixture(params=CASES)
def case(request):
    build, shape, call = CASES[request.param]
    return build().double(), torch.randn(shape).double().requires_grad_(), call


@pytest.mark.parametrize("backend", ["auto", "sparse"])
def test_compile(case, backend, request):
    net, x, call = case
    torch._dynamo.reset()
    is_whole = backend == "auto" and not {"masked cnn", "tree"} & {
        *request.node.callspec.params.values()
    }
    compiled = torch.compile(lambda x: call(net, x), backend="aot_eager", fullgraph=is_whole)
    with gnn.backend(backend):
        assert_same(lambda: compiled(x), lambda: call(net, x), [x, *net.parameters()])


def test_export():
    net, x = cnn().eval(), torch.randn(2, 2, 6, 6)
    program = torch.export.export(net, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    x = torch.randn(3, 2, 6, 6)
    torch.testing.assert_close(program.module()(x), net(x))


@gnn.backend("sparse")
def test_transforms_and_second_derivatives(case):
    net, x, call = case

    def run(x):
        return call(net, x).sin().sum()

    gradient = torch.autograd.functional.jacobian(run, x)
    torch.testing.assert_close(torch.func.jacfwd(run)(x), gradient)
    per_sample = torch.func.vmap(torch.func.grad(run))(torch.stack([x * 2, x]))
    torch.testing.assert_close(per_sample[1], gradient)
    assert torch.autograd.gradgradcheck(run, x, fast_mode=True)


@pytest.mark.parametrize("backend", ["auto", "sparse"])
@pytest.mark.parametrize("is_autocast", [False, True])
def test_bfloat16(case, backend, is_autocast):
    net, x, call = case
    expected, dtype = call(net, x), torch.float32 if is_autocast else torch.bfloat16
    with gnn.backend(backend), torch.autocast("cpu", enabled=is_autocast):
        out = call(net.to(dtype), x.to(dtype))
    out.sum().backward()
    assert is_autocast or out.dtype == torch.bfloat16
    torch.testing.assert_close(out.double(), expected, rtol=0, atol=0.06)


@gnn.backend("sparse")
def test_inference_mode_first_and_then_training(case):
    net, x, call = case
    with torch.inference_mode():
        first = call(net, x)
    call(net, x).sum().backward()
    file = io.BytesIO()
    torch.save(net, file)
    for twin in copy.deepcopy(net), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        torch.testing.assert_close(call(twin, x), first)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("width", "batch"), [(7, 1), (7, 5), (300, 70), (1500, 33), (5000, 17)])
def test_sparse_linear_panels(dtype, width, batch):
    edges = random_edges(width, 90, 70_000)
    layer = gnn.nn.Linear.from_graph(gnn.Graph(edges, (width, 90)), dtype=dtype)
    x = torch.randn(batch, width, dtype=dtype, requires_grad=True)

    def dense():
        matrix = (
            torch.zeros(90, width)
            .double()
            .index_put(tuple(edges.flip(0)), layer.weight.double(), True)
        )
        return (x.double() @ matrix.T + layer.bias).to(dtype)

    tolerance = 1e-10 if dtype == torch.float64 else 1e-4
    assert_same(lambda: layer(x), dense, [x, *layer.parameters()], tolerance=tolerance)
