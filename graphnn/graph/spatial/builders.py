"""`knn_graph` and `radius_graph`."""

import operator
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.graph.spatial.cloud import Cloud, Room, on_values
from graphnn.graph.spatial.lattice import Lattices
from graphnn.graph.spatial.periodic import periodic_pairs
from graphnn.graph.spatial.products import nearest_by_products
from graphnn.graph.spatial.tree import Forest, diameter
from graphnn.runtime.memory import accumulator


@on_values
def knn_graph(points: Tensor, k: int, batch: Any = None, loop: bool = False) -> Graph:
    """An edge into each of `points` [N, D] from its `k` nearest others, nearest first.

    Distances are those of float64. Of equally distant points, the earlier comes first.

    Args:
        batch: a `Batch`, or each point's graph as rising ids [N]. No edge joins two graphs, one
            with too few points is complete, and the result is a `Batch`.
        loop: whether a point counts among its own neighbours. It is then the first.
    """
    if operator.index(k) < 0:
        raise ValueError(f"k must be at least 0, not {k}")
    cloud = Cloud(points, batch)
    wanted = min(k + (not loop), cloud.largest)
    Room(cloud.points.device).require(cloud.count * wanted)
    if not wanted:
        return cloud.graph(numpy.empty((2, 0), numpy.int64))
    if _suits_a_tree(cloud):
        rows = cloud.points.cpu().numpy()
        found = torch.from_numpy(Forest(rows, cloud.sizes, diameter(rows)).nearest(wanted))
    else:
        found = nearest_by_products(cloud.points, cloud.sizes, wanted)
    targets = torch.arange(cloud.count, device=found.device).unsqueeze(1)
    if not torch.equal(found[:, :1], targets):
        found = _with_self_first(found, targets)
    sources = found if loop else found[:, 1:]
    edges = torch.stack([sources, targets.expand_as(sources)]).flatten(1)
    has_gaps = (cloud.sizes < wanted).any()
    return cloud.graph(edges[:, edges[0] < cloud.count] if has_gaps else edges)


def _suits_a_tree(cloud: Cloud) -> bool:
    """Whether a k-d tree on the CPU is quicker than trying all pairs on the points' device."""
    dimensions = cloud.points.shape[1]
    if cloud.points.is_cuda:
        return dimensions <= 4 and cloud.largest > 200_000
    return dimensions <= 4 or cloud.largest > 100 * 2**dimensions


def _with_self_first(found: Tensor, targets: Tensor) -> Tensor:
    """Earlier copies of a point come before it in `found` [N, K], and may have pushed it out."""
    is_before = (found == targets).cumsum(1) == 0
    others = found[:, :-1].where(is_before[:, :-1], found[:, 1:])
    return torch.cat([targets, others], 1)


@on_values
def radius_graph(
    points: Tensor,
    r: float,
    batch: Any = None,
    loop: bool = False,
    *,
    cell: Any = None,
    periodic: Any = None,
    return_shifts: bool = False,
) -> Any:
    """An edge each way between all `points` [N, D] that are at most `r` apart, however many.

    `batch` and `loop` are as in `knn_graph`.

    Args:
        cell: lattice vectors as rows, [D, D] or one for each graph [B, D, D]. Space then repeats,
            and a point gets an edge from every image in range, its own included. Points may lie
            outside the cell, and `r` may exceed it.
        periodic: whether space repeats along each row of `cell`: one flag, [D] or [B, D].
            By default it does.
        return_shifts: gives `(graph, shifts)`. `shifts` [E, D] are whole numbers as floats, and
            an edge spans `points[source] + shifts @ cell - points[target]`.
    """
    if not r >= 0:
        raise ValueError(f"r must be at least 0, not {r}")
    if cell is None and (return_shifts or periodic is not None):
        raise ValueError("periodic and return_shifts need a cell")
    cloud = Cloud(points, batch)
    dimensions = cloud.points.shape[1]
    if cell is None:
        pairs = _open_pairs(cloud, float(r))
    else:
        lattices = Lattices(cell, periodic, len(cloud.sizes), dimensions)
        pairs, shifts = periodic_pairs(cloud, lattices, float(r))
    loops = numpy.arange(cloud.count * loop)[None].repeat(2, 0)
    graph = cloud.graph(numpy.hstack([pairs, pairs[::-1], loops]))
    if not return_shifts:
        return graph
    dtype = accumulator(cloud.dtype)
    if abs(shifts).max(initial=0) > 1 / torch.finfo(dtype).eps:
        raise ValueError("points are too many cells apart for float32 shifts: pass them in float64")
    ahead = torch.as_tensor(shifts, dtype=dtype, device=cloud.device)
    return graph, torch.cat([ahead, 0 - ahead, ahead.new_zeros(loops.shape[1], dimensions)])


def _open_pairs(cloud: Cloud, radius: float) -> numpy.ndarray:
    rows, room = cloud.points.cpu().numpy(), Room(torch.device("cpu"))
    forest = Forest(rows, cloud.sizes, diameter(rows))
    radius = min(radius, forest.reach)
    if not room.holds(cloud.count * cloud.largest):
        room.require(forest.estimate_pairs(forest, radius))
    return forest.pairs(radius)
