"""Runs the CUDA tests, tunes the tiles, and then times graphnn beside PyG. Times are in ms.

It needs the packages that `make test` installs, and no data or network.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import stand_in
from benchmarks.gpu_turns import Measure, in_turns
from benchmarks.timing import Step, race, report

# With the turns that follow each, these add up to under eight minutes.
TEST_SECONDS = 150
TUNING_SECONDS, PREPARING_SECONDS = 30, 100  # no case is begun after these
REPEATS = 5  # steps between two waits, so that launches overlap with work as in a training loop
STAGES = ("tests", "tuning", "timing")

Record = Callable[[str, Any], None]


def run_tests(device: str, record: Record) -> bool:
    """Those that use the device."""
    is_real = device == "cuda"
    chosen = "(triton and not compiles) or test_cuda" if is_real else "test_cuda"
    processes = min(len(os.sched_getaffinity(0)), 12)
    command = [sys.executable, "-m", "pytest", "-q", f"-n{processes}", "--tb=short", "-k", chosen]
    variables = os.environ | {"GRAPHNN_STAND_IN": "" if is_real else "1"}
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent, env=variables) as tests:
        try:
            outcome = "failed" if tests.wait(TEST_SECONDS) else "passed"
        except subprocess.TimeoutExpired:
            tests.send_signal(signal.SIGINT)  # so that pytest reports the failures so far
            outcome = "ran out of time"
    record("tests", outcome)
    print(f"the tests {outcome}", flush=True)
    return outcome == "passed"


def run_tuning(device: str, record: Record, tiles: dict[Any, Any]) -> bool:
    """Puts the best in `tiles`, and leaves their table as it is."""
    from benchmarks.gpu_tiles import best_tiles, tune

    trials, has_failed = [], False
    for name, found in tune(device, TUNING_SECONDS):
        record(f"tiles for {name}", found)
        if isinstance(found, str):
            print(f"tiles for {name}: {found}", flush=True)
            has_failed = True
        else:
            trials += found
    tiles |= best_tiles(trials)
    record("tiles", [[*key, *tile] for key, tile in tiles.items()])
    return not has_failed


def run_timing(device: str, record: Record, tiles: dict[Any, Any], only: list[str]) -> bool:
    from benchmarks.gpu_cases import cases

    chosen = {
        name: partial(prepare, make, device, tiles)
        for name, make in cases().items()
        if name.startswith(tuple(only))
    }
    has_failed = False
    for name, found in in_turns(chosen, PREPARING_SECONDS, device):
        record(name, found)
        if isinstance(found, str):
            print(f"{name}: {found}", flush=True)
            has_failed = True
            continue
        report(name, found["ms"])
        if "MiB" in found:
            report("  peak MiB", found["MiB"])
    return not has_failed


def peak_mebibytes(step: Step) -> float:
    """Above what is allocated between steps."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def repeat(step: Step) -> None:
    for _ in range(REPEATS):
        step()


def prepare(make: Callable[[str], dict[str, Step]], device: str, tiles: dict[Any, Any]) -> Measure:
    from graphnn.kernels.cuda_tiles import TILES

    TILES.update(tiles)
    torch.manual_seed(0)
    steps = make(device)
    for step in steps.values():
        step()
        step()  # a model that caches is compiled again
        torch.cuda.empty_cache()

    def measure() -> dict[str, dict[str, float]]:
        if device != "cuda":
            return {"ms": race(steps, budget=0, rounds=1)}
        times = race({name: partial(repeat, step) for name, step in steps.items()}, budget=0.15)
        return {
            "ms": {name: ms / REPEATS for name, ms in times.items()},
            "MiB": {name: peak_mebibytes(step) for name, step in steps.items()},
        }

    return measure


def append(path: Path, name: str, found: Any) -> None:
    with path.open("a") as file:
        print(json.dumps({name: found}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on a stand-in, with no real times")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--only", nargs="+", default=[""], help="time the cases that begin so")
    parser.add_argument("--out", type=Path, default=os.devnull, help="gets JSON for each result")
    args = parser.parse_args()
    if not (args.rehearse or torch.cuda.is_available()):
        parser.exit(1, "torch finds no CUDA device; try --rehearse\n")
    # What imports Triton is imported later, since the stand-in must come before it.
    device = stand_in.install().type if args.rehearse else "cuda"
    record, tiles = partial(append, args.out), {}
    stages = {
        "tests": partial(run_tests, device, record),
        "tuning": partial(run_tuning, device, record, tiles),
        "timing": partial(run_timing, device, record, tiles, args.only),
    }
    are_done = [stages[name]() for name in STAGES if name in args.stages]
    sys.exit(not all(are_done))


if __name__ == "__main__":
    main()
