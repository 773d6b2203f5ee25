"""Times the generated kernels of some layers in many tiles, and puts the best in their table.

That is `graphnn/kernels/cuda_tiles.csv`. It needs a GPU, and no data or network.
"""

import copy
import csv
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.gpu_cases import Steps, gather, layer, message
from benchmarks.gpu_turns import Measure, in_turns
from benchmarks.timing import Step, seconds
from graphnn.kernels.cuda_tiles import TABLE, TILES, Key, Tile
from graphnn.kernels.program.launching import _Launch

GRAPHS = ("power-law", "molecules")
REPEATS = 5
CLEAR_GAIN = 0.95  # of its time, which a tile must take to replace the one in use

Trial = tuple[Key, Tile, float]
"""A tile's time for one launch, as a share of that of the tile in use."""


def device_seconds(step: Step, device: str) -> float:
    """A GPU is kept busy until all the launches are queued, so that the host's time is left out."""
    if device != "cuda":
        return seconds(step)
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    step()
    torch.cuda._sleep(2_000_000)
    start.record()
    for _ in range(REPEATS):
        step()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3 / REPEATS


def launches_of(step: Step) -> list[tuple[Any, ...]]:
    """Each pass that the step launches, with its segments and values."""
    with patch.object(_Launch, "__call__", autospec=True, side_effect=_Launch.__call__) as spy:
        step()
    return [call.args for call in spy.call_args_list]


def in_tile(tile: Tile, launch: _Launch, *arguments: Any) -> Step:
    launch = copy.copy(launch)
    launch.join, launch.launcher = None, copy.copy(launch.launcher)
    launch.launcher.tile = lambda segments: tile
    return torch.no_grad()(partial(launch, *arguments))


def candidates(key: Key) -> list[Tile]:
    """The tile in use comes first. In the others a thread holds four numbers, if they fit."""
    kind, columns = key
    if kind == "join":
        shapes = [(1, edges, 1, warps) for edges, warps in product((2, 8, 32), (1, 4))]
    else:
        sizes = product((1, 2, 4), (2, 4, 8) if kind == "light" else (1, 2, 4))
        shapes = [(max(128 * warps // columns, 1), 1, unroll, warps) for warps, unroll in sizes]
    fitting = [Tile(*each) for each in shapes if each[1] * columns <= 1024 * each[3]]
    return list(dict.fromkeys([TILES[key], *fitting]))


def prepare(make: Callable[..., Steps], device: str) -> Measure:
    rows = []
    for graph in GRAPHS:
        for call in launches_of(make(graph=graph, device=device)["graphnn"]):
            key = call[0].launcher.key(call[1])
            rows.append((key, {tile: in_tile(tile, *call) for tile in candidates(key)}))
            for step in rows[-1][1].values():
                step()  # compiles

    def measure() -> list[Trial]:
        trials = []
        for key, steps in rows:
            times = {tile: device_seconds(step, device) for tile, step in steps.items()}
            trials += [(key, tile, time / times[TILES[key]]) for tile, time in times.items()]
        return trials

    return measure


def tune(device: str, limit: float) -> Iterator[tuple[str, list[Trial] | str]]:
    """Each case's trials, or the text of its error. None is begun after `limit` seconds."""
    makers = {}
    for name, width in product(("GAT", "GATv2"), (32, 64, 128, 256)):
        makers[f"{name} {width}"] = partial(layer, name, width=width)
    makers |= {name: partial(message, name) for name in ("gated", "edge_conv")}
    makers |= {f"sum {width}": partial(gather, width=width) for width in (8, 16, 32, 64, 128)}
    cases = {name: partial(prepare, make, device) for name, make in makers.items()}
    return in_turns(cases, limit, device)


def best_tiles(trials: Iterable[Trial]) -> dict[Key, Tile]:
    """The whole table, by the geometric mean of each tile's times."""
    shares: dict[Key, dict[Tile, list[float]]] = defaultdict(lambda: defaultdict(list))
    for key, tile, share in trials:
        shares[key][tile].append(share)
    table = dict(TILES)
    for key, by_tile in shares.items():
        mean, tile = min((statistics.geometric_mean(each), tile) for tile, each in by_tile.items())
        if mean < CLEAR_GAIN:
            table[key] = tile
    return table


def write_table(table: dict[Key, Tile], path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = ([*key, *tile] for key, tile in table.items())
        csv.writer(file, lineterminator="\n").writerows([["kind", "columns", *Tile._fields], *rows])


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device")
    trials: list[Trial] = []
    for name, found in tune("cuda", 300):
        if isinstance(found, str):
            raise SystemExit(f"{name}: {found}")
        trials += found
    write_table(best_tiles(trials), TABLE)
    print(TABLE.read_text())


if __name__ == "__main__":
    main()
