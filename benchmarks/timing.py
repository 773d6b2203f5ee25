"""Timing that is fair on a noisy machine: contenders take turns."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping

import torch

Step = Callable[[], object]


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(steps: Mapping[str, Step], budget: float = 0.3, rounds: int = 3) -> dict[str, float]:
    """The median milliseconds of each step, after a warm-up, in turns of `budget / rounds` seconds.

    A contender that is over a second and over three times behind the best other peer runs once.
    """
    for step in steps.values():
        seconds(step)
    times: dict[str, list[float]] = {name: [] for name in steps}
    for turn in range(rounds):
        for name, step in steps.items():
            best_peer = min((min(t) for n, t in times.items() if t and n != "graphnn"), default=0)
            if turn and name != "graphnn" and min(times[name]) > max(1.0, 3 * best_peer):
                continue
            end = time.perf_counter() + budget / rounds
            times[name].append(seconds(step))
            while time.perf_counter() < end:
                times[name].append(seconds(step))
    return {name: 1e3 * statistics.median(samples) for name, samples in times.items()}


def report(label: str, times: Mapping[str, float]) -> float:
    """Print one row, and return how many times faster graphnn is than the fastest peer."""
    ratio = min(ms for name, ms in times.items() if name != "graphnn") / times["graphnn"]
    cells = "  ".join(f"{name} {ms:.2f}" for name, ms in times.items())
    print(f"{label:<34} {ratio:5.2f}x   {cells}", flush=True)
    return ratio


def forward_and_backward(
    layer: Callable[..., torch.Tensor], x: torch.Tensor, *inputs: object
) -> Step:
    """A step that gives the gradients of `x` and of the layer's parameters."""
    leaves, grads = [x, *layer.parameters()], []

    def step() -> None:
        out = layer(x, *inputs)
        if not grads:
            grads.append(torch.randn_like(out))
        torch.autograd.grad(out, leaves, grads)

    return step


def run_jobs(description: str | None, *jobs: Callable[[], None]) -> None:
    """Run the jobs that the command line names, or all of them."""
    by_name = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", nargs="+", choices=by_name, default=list(by_name))
    for name in parser.parse_args().jobs:
        torch.manual_seed(0)
        by_name[name]()
