"""One layer, forward and backward, against the fastest of PyG and DGL. Times are in ms."""

import argparse
import statistics

import torch

from benchmarks.graphs import GRAPHS
from benchmarks.peers import ATTENDING, GATHERING, contenders
from benchmarks.timing import race, report

# Every graph runs at the narrowest and widest size, and at one in between.
WIDTHS = {
    "cora": (16, 64, 256),
    "pubmed": (16, 127, 256),
    "facebook": (16, 100, 256),
    "slashdot": (16, 47, 256),
    "power-law": (16, 64, 256),
    "small-graphs": (16, 77, 256),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--layers", nargs="+", default=GATHERING + ATTENDING, choices=GATHERING + ATTENDING
    )
    parser.add_argument("--graphs", nargs="+", default=list(GRAPHS), choices=list(GRAPHS))
    parser.add_argument("--widths", nargs="+", type=int)
    parser.add_argument(
        "--peers", nargs="+", default=["pyg", "compiled", "dgl"], choices=["pyg", "compiled", "dgl"]
    )
    args = parser.parse_args()
    ratios: dict[str, list[float]] = {name: [] for name in args.layers}
    for graph in args.graphs:
        edges, nodes = GRAPHS[graph]()
        for width in args.widths or WIDTHS[graph]:
            x = torch.randn(nodes, width, requires_grad=True)
            for name in args.layers:
                times = race(contenders(name, x, edges, args.peers))
                ratios[name].append(report(f"{name} {graph} {width}", times))
    for group in [*[(name,) for name in args.layers], GATHERING, ATTENDING]:
        found = [ratio for name in group for ratio in ratios.get(name, [])]
        if found:
            mean = statistics.geometric_mean(found)
            print(
                f"{', '.join(group)}: geometric mean {mean:.2f}x, from "
                f"{min(found):.2f}x to {max(found):.2f}x"
            )


if __name__ == "__main__":
    main()
