"""Times each generated kernel of some layers in many tiles, to set `cuda_tiles.tile_for` by.

A row has the microseconds on each graph, and a star marks the tile in use.
"""

import copy
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.gpu_cases import Steps, gather, layer, message
from benchmarks.gpu_turns import Measure, in_turns
from benchmarks.timing import Step
from graphnn.kernels.cuda_tiles import Tile
from graphnn.kernels.program.launching import _Launch

GRAPHS = ("power-law", "molecules")
REPEATS = 5


def microseconds(step: Step) -> float:
    """On the device, which is kept busy until all the launches are queued."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    step()
    torch.cuda._sleep(500_000)
    start.record()
    for _ in range(REPEATS):
        step()
    stop.record()
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop) / REPEATS


def launches_of(step: Step) -> list[tuple[Any, ...]]:
    """Each pass that the step launches, with its segments and values. Joins are left out."""
    with patch.object(_Launch, "__call__", autospec=True, side_effect=_Launch.__call__) as spy:
        step()
    return [call.args for call in spy.call_args_list if not call.args[1].joins_pieces]


def in_tile(tile: Tile, launch: _Launch, *arguments: Any) -> Step:
    launch = copy.copy(launch)
    launch.join, launch.launcher = None, copy.copy(launch.launcher)
    launch.launcher.tile = lambda segments: tile
    return torch.no_grad()(partial(launch, *arguments))


def candidates(columns: int) -> list[Tile]:
    """Each thread holds one vector of four numbers, if the rows are narrow enough."""
    shapes = product((1, 2, 4), (1, 2, 4, 8))
    return [Tile(max(128 * warps // columns, 1), 1, unroll, warps) for warps, unroll in shapes]


def prepare(make: Callable[..., Steps]) -> Measure:
    by_graph = [launches_of(make(graph=graph, device="cuda")["graphnn"]) for graph in GRAPHS]
    steps = {}
    for number, calls in enumerate(zip(*by_graph, strict=True)):
        launcher, segments = calls[0][0].launcher, calls[0][1]
        used = launcher.tile(segments)
        for tile in dict.fromkeys([used, *candidates(launcher.columns)]):
            label = f"pass {number} {'*' if tile == used else ' '} {tile}"
            steps[label] = [in_tile(tile, *call) for call in calls]
            steps[label][0]()  # compiles
    return lambda: {label: [*map(microseconds, each)] for label, each in steps.items()}


def main() -> None:
    makers = {f"sum {width}": partial(gather, width=width) for width in (16, 64, 256)}
    for name, width in product(("GAT", "GATv2", "Transformer"), (64, 256)):
        makers[f"{name} {width}"] = partial(layer, name, width=width)
    makers |= {name: partial(message, name) for name in ("gated", "gaussian", "edge_conv")}
    for name, found in in_turns({name: partial(prepare, f) for name, f in makers.items()}, 300):
        if isinstance(found, str):
            raise SystemExit(f"{name}: {found}")
        for label, times in found.items():
            print(f"{name:<16} {label:<54}", *(f"{time:8.1f}" for time in times), flush=True)


if __name__ == "__main__":
    main()
