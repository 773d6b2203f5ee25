"""The classic layers against torch.nn, on their own graphs and on edited ones. Times are in ms."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as pyg

import graphnn as gnn
from benchmarks.graphs import power_law
from benchmarks.memory import peak_mebibytes
from benchmarks.timing import Step, race, report, seconds

LAYERS = {  # the arguments and the input's shape: realistic, and then tiny
    "Linear": [((1024, 1024), (256, 1024)), ((4, 4), (1, 4))],
    "Conv1d": [((64, 64, 5), (16, 64, 512)), ((1, 1, 3), (1, 1, 4))],
    "Conv2d": [((64, 64, 3, 1, 1), (8, 64, 56, 56)), ((1, 1, 3), (1, 1, 4, 4))],
    "ConvTranspose2d": [((64, 32, 4, 2, 1), (8, 64, 28, 28)), ((1, 1, 3), (1, 1, 4, 4))],
    "MaxPool2d": [((3, 2, 1), (8, 64, 56, 56)), ((2,), (1, 1, 4, 4))],
    "AvgPool2d": [((2,), (8, 64, 56, 56)), ((2,), (1, 1, 4, 4))],
    "AdaptiveAvgPool2d": [((7,), (8, 256, 28, 28)), ((2,), (1, 1, 4, 4))],
    "Upsample": [((None, 2, "bilinear"), (8, 64, 28, 28)), ((None, 2, "bilinear"), (1, 1, 4, 4))],
    "BatchNorm2d": [((64,), (8, 64, 56, 56)), ((1,), (1, 1, 4, 4))],
    "LSTM": [((128, 256), (50, 32, 128)), ((2, 2), (2, 1, 2))],
    "GRU": [((128, 256), (50, 32, 128)), ((2, 2), (2, 1, 2))],
    "MultiheadAttention": [((256, 8), (128, 16, 256)), ((2, 1), (2, 1, 2))],
    "TransformerEncoderLayer": [((256, 8, 1024), (128, 16, 256)), ((2, 1, 2), (2, 1, 2))],
}
CONVOLUTIONS = [  # channels in and out, batch, height and width
    (16, 16, 8, 64, 64),
    (16, 16, 1, 128, 128),
    (17, 17, 4, 64, 64),
    (20, 40, 32, 28, 28),
    (24, 24, 4, 100, 100),
    (32, 32, 8, 32, 32),
    (56, 17, 2, 64, 64),
    (48, 80, 6, 90, 70),
    (64, 64, 8, 32, 32),
    (72, 100, 1, 64, 64),
    (136, 136, 4, 24, 24),
    (16, 256, 4, 32, 32),
    (256, 16, 4, 32, 32),
    (200, 250, 2, 20, 20),
    (256, 256, 1, 14, 14),
]


def training(call: Callable[[], Any], leaves: list[Tensor], backend: str = "auto") -> Step:
    """A step that gives the gradients of `leaves`."""
    grads: list[Tensor] = []

    def step() -> None:
        with gnn.backend(backend):
            out = call()
        out = out[0] if isinstance(out, tuple) else out
        out = out.values if isinstance(out, gnn.Signal) else out
        if not grads:
            grads.append(torch.randn_like(out))
        torch.autograd.grad(out, leaves, grads)

    return step


def layer_step(layer: nn.Module, x: Tensor, backend: str = "auto") -> Step:
    inputs = [x] * (3 if isinstance(layer, nn.MultiheadAttention) else 1)
    return training(lambda: layer(*inputs), [x, *layer.parameters()], backend)


def paired(ours: Step, theirs: Step, budget: float) -> list[tuple[float, float]]:
    """Seconds for each of the two, call by call: drift cancels, so small gaps show."""
    pairs, end = [(seconds(ours), seconds(theirs))], time.perf_counter() + budget
    while time.perf_counter() < end or len(pairs) < 9:
        pairs.append((seconds(ours), seconds(theirs)))
        pairs.append((seconds(theirs), seconds(ours))[::-1])
    return pairs[1:]


def unedited(device: str) -> None:
    for name, cases in LAYERS.items():
        steps = [
            [
                layer_step(getattr(library, name)(*arguments).to(device), x, backend)
                for library, backend in ((gnn.nn, "auto"), (nn, "auto"), (gnn.nn, "sparse"))
            ]
            for arguments, shape in cases
            for x in [torch.randn(shape, device=device, requires_grad=True)]
        ]
        ratio = statistics.median(a / b for a, b in paired(*steps[0][:2], 3))
        extra = statistics.median(a - b for a, b in paired(*steps[1][:2], 1))
        sparse = statistics.median(a / b for a, b in paired(steps[0][2], steps[0][1], 1))
        print(f"{name:<24} auto {ratio:.3f} of torch, {1e6 * extra:+.1f} us; sparse {sparse:.2f}")


def report_size(label: str, step: Step) -> None:
    print(f"{label}: {race({'graphnn': step})['graphnn']:.0f} ms, {peak_mebibytes(step):.1f} MiB")


def disc(size: int, density: float) -> Tensor:
    """The sites nearest the centre."""
    axis = torch.arange(size) - size / 2 + 0.4
    distance = axis.square() + axis.square().unsqueeze(1)
    return distance <= distance.flatten().quantile(density)


def dense_steps(conv: nn.Module, x: Tensor) -> dict[str, Step]:
    last = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    return {"torch": layer_step(conv, x), "channels-last": layer_step(conv, last)}


def convolution(device: str) -> None:
    for batch, width, size in ((8, 64, 64), (1, 64, 256), (16, 256, 14), (4, 24, 100)):
        x = torch.randn(batch, width, size, size, device=device, requires_grad=True)
        ours, theirs = (lib.Conv2d(width, width, 3, padding=1).to(device) for lib in (gnn.nn, nn))
        dense = dense_steps(theirs, x)
        label = f"{batch}x{width}x{size}x{size}"
        report(
            f"{label} sparse route", race({"graphnn": layer_step(ours, x, "sparse"), **dense}, 1)
        )
        masks = {f"disc {share:.0%}": disc(size, share) for share in (0.1, 0.5, 0.9, 1.0)}
        masks["random 10%"] = torch.rand(size, size) < 0.1
        masks["per sample 10%"] = torch.rand(batch, size, size) < 0.1
        for name, mask in masks.items():
            signal = gnn.Grid((size, size), mask.to(device)).signal(x.detach()).requires_grad_()
            step = training(lambda s=signal, c=ours: c(s), [signal.values, *ours.parameters()])
            report(f"{label} {name}", race({"graphnn": step, **dense}, 1))
        mask = masks["disc 10%"].to(device)

        def whole(x: Tensor = x, mask: Tensor = mask, conv: nn.Module = ours) -> Tensor:
            return conv(gnn.Grid(mask.shape, mask).signal(x)).dense()

        step = training(whole, [x, *ours.parameters()])
        report(f"{label} new grid, dense ends", race({"graphnn": step, **dense}, 1))


def widths(device: str) -> None:
    """A 3x3 convolution on the sparse route, against the faster of torch's two layouts."""
    ratios = []
    for inner, width, batch, *size in CONVOLUTIONS:
        x = torch.randn(batch, inner, *size, device=device, requires_grad=True)
        ours, theirs = (lib.Conv2d(inner, width, 3, padding=1).to(device) for lib in (gnn.nn, nn))
        steps = {"graphnn": layer_step(ours, x, "sparse"), **dense_steps(theirs, x)}
        label = f"{inner} to {width} on {batch}x{size[0]}x{size[1]}"
        ratios.append(report(label, race(steps, 0.6)))
    print(f"worst {min(ratios):.2f}x, median {statistics.median(ratios):.2f}x")


def linear(device: str) -> None:
    for width, batch, share in (
        *((2048, 128, share) for share in (0.1, 0.01, 0.3, 0.6, 0.95)),
        (2048, 1, 0.1),
        (4096, 16, 0.1),
        (500, 1000, 0.1),
    ):
        kept = torch.rand(width, width, device=device) < share
        ours = gnn.nn.Linear.from_graph(gnn.Graph(kept.nonzero().T.flip(0), (width, width)))
        dense = nn.Linear(width, width, device=device)
        csr = (dense.weight.detach() * kept).to_sparse_csr().requires_grad_()
        x = torch.randn(batch, width, device=device, requires_grad=True)
        calls = {
            "graphnn": (lambda f=ours, x=x: f(x), [*ours.parameters()]),
            "dense": (lambda f=dense, x=x: f(x), [*dense.parameters()]),
            "csr": (lambda m=csr, x=x: torch.sparse.mm(m, x.T).T, [csr]),
        }
        label = f"{width}, batch {batch}, {share:.0%} kept"
        with torch.no_grad():
            report(f"{label}, forward", race({n: call for n, (call, _) in calls.items()}, 1))
        report(label, race({n: training(call, [x, *p]) for n, (call, p) in calls.items()}, 1))


def attention(device: str) -> None:
    for causal in (True, False):
        graph = gnn.sliding_window(8192, 128, causal, device)
        mask = torch.zeros(8192, 8192, dtype=torch.bool, device=device)
        mask[tuple(graph.edge_index.flip(0))] = True
        q, k, v = leaves = torch.randn(3, 1, 4, 8192, 64, device=device).unbind()
        leaves = [x.requires_grad_() for x in leaves]

        def ours(graph: gnn.Graph = graph, q: Tensor = q, kv: tuple = (k, v)) -> Tensor:
            message = gnn.messages.MaskedAttention()
            return gnn.propagate(graph, message, "softmax", src=kv, dst=q, node_dim=-2)

        sdpa = training(
            lambda a=(q, k, v, mask): functional.scaled_dot_product_attention(*a), leaves
        )
        for backend in ("auto", "sparse"):
            steps = {"graphnn": training(ours, leaves, backend), "sdpa": sdpa}
            report(f"{graph} {backend}", race(steps, 1))
        layer, x = gnn.nn.MultiheadAttention(256, 4, device=device), q.new_ones(8192, 256)
        calls = {
            "graphnn": lambda f=layer, x=x, g=graph: f(x, x, x, None, False, graph=g),
            "torch": lambda f=layer, x=x, m=~mask: nn.MultiheadAttention.forward(
                f, x, x, x, None, False, m
            ),
        }
        steps = {name: training(call, [*layer.parameters()]) for name, call in calls.items()}
        report("  with the projections", race(steps, 1))
    for length in (8192, 81920) if device == "cpu" else ():
        x, graph = torch.randn(length, 256), gnn.sliding_window(length, 128)
        step = training(
            lambda x=x, g=graph: layer(x, x, x, None, False, graph=g), [*layer.parameters()]
        )
        report_size(f"{length} tokens", step)


def recursive_lstm(layer: nn.LSTM, x: Tensor, parents: list[int]) -> Tensor:
    """The root's h in a Child-Sum Tree-LSTM, with the input products made ahead."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents):
        children[parent].append(node)
    own = functional.linear(x, layer.weight_ih_l0, layer.bias_ih_l0 + layer.bias_hh_l0).unbind()

    def visit(node: int) -> tuple[Tensor, Tensor]:
        i, f, g, o = own[node].chunk(4)
        kept: Any = 0
        if children[node]:
            h, c = map(torch.stack, zip(*map(visit, children[node]), strict=True))
            h_i, h_f, h_g, h_o = functional.linear(h, layer.weight_hh_l0).chunk(4, 1)
            i, g, o = i + h_i.sum(0), g + h_g.sum(0), o + h_o.sum(0)
            kept = (torch.sigmoid(f + h_f) * c).sum(0)
        c = torch.sigmoid(i) * torch.tanh(g) + kept
        return torch.sigmoid(o) * torch.tanh(c), c

    return visit(children[-1][0])[0]


def trees(device: str) -> None:
    layer = gnn.nn.LSTM(300, 150, device=device)
    forest = [
        [int(torch.randint(n, ())) if n else -1 for n in range(30 + k % 21)] for k in range(256)
    ]
    sizes = [len(parents) for parents in forest]
    x, joined = torch.randn(sum(sizes), 300, device=device), gnn.batch(map(gnn.tree, forest))
    joined = joined.to(device)
    calls = {
        "graphnn": lambda: layer(x, graph=joined)[1][0][-1],
        "recursive": lambda: torch.stack(
            [recursive_lstm(layer, *tree) for tree in zip(x.split(sizes), forest, strict=True)]
        ),
    }
    torch.testing.assert_close(calls["graphnn"](), calls["recursive"](), atol=1e-4, rtol=1e-4)
    steps = {name: training(call, [*layer.parameters()]) for name, call in calls.items()}
    report("256 trees", race(steps, 1))
    steps["graphnn"] = training(
        lambda: layer(x, graph=gnn.batch(map(gnn.tree, forest)).to(device))[1][0][-1],
        [*layer.parameters()],
    )
    report("256 trees, built from lists", race(steps, 1))
    for length in (1000, 10_000) if device == "cpu" else ():
        step = layer_step(
            gnn.nn.LSTM(64, 64), torch.randn(length, 64, requires_grad=True), "sparse"
        )
        report_size(f"a swept chain of {length}", step)


def relations(device: str) -> None:
    for nodes, count, kinds, width in ((3000, 30_000, 8, 32), (50_000, 500_000, 40, 64)):
        edges = power_law(nodes, count)[0].to(device)
        x = torch.randn(nodes, width, device=device, requires_grad=True)
        kind, graph = torch.randint(kinds, edges.shape[1:], device=device), gnn.Graph(edges, nodes)
        steps = {}
        for name, make, g in (("graphnn", gnn.nn.RGCNConv, graph), ("pyg", pyg.RGCNConv, edges)):
            layer = make(width, width, kinds).to(device)
            steps[name] = training(lambda f=layer, a=(x, g, kind): f(*a), [x, *layer.parameters()])
        report(f"RGCN, {count} edges, {kinds} kinds", race(steps, 1))


JOBS = {
    job.__name__: job
    for job in (unedited, convolution, widths, linear, attention, trees, relations)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for job in args.jobs:
        torch.manual_seed(0)
        JOBS[job](args.device)
