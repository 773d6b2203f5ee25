"""Runs the CUDA tests and then the GPU benchmarks, on generated graphs. Times are in ms.

It needs the packages that `make test` installs, and no data or network.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import Tensor

import graphnn as gnn
from benchmarks.graphs import molecules, power_law
from benchmarks.peers import ATTENDING, contenders
from benchmarks.timing import race, report

SECONDS = 390  # no new case starts after this


def run_tests() -> int:
    """The tests of the Triton route, which use the GPU when there is one."""
    command = [sys.executable, "-m", "pytest", "-q", "-n", "8", "-k", "triton and not compiles"]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, check=False).returncode


def race_gather(label: str, edges: Tensor, x: Tensor) -> None:
    nodes, ones = len(x), x.new_ones(edges.shape[1])
    graph = gnn.Graph(edges, nodes)
    matrix = torch.sparse_coo_tensor(edges.flip(0), ones, (nodes, nodes)).to_sparse_csr()
    report(
        label,
        race({"graphnn": lambda: gnn.propagate(graph, src=x), "torch-csr": lambda: matrix @ x}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--skip-tests", action="store_true")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "torch finds no CUDA device\n")
    deadline = time.monotonic() + SECONDS
    status = 0 if args.skip_tests else run_tests()
    graphs = {"power-law": power_law(100_000, 2_000_000), "small-graphs": molecules(4096)}
    for graph, (edges, nodes) in graphs.items():
        for width in (16, 47, 64, 256):
            race_gather(
                f"gather {graph} {width}",
                edges.to(args.device),
                torch.randn(nodes, width, device=args.device),
            )
    for graph, (edges, nodes) in graphs.items():
        x = torch.randn(nodes, 64, device=args.device, requires_grad=True)
        for name in (*ATTENDING, "GCN"):
            if time.monotonic() > deadline:
                print(f"{name} {graph}: not run, out of time")
                continue
            report(
                f"{name} {graph} 64",
                race(contenders(name, x, edges.to(args.device), ["pyg", "compiled"])),
            )
    sys.exit(status)


if __name__ == "__main__":
    main()
