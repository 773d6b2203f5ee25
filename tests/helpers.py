"""Random inputs, dense oracles, and the one comparison of values and gradients."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import graphnn as gnn

ROOT = Path(__file__).parent.parent


def random_edges(num_src, num_dst, count):
    """With duplicates, self-loops, a hub on each side and, given room, an isolated target."""
    edges = torch.stack(
        [torch.randint(num_src, (count,)), torch.randint(max(num_dst - 1, 1), (count,))]
    )
    edges[1, torch.rand(count) < 0.3] = 0
    edges[0, torch.rand(count) < 0.3] = 0
    return edges


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=torch.float64).to(dtype).requires_grad_()


def with_gradients(function, inputs):
    """The result and the gradients of a fixed random projection of it, from a fixed seed."""
    torch.manual_seed(1)
    out = function()
    torch.manual_seed(2)
    direction = torch.randn(out.shape).to(torch.bfloat16).to(out)
    if not out.requires_grad:
        return [out, *map(torch.zeros_like, inputs)]
    return [out, *torch.autograd.grad(out, inputs, direction, materialize_grads=True)]


def assert_same(actual, expected, inputs, expected_inputs=None, tolerance=1e-10):
    """Two functions agree in value and in the gradient of every input."""
    torch.testing.assert_close(
        with_gradients(actual, inputs), with_gradients(expected, expected_inputs or inputs),
        rtol=tolerance, atol=tolerance,
    )  # fmt: skip


def dense_reduce(reduce, values, targets, num_dst):
    """Each node's reduction, written node by node with no scatter."""
    rows = []
    for node in range(num_dst):
        if reduce == "softmax":
            score, value = (part[targets == node] for part in values)
            weight = score.softmax(0).reshape(*score.shape, *[1] * (value.dim() - score.dim()))
            rows.append((weight * value).sum(0))
            continue
        mine = values[targets == node]
        if reduce == "sum" or len(mine) == 0:
            rows.append(mine.sum(0))
        elif reduce in ("var", "std"):
            rows.append(getattr(mine, reduce)(0, correction=0) if len(mine) > 1 else 0 * mine[0])
        else:
            rows.append(mine.mean(0) if reduce == "mean" else getattr(mine, reduce)(0).values)
    return torch.stack(rows)


def run_python(*arguments, **environment):
    """The output of a new interpreter, which must succeed. A value of None unsets a variable."""
    merged = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=900,
        env={name: value for name, value in merged.items() if value is not None}, check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def torchrun(*arguments):
    """Runs a script in two processes."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        [sys.executable, *command, f"--master-port={port}", *map(str, arguments)],
        env=os.environ | settings, capture_output=True, text=True, timeout=300, check=False,
    )  # fmt: skip


def labelled_graph(links, nodes=1000):
    """Two classes with noisy features. `links` join classes that are alike, opposite or random."""
    generator = torch.Generator().manual_seed(0)
    y, pairs = torch.arange(nodes) % 2, torch.randint(nodes, (2, 8 * nodes), generator=generator)
    is_alike = y[pairs[0]] == y[pairs[1]]
    kept = {"alike": is_alike, "opposite": ~is_alike, "random": pairs[0] < pairs[1]}[links]
    x = torch.randn(nodes, 4, generator=generator) + 0.6 * y[:, None]
    return gnn.data.GraphData(gnn.Graph(pairs[:, kept], nodes), x, y)


def labelled_molecules():
    """Chains with a measurement near 1000, and a yes or no label that is sometimes missing."""
    pytest.importorskip("rdkit")
    smiles = [
        "C" * a + middle + "C" * b for a in range(1, 11) for b in range(a) for middle in "NOS"
    ]
    y = [[1000.0 + len(s), ("N" in s) if at % 4 else torch.nan] for at, s in enumerate(smiles)]
    return gnn.data.Molecules(smiles, y, target_names=["size", "has_nitrogen"])
