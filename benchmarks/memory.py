"""Peak tensor memory of one attention layer, forward and backward, in MiB above its inputs."""

import argparse
from itertools import accumulate

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.graphs import power_law
from benchmarks.peers import ATTENDING, contenders
from benchmarks.timing import Step, report


def peak_mebibytes(step: Step, is_cold: bool = True) -> float:
    if is_cold:
        step()  # builds the graph's forms, which count as inputs for both libraries
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        step()
    events = [
        event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"
    ]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 256])
    edges, nodes = power_law(100_000, 2_000_000)
    for width in parser.parse_args().widths:
        x = torch.randn(nodes, width, requires_grad=True)
        for name in ATTENDING:
            steps = contenders(name, x, edges, ["pyg"])
            report(f"{name} {width}", {key: peak_mebibytes(step) for key, step in steps.items()})


if __name__ == "__main__":
    main()
