"""Each of PyG's layers, lifted, against the original: forward and backward, in ms."""

import argparse
import statistics
from collections.abc import Callable
from itertools import cycle
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import graphnn as gnn
from benchmarks.graphs import Edges, molecules, power_law
from benchmarks.memory import peak_mebibytes
from benchmarks.pyg_layers import CASES, Inputs, prepared
from benchmarks.timing import Step, race, report

WIDTH = 64
# PyG holds a matrix or more for each edge, which at full width would not fit in 24 GB.
NARROW = dict.fromkeys(("DNAConv", "FastRGCNConv", "NNConv", "RGATConv", "ViS_MP"), 16)


GRAPHS: dict[str, Callable[[], list[Edges]]] = {
    "molecules": lambda: [molecules(count) for count in range(130, 125, -1)],
    "100k": lambda: [power_law(10_000, 100_000)],
    "2M": lambda: [power_law(100_000, 2_000_000)],
}


def step_on(layer: nn.Module, given: Inputs, arguments: tuple[Any, ...], is_new: bool) -> Step:
    """If the edges are to be new, each call brings them in a new tensor, as a loader does."""
    leaves, grads = [*given.leaves.values(), *layer.parameters()], []

    def renewed(x: Any) -> Any:
        is_edges = isinstance(x, Tensor) and x.dtype == torch.int64 and x.dim() == 2
        return x.clone() if is_edges and is_new else x

    def step() -> None:
        outs = [x for x in tree_leaves(layer(*map(renewed, arguments))) if x is not None]
        if outs[0].requires_grad:
            grads.extend(map(torch.randn_like, outs[len(grads) :]))
            torch.autograd.grad(outs, leaves, grads, allow_unused=True)

    return step


def in_turns(steps: list[Step]) -> Step:
    for step in steps[1:]:  # `race` warms up only one
        step()
    turns = cycle(steps)
    return lambda: next(turns)()


def contenders(name: str, graphs: list[Edges], width: int, device: str) -> dict[str, Step]:
    inputs = [Inputs(edges.to(device), nodes, width) for edges, nodes in graphs]
    layer = prepared(name, inputs[0])[0]
    calls = [(given, CASES[name].arguments(given), len(graphs) > 1) for given in inputs]
    both = {"graphnn": gnn.lift(layer), "pyg": layer}
    return {key: in_turns([step_on(each, *call) for call in calls]) for key, each in both.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--layers", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--memory", action="store_true", help="also the peak on the CPU, in MiB")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for graph in args.graphs:
        torch.manual_seed(0)
        graphs, speeds, savings = GRAPHS[graph](), [], []
        for name in args.layers:
            width = NARROW.get(name, WIDTH) if graph == "2M" else WIDTH
            steps = contenders(name, graphs, width, args.device)
            speeds.append(report(f"{name} {graph}", race(steps, rounds=1 if graph == "2M" else 3)))
            if args.memory:
                peaks = {key: peak_mebibytes(step, is_cold=False) for key, step in steps.items()}
                savings.append(report("  memory", peaks))
        mean = statistics.geometric_mean(speeds)
        print(f"{graph}: geometric mean {mean:.2f}x, from {min(speeds):.2f} to {max(speeds):.2f}")
        if savings:
            print(f"{graph}: median memory {1 / statistics.median(savings):.2f} of PyG's")


if __name__ == "__main__":
    main()
