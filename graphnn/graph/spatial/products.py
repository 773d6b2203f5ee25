"""Nearest neighbours in any dimension and on any device, from matrix products.

|x - y|^2 = |x|^2 - 2 x.y + |y|^2 is quick, but cancels. So it only scores the pairs, in float64,
which neither autocast nor TF32 touches. Where its error could change an order, differences decide.
"""

import math

import numpy
import torch
from torch import Tensor

SCORES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 25}
_FEWEST_ROWS = 128  # with fewer, a product waits for memory
_GROUP = 8
_PADDING = 1e250  # above every score


def nearest_by_products(points: Tensor, sizes: numpy.ndarray, wanted: int) -> Tensor:
    """Each point's nearest [N, wanted] in its graph, by distance and then id. N stands for none."""
    count, device = len(points), points.device
    found = torch.full((count + 1, wanted), count, device=device)  # padding goes to the last row
    budget = SCORES_AT_ONCE[device.type]
    for ids in _padded_graphs(sizes, points.shape[1], budget):
        block = _Block(points, torch.from_numpy(ids).to(device))
        longest = int((ids < count).sum(1).max())
        taken, step = min(wanted, longest), max(budget // ids.size, _FEWEST_ROWS)
        for start in range(0, longest, step):
            rows = slice(start, min(start + step, longest))
            found[block.ids[:, rows], :taken] = block.nearest(rows, taken)
    return found[:count]


def _padded_graphs(sizes: numpy.ndarray, dimensions: int, budget: int) -> list[numpy.ndarray]:
    """Tables [graphs, width] of the ids in graphs of about one size, padded with N."""
    starts, tables = sizes.cumsum() - sizes, []
    classes = numpy.ceil(2 * numpy.log2(sizes.clip(min=_GROUP)))
    for size_class in numpy.unique(classes[sizes > 0]):
        members = numpy.flatnonzero((classes == size_class) & (sizes > 0))
        width = (sizes[members].max() // _GROUP + 1) * _GROUP
        slots = numpy.arange(width)
        ids = numpy.where(slots < sizes[members, None], starts[members, None] + slots, sizes.sum())
        step = max(budget // (width * max(width, dimensions)), 1)
        tables += numpy.split(ids, range(step, len(ids), step))
    return tables


class _Block:
    """The graphs whose points are `ids` [graphs, width]."""

    def __init__(self, points: Tensor, ids: Tensor) -> None:
        self.points, self.ids, self.is_real = points, ids, ids < len(points)
        rows = points.index_select(0, ids.flatten().clamp(max=len(points) - 1))
        rows = rows.view(*ids.shape, -1)
        rows -= rows[:, :1].clone()  # small coordinates cancel less
        self.squares = torch.linalg.vector_norm(rows, dim=2).square()
        # (-2 x, 1) . (y, |y|^2) is the squared distance, less |x|^2.
        lengths = self.squares.where(self.is_real, _PADDING)
        self.keys = torch.cat([rows, lengths.unsqueeze(2)], 2)

    def nearest(self, rows: slice, wanted: int) -> Tensor:
        """The ids [graphs, rows, wanted] that are nearest to those `rows` of each graph."""
        queries = -2 * self.keys[:, rows]
        queries[..., -1] = 1
        scores = queries @ self.keys.mT
        best, columns = _smallest(scores, wanted + 1)
        found = self.ids.gather(1, columns[..., :wanted].flatten(1)).view(len(scores), -1, wanted)
        ceilings = (best + self._doubt(best, self.squares[:, rows, None]))[..., :wanted]
        is_close = (best[..., 1:] <= ceilings) & (best[..., 1:] < _PADDING / 2)
        graphs, targets = (is_close.any(2) & self.is_real[:, rows]).nonzero().T
        if len(graphs):
            limits = ceilings[graphs, targets, -1:].clamp(max=_PADDING / 2)
            owners, slots = (scores[graphs, targets] <= limits).nonzero().T
            found[graphs, targets] = _ranked(
                self.points,
                self.ids[:, rows][graphs, targets],
                owners,
                self.ids[graphs[owners], slots],
                wanted,
            )
        return found

    def _doubt(self, scores: Tensor, squares: Tensor) -> Tensor:
        """How far above each of `scores` another could be, and yet belong to a nearer point.

        A score is off by at most D eps (|x| + |y|)^2, where |y| <= |x| + distance.
        """
        precision = 4 * (self.keys.shape[2] + 4) * torch.finfo(torch.float64).eps
        return precision * (8 * squares + 2 * (scores + squares).abs())


def _smallest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of the smallest. It is slow per number, so it first chooses among groups' minima."""
    width = scores.shape[-1]
    if width < 2 * _GROUP * count or width % _GROUP:
        return scores.topk(count, largest=False)
    stride = width // _GROUP
    _, groups = _smallest(scores.unflatten(-1, (_GROUP, stride)).amin(-2), count)
    offsets = torch.arange(0, width, stride, device=scores.device)
    columns = (offsets.unsqueeze(1) + groups.unsqueeze(-2)).flatten(-2)
    best, places = scores.gather(-1, columns).topk(count, largest=False)
    return best, columns.gather(-1, places)


def _ranked(
    points: Tensor, targets: Tensor, owners: Tensor, sources: Tensor, wanted: int
) -> Tensor:
    """The nearest [T, wanted] of each target's candidates, by differences.

    `sources` [P] are the candidates, in rising order for each of the rising `owners` [P].
    """
    step = math.ceil(SCORES_AT_ONCE[points.device.type] / points.shape[1])
    pieces = zip(sources.split(step), targets[owners].split(step), strict=True)
    distances = torch.cat([_distances(points, *piece) for piece in pieces])
    order = distances.argsort(stable=True)
    order = order[owners[order].argsort(stable=True)]
    counts = owners.bincount(minlength=len(targets)).unsqueeze(1)
    ranks = torch.arange(wanted, device=points.device)
    places = (counts.cumsum(0) - counts + ranks).clamp(max=len(order) - 1)
    return sources[order[places]].where(ranks < counts, len(points))


def _distances(points: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    # Unlike a norm on a GPU, cdist adds every row in one order, so that copies of a point tie.
    x, y = (points.index_select(0, ids).unsqueeze(1) for ids in (sources, targets))
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").flatten()
