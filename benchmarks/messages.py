"""Messages that users write, against the same functions in PyG. Times are in ms."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

import graphnn as gnn
from benchmarks.classic import paired, training
from benchmarks.graphs import molecules, power_law
from benchmarks.memory import peak_mebibytes
from benchmarks.timing import Step, race, report, run_jobs
from graphnn.ops.messages import weighted

WIDTH = 64


class Messages(nn.Module):
    """Each method is a message of x_j and x_i [E, 64], and a weight z [E, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.a, self.b = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.f, self.s = nn.Linear(2 * WIDTH + 1, WIDTH), nn.Linear(2 * WIDTH + 1, WIDTH)
        self.pair, self.vector = nn.Linear(2 * WIDTH, WIDTH), nn.Parameter(torch.randn(WIDTH) / 8)

    def difference(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return torch.tanh(x_j - x_i)

    def gated(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return torch.sigmoid(self.a(x_i) + self.b(x_j)) * x_j

    def edge_conv(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return self.pair(torch.cat([x_i, x_j - x_i], -1)).relu()

    def crystal(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        h = torch.cat([x_i, x_j, z], -1)
        return self.f(h).sigmoid() * functional.softplus(self.s(h))

    def gaussian(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return torch.exp(-0.01 * (x_j - x_i).square().sum(-1, keepdim=True)) * x_j

    def direction(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return z * (x_j - x_i) / (1 + (x_j - x_i).norm(dim=-1, keepdim=True))

    def film(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return functional.silu(self.a(x_i) * x_j + self.b(x_i))

    def shifted(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return (x_j + z * self.vector).relu()

    def attention(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return (torch.tanh(x_j + x_i) * self.vector).sum(-1), x_j

    def two_layers(self, x_j: Tensor, x_i: Tensor, z: Tensor) -> Tensor:
        return self.a(self.pair(torch.cat([x_i, x_j], -1)).relu())


REDUCTIONS = {
    **dict.fromkeys(("gated", "crystal", "gaussian", "shifted", "two_layers"), "sum"),
    **dict.fromkeys(("difference", "direction", "film"), "mean"),
    "edge_conv": "max",
    "attention": "softmax",
}


class InPyG(MessagePassing):
    def __init__(self, function: Callable[..., Any], reduce: str) -> None:
        super().__init__("sum" if reduce == "softmax" else reduce)
        self.function = function

    def forward(self, x: Tensor, edge_index: Tensor, z: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x, z=z)

    def message(self, x_j: Tensor, x_i: Tensor, z: Tensor, index: Tensor, size_i: int) -> Tensor:
        out = self.function(x_j, x_i, z)
        if isinstance(out, tuple):
            return softmax(out[0], index, num_nodes=size_i).unsqueeze(1) * out[1]
        return out


def graphs() -> dict[str, tuple[Tensor, int]]:
    return {"small": molecules(256), "2M edges": power_law(100_000, 2_000_000)}


def contenders(name: str, edges: Tensor, nodes: int) -> dict[str, Step]:
    weights, reduce = Messages(), REDUCTIONS[name]
    message, graph = getattr(weights, name), gnn.Graph(edges, nodes)
    x, z = torch.randn(nodes, WIDTH, requires_grad=True), torch.rand(edges.shape[1], 1)
    layer = InPyG(message, reduce)
    compiled = torch.compile(layer, dynamic=True)
    calls = {
        "graphnn": lambda: gnn.propagate(graph, message, reduce, src=x, dst=x, edge=z),
        "pyg": lambda: layer(x, edges, z),
        "compiled": lambda: compiled(x, edges, z),
    }
    calls["graphnn"]().sum().backward()
    leaves = [x, *(weight for weight in weights.parameters() if weight.grad is not None)]
    return {key: training(call, leaves) for key, call in calls.items()}


def against_pyg() -> None:
    inputs = graphs()
    ratios: dict[str, list[float]] = {label: [] for label in inputs}
    for name in REDUCTIONS:
        torch.compiler.reset()
        for label, (edges, nodes) in inputs.items():
            steps = contenders(name, edges[:, edges[1].argsort(stable=True)], nodes)
            ratios[label].append(report(f"{name}, {label}", race(steps, rounds=2)))
        report("  peak MiB", {key: peak_mebibytes(step, False) for key, step in steps.items()})
    for label, found in ratios.items():
        print(f"geometric mean, {label}: {statistics.geometric_mean(found):.2f}x")


def against_built_in() -> None:
    for label, (edges, nodes) in graphs().items():
        graph, x = gnn.Graph(edges, nodes).with_self_loops(), torch.randn(nodes, WIDTH)
        gcn, gat = gnn.nn.GCNConv(WIDTH, WIDTH), gnn.nn.GATv2Conv(WIDTH, WIDTH // 4, 4)
        plain, scale = gnn.Graph(edges, nodes), graph.in_degree().rsqrt().unsqueeze(1)

        def own_gcn(x: Tensor = x, g: gnn.Graph = graph, f: Any = gcn, d: Tensor = scale) -> Tensor:
            return gnn.propagate(
                g, lambda s, t, e: s[0] * (s[1] * t), src=(f.lin(x), d), dst=d, plus=f.bias
            )

        def own_gat(x: Tensor = x, g: gnn.Graph = graph, f: Any = gat) -> Tensor:
            def attend(src: Tensor, dst: Tensor, edge: None) -> tuple[Tensor, Tensor]:
                return (functional.leaky_relu(src + dst, 0.2) * f.att).sum(-1), src

            src, dst = f.split(f.lin_l(x)), f.split(f.lin_r(x))
            bias = f.bias.view(src.shape[1:])
            return gnn.propagate(g, attend, "softmax", src=src, dst=dst, plus=bias).flatten(1)

        z, heads = torch.rand(plain.num_edges, 1), x.detach().view(nodes, 4, -1).requires_grad_()
        operands = {"graph": plain, "src": heads, "dst": heads}
        for kernel, call, built_in, own in (
            ("sum", partial(gnn.propagate, edge=z), weighted, lambda s, d, e: s * e[..., None]),
            (
                "max",
                partial(gnn.propagate, edge=z, reduce="max"),
                weighted,
                lambda s, d, e: s * e[..., None],
            ),
            ("dot", gnn.map_edges, gnn.messages.dot, lambda s, d, e: (s * d).sum(-1)),
        ):
            steps = [
                training(partial(call, message=m, **operands), [heads]) for m in (own, built_in)
            ]
            ratio = statistics.median(a / b for a, b in paired(*steps, 1))
            print(f"{kernel}, {label}: {ratio:.2f} of the built-in kernel's time")
        for layer, own in (gcn, own_gcn), (gat, own_gat):
            torch.testing.assert_close(own(), layer(x, plain), atol=1e-3, rtol=1e-3)
            leaves = [x.requires_grad_(), *layer.parameters()]
            steps = training(own, leaves), training(lambda f=layer, a=(x, plain): f(*a), leaves)
            ratio = statistics.median(a / b for a, b in paired(*steps, 2))
            print(f"{type(layer).__name__}, {label}: {ratio:.2f} of the built-in layer's time")


def under_torch() -> None:
    """Time and peak memory, as shares of those in eager float32."""
    for label, (edges, nodes) in graphs().items():
        graph, z = gnn.Graph(edges, nodes), torch.rand(edges.shape[1], 1)
        x = torch.randn(nodes, WIDTH, requires_grad=True)
        for name in ("crystal", "difference", "attention", "two_layers"):
            torch.compiler.reset()
            weights = Messages()
            message = getattr(weights, name)

            def eager(
                m: Any = message, how: str = REDUCTIONS[name], a: Any = (graph, x, z)
            ) -> Tensor:
                return gnn.propagate(a[0], m, how, src=a[1], dst=a[1], edge=a[2])

            eager().sum().backward()
            leaves = [x, *(weight for weight in weights.parameters() if weight.grad is not None)]
            plain = training(eager, leaves)
            for mode, call in (
                ("autocast", torch.autocast("cpu", torch.bfloat16)(eager)),
                ("compiled", torch.compile(eager, fullgraph=True)),
            ):
                step = training(call, leaves)
                time = statistics.median(a / b for a, b in paired(step, plain, 1.5))
                memory = peak_mebibytes(step, False) / peak_mebibytes(plain, False)
                print(f"{name}, {label}, {mode}: time {time:.2f}, memory {memory:.2f}", flush=True)


FIRST_CALL = """
import time, torch, graphnn as gnn
g, x = gnn.Graph(torch.randint(500, (2, 5000))), torch.randn(500, 64, requires_grad=True)
{warm}
start = time.perf_counter()
gnn.propagate(g, lambda s, d, e: (s + d).sigmoid() * s, src=x, dst=x).sum().backward()
print(f"{{time.perf_counter() - start:.2f}} s")
"""


ROW_SIZES = """
import os, pathlib, time, torch, graphnn as gnn
g, start = gnn.Graph(torch.randint(500, (2, 5000))), time.perf_counter()
for width in range(5, 205, 10):
    x = torch.randn(500, width, requires_grad=True)
    gnn.propagate(g, lambda s, d, e: (s - d).tanh() * s, src=x, dst=x).sum().backward()
count = len([*pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc")])
print(f"20 row sizes, empty cache: {count} kernels, {time.perf_counter() - start:.1f} s")
"""


def overheads() -> None:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", ROW_SIZES]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    with tempfile.TemporaryDirectory() as cache:
        for label, warm in (
            ("empty cache", ""),
            ("later process", ""),
            ("after another layer", "gnn.propagate(g, src=x)"),
        ):
            print(f"first call, {label}: ", end="", flush=True)
            command = [sys.executable, "-c", FIRST_CALL.format(warm=warm)]
            subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    graph, x, z = gnn.Graph(torch.randint(32, (2, 256)), 32), torch.randn(32, 8), torch.rand(256, 1)
    for label, message in (
        ("1 operation", lambda s, d, e: s * e),
        ("4 operations", lambda s, d, e: torch.sigmoid(s + d) * s * e),
    ):
        pairs = paired(
            lambda m=message: gnn.propagate(graph, m, src=x, dst=x, edge=z),
            lambda: gnn.propagate(graph, gnn.messages.weighted, src=x, edge=z),
            1,
        )
        print(
            f"{label}: {1e6 * statistics.median(a - b for a, b in pairs):.0f} us above a built-in"
        )


if __name__ == "__main__":
    run_jobs(__doc__, against_pyg, against_built_in, under_torch, overheads)
