"""Twelve whole training steps with Adam, against the fastest peer. Times are in ms."""

import argparse
import statistics
import warnings

import torch

from benchmarks.steps import links, molecules, nodes, physics
from benchmarks.steps.contenders import OURS, Contenders
from benchmarks.steps.floor import floor, peaks
from benchmarks.timing import Step, seconds

WORKLOADS = {
    each.__name__: each
    for each in (
        molecules.gine_64,
        molecules.gine_300,
        molecules.pna,
        molecules.gps,
        nodes.deep_gcn,
        nodes.deep_sage,
        nodes.sampled_sage,
        nodes.gatv2_bf16,
        links.to_hetero,
        links.light_gcn,
        physics.mesh,
        physics.schnet_forces,
    )
}
PEERS = ("pyg", "csr", "compiled", "dgl")
WARM_UP, ROUNDS, TURN_SECONDS = 3, 3, 0.4


def warmed_up(contenders: Contenders, names: list[str]) -> dict[str, Step]:
    steps = {}
    for name in (name for name in names if name in contenders):
        try:
            step = contenders[name]()
            for _ in range(WARM_UP):
                step()
            steps[name] = step
        except Exception as error:
            if name in OURS:
                raise
            print(f"  {name} cannot run this: {str(error).strip().splitlines()[0][:100]}")
    return steps


def medians(steps: dict[str, Step]) -> dict[str, float]:
    """Each turn begins with a step that is not timed, which takes back the others' memory."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            step()
            turn = [seconds(step)]
            while sum(turn) < TURN_SECONDS:
                turn.append(seconds(step))
            times[name] += turn
    return {name: 1e3 * statistics.median(found) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    args = parser.parse_args()
    warnings.filterwarnings("ignore")
    ratios: dict[str, list[float]] = {name: [] for name in OURS}
    for workload in args.only:
        torch.manual_seed(0)
        torch.compiler.reset()
        steps = warmed_up(WORKLOADS[workload](), [*args.peers, *OURS])
        times = medians(steps)
        best = min(ms for name, ms in times.items() if name not in OURS)
        for name in OURS:
            ratios[name].append(best / times[name])
        gains = "  ".join(f"{name} {found[-1]:.2f}x" for name, found in ratios.items())
        cells = "  ".join(f"{name} {ms:.1f}" for name, ms in times.items())
        print(f"{workload:<14} {gains}   {cells}", flush=True)
        products, traffic = floor(steps["graphnn"])
        share = (products + traffic) / times["graphnn"]
        print(f"  its floor is {share:.0%} of it: products {products:.1f}, bytes {traffic:.1f}")
    print(f"torch.mm {peaks()[0] / 1e9:.0f} GFLOP/s, a copy {peaks()[1] / 1e9:.1f} GB/s")
    for name, found in ratios.items():
        print(f"{name}: median {statistics.median(found):.2f}x, least {min(found):.2f}x")


if __name__ == "__main__":
    main()
