"""`knn_graph` against `cdist` and `topk`, and the cost of a periodic edge. Times are in ms."""

from functools import partial

import torch
from torch import Tensor

import graphnn as gnn
from benchmarks.memory import peak_mebibytes
from benchmarks.timing import race, report, run_jobs

K = 16
ROWS = 1024  # at once, so that the peer's distances fit in memory too
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def by_cdist(clouds: Tensor) -> Tensor:
    """The neighbours' ids alone, in float32, for `clouds` [B, N, D]."""
    blocks = (torch.cdist(rows, clouds) for rows in clouds.split(ROWS, 1))
    return torch.cat([block.topk(K + 1, largest=False).indices for block in blocks], 1)


def nearest() -> None:
    for shape in (256, 25, 64), (8, 1024, 64), (1, 50_000, 64), (8, 1024, 3):
        clouds = torch.randn(shape, device=DEVICE)
        batch = torch.arange(shape[0], device=DEVICE).repeat_interleave(shape[1])
        steps = {
            "graphnn": partial(gnn.knn_graph, clouds.flatten(0, 1), K, batch),
            "cdist": partial(by_cdist, clouds),
        }
        report("{} x {:,} points of {}".format(*shape), race(steps, 1, rounds=2))
        if DEVICE == "cpu":
            report("  peak MiB", {key: peak_mebibytes(step, False) for key, step in steps.items()})


def periodic() -> None:
    """Triclinic cells with the density of a solid, 0.08 atoms to the cubic ångström."""
    shape = torch.tensor([[1, 0, 0], [0.3, 1, 0], [0.2, -0.4, 1]])
    for graphs, atoms, r in (1, 2, 40), (1, 1000, 5), (1, 100_000, 5), (256, 8, 5):
        cell = shape * (atoms / 0.08) ** (1 / 3)
        points = torch.rand(graphs * atoms, 3) @ cell
        batch = torch.arange(graphs).repeat_interleave(atoms)
        step = partial(gnn.radius_graph, points, r, batch, cell=cell, return_shifts=True)
        edges, taken = step()[0].num_edges, race({"graphnn": step})["graphnn"]
        print(
            f"{graphs} x {atoms:,} atoms, r {r}: {edges:,} edges, {1e6 * taken / edges:.0f} ns each"
        )


if __name__ == "__main__":
    run_jobs(__doc__, nearest, periodic)
