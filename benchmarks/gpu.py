"""Runs the CUDA tests and then the GPU benchmarks, on generated graphs. Times are in ms.

It needs the packages that `make test` installs, and no data or network.
"""

import argparse
import json
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu_cases import Steps, cases
from benchmarks.gpu_turns import Measure, in_turns
from benchmarks.timing import Step, race, report

TEST_SECONDS = 200
PREPARING_SECONDS = 150  # no case is begun after this
REPEATS = 5  # steps between two waits, so that launches overlap with work as in a training loop


def run_tests() -> int:
    """Those that use the GPU when there is one."""
    chosen = "(triton and not compiles) or test_cuda"
    command = [sys.executable, "-m", "pytest", "-q", "-n", "12", "--tb=short", "-k", chosen]
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent) as tests:
        try:
            return tests.wait(TEST_SECONDS)
        except subprocess.TimeoutExpired:
            tests.send_signal(signal.SIGINT)  # so that pytest reports the failures so far
            print("\nthe tests ran out of time")
            return 1


def peak_mebibytes(step: Step) -> float:
    """Above what is allocated between steps."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def repeat(step: Step) -> None:
    for _ in range(REPEATS):
        step()


def prepare(make: Callable[[str], Steps], device: str) -> Measure:
    torch.manual_seed(0)
    steps = make(device)
    for step in steps.values():
        step()
        step()  # a model that caches is compiled again
        torch.cuda.empty_cache()

    def measure() -> dict[str, dict[str, float]]:
        times = race({name: partial(repeat, step) for name, step in steps.items()}, budget=0.15)
        found = {"ms": {name: ms / REPEATS for name, ms in times.items()}}
        if device == "cuda":
            found["MiB"] = {name: peak_mebibytes(step) for name, step in steps.items()}
        return found

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names begin so")
    parser.add_argument("--out", type=Path, help="a file that gets a line of JSON for each result")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "torch finds no CUDA device\n")
    status = 0 if args.skip_tests else run_tests()
    chosen = {
        name: partial(prepare, make, args.device)
        for name, make in cases().items()
        if name.startswith(tuple(args.only))
    }
    for name, found in in_turns(chosen, PREPARING_SECONDS):
        if args.out:
            with args.out.open("a") as file:
                print(json.dumps({name: found}), file=file)
        if isinstance(found, str):
            print(f"{name}: {found}", flush=True)
            status = 1
            continue
        report(name, found["ms"])
        if "MiB" in found:
            report("  peak MiB", found["MiB"])
    sys.exit(status)


if __name__ == "__main__":
    main()
