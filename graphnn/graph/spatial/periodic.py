"""Close pairs in lattices: points are wrapped into a cell, and their images are put around it.

A pair with a shift is also one the other way with the opposite shift. Only one of the two is
looked for, so that rounding cannot find one without the other.
"""

import numpy
import torch
from numpy import ndarray

from graphnn.graph.spatial.cloud import FARTHEST, Cloud, Room
from graphnn.graph.spatial.lattice import Lattices
from graphnn.graph.spatial.tree import Forest

_ROOM = Room(torch.device("cpu"), edge_bytes=120)
_MOST_CELLS = 10**12  # further out, float64 hardly says where in its cell a point is


def periodic_pairs(cloud: Cloud, lattices: Lattices, radius: float) -> tuple[ndarray, ndarray]:
    """The pairs [2, P] that are at most `radius` apart, each once, and their shifts [P, D]."""
    points, sizes = cloud.points.cpu().numpy(), cloud.sizes
    graphs, radius = numpy.arange(len(sizes)).repeat(sizes), min(radius, FARTHEST)
    fractions = _times(points, lattices.dual, graphs)
    wraps = numpy.floor(fractions)
    homes = -_times(wraps, lattices.change, graphs)
    if (is_far := ~(abs(homes) < _MOST_CELLS).all(1)).any():
        raise ValueError(f"point {is_far.argmax()} is over {_MOST_CELLS:,} cells from the origin")
    wrapped = points + _times(homes, lattices.cell, graphs)

    # The search goes a little too far, since wrapping rounds. The caller's own numbers then decide.
    scale = abs(points).max(initial=0) + abs(lattices.cell).max(initial=0)
    wider = radius + 1e-13 * (radius + scale) * abs(lattices.change).max(initial=1)
    margins = wider * numpy.linalg.norm(lattices.dual, axis=1)
    _ROOM.require(_expected_edges(lattices, sizes, radius, margins))

    originals, steps = _images(fractions - wraps, margins[graphs], lattices.repeats[graphs])
    theirs = graphs[originals]
    image_shifts = homes[originals] + _times(steps, lattices.change, theirs)
    places = points[originals] + _times(image_shifts, lattices.cell, theirs)
    inside = Forest(wrapped, sizes, wider + 1)
    around = Forest(places, numpy.bincount(theirs, minlength=len(sizes)), wider + 1)
    if not _ROOM.holds((cloud.count + 2.0 * len(places)) * cloud.largest):
        _ROOM.require(
            inside.estimate_pairs(inside, wider) + 2 * around.estimate_pairs(inside, wider)
        )

    within, (images, targets) = inside.pairs(wider), around.pairs_with(inside, wider)
    pairs = numpy.hstack([within, [originals[images], targets]])
    shifts = numpy.vstack([homes.take(within[0], 0), image_shifts.take(images, 0)])
    shifts -= homes.take(pairs[1], 0)
    gaps = points.take(pairs[0], 0) - points.take(pairs[1], 0)
    gaps += _times(shifts, lattices.cell, graphs[pairs[0]])
    is_near = numpy.sqrt(numpy.einsum("pd,pd->p", gaps, gaps)) <= radius
    return pairs.compress(is_near, 1), shifts.compress(is_near, 0)


@numpy.errstate(all="ignore")
def _expected_edges(lattices: Lattices, sizes: ndarray, radius: float, margins: ndarray) -> float:
    """A count from volumes, which refuses a radius in the wrong unit before any image is made."""
    # The points of a slab or a wire may be too far apart to meet each other's images.
    partners = numpy.where(lattices.repeats.all(1), sizes, 1)
    edges = sizes * partners * lattices.cells_in_ball(radius)
    images = sizes * (1 + 2 * margins).prod(1)
    return max(numpy.nansum(edges), numpy.nansum(images))


def _times(rows: ndarray, matrices: ndarray, graphs: ndarray) -> ndarray:
    """Each of `rows` [R, D] times the matrix of its graph."""
    return numpy.einsum("ri,rij->rj", rows, matrices.take(graphs, 0))


def _images(fractions: ndarray, margins: ndarray, repeats: ndarray) -> tuple[ndarray, ndarray]:
    """The images that are within `margins` of the cell, and whose first step is forwards.

    All arguments are [N, D], in cells. It gives each image's point [M] and its steps [M, D].
    """
    lowest = numpy.ceil(-margins - fractions) * repeats
    highest = numpy.floor(1 + margins - fractions) * repeats
    originals, steps = numpy.arange(len(fractions)), numpy.zeros_like(fractions)
    has_moved = numpy.zeros(len(fractions), bool)
    for axis in range(fractions.shape[1]):
        first = lowest[originals, axis] * has_moved
        counts = (highest[originals, axis] - first + 1).astype(numpy.int64)
        originals, steps, has_moved = (a.repeat(counts, 0) for a in (originals, steps, has_moved))
        starts = counts.cumsum() - counts
        steps[:, axis] = numpy.arange(len(steps)) + (first - starts).repeat(counts)
        has_moved |= steps[:, axis] != 0
    return originals[has_moved], steps[has_moved]
