"""Checked periodic cells, and the same lattices with short vectors."""

import math
from typing import Any

import numpy
import torch
from numpy import ndarray

from graphnn.graph.spatial.cloud import FARTHEST

_FLATTEST = 1e-6  # vectors in one plane come about this close to it when rounded to float32
_ROUNDS = 64


class Lattices:
    """A lattice for each of B graphs. Vectors are rows, and zero along axes that do not repeat.

    Attributes:
        cell: the caller's vectors [B, D, D].
        basis: short ones that span the same lattice, since a skewed cell touches needlessly
            many images of itself.
        change: whole numbers, with `basis = change @ cell`.
        dual: `point @ dual` counts the vectors of `basis` in a point.
    """

    def __init__(self, cell: Any, periodic: Any, graphs: int, dimensions: int) -> None:
        cells = _per_graph(cell, "cell", graphs, (dimensions, dimensions))
        self.repeats = numpy.ones((graphs, dimensions), bool)
        if periodic is not None:
            periodic = [periodic] * dimensions if isinstance(periodic, bool) else periodic
            flags = _per_graph(periodic, "periodic", graphs, (dimensions,))
            if not numpy.isin(flags, (0, 1)).all():
                raise ValueError("periodic must hold True or False for each row of cell")
            self.repeats = flags == 1
        _refuse(cells, ~(abs(cells) < FARTHEST).all((1, 2)), "is not finite")
        self.cell = cells * self.repeats[..., None]
        _refuse(
            cells,
            numpy.linalg.matrix_rank(_directions(self.cell), _FLATTEST) < self.repeats.sum(1),
            "is singular, or nearly. If it repeats along only some rows, name them in periodic",
        )
        self.change = _shortening(self.cell)
        self.basis = self.change @ self.cell
        # The pseudo-inverse would take a vector that is far shorter than the others for zero.
        inverse = numpy.linalg.pinv(_directions(self.basis)) * self.repeats[:, None]
        self.dual = inverse / _lengths(self.basis).mT

    def cells_in_ball(self, radius: float) -> ndarray:
        """About how many images [B] a point has within `radius`: a ratio of volumes."""
        axes = self.repeats.sum(1)
        unit_balls = [math.pi ** (n / 2) / math.gamma(n / 2 + 1) for n in axes.tolist()]
        gram = self.basis @ self.basis.mT + numpy.eye(self.basis.shape[1]) * ~self.repeats[:, None]
        return unit_balls * radius**axes / numpy.sqrt(numpy.linalg.det(gram))


def _per_graph(values: Any, name: str, graphs: int, shape: tuple[int, ...]) -> ndarray:
    array = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach().numpy()
    if array.shape not in (shape, (1, *shape), (graphs, *shape)):
        raise ValueError(
            f"{name} must have shape {list(shape)}, or {[graphs, *shape]} with one for each graph, "
            f"not {list(array.shape)}"
        )
    return numpy.broadcast_to(array, (graphs, *shape))


def _refuse(cells: ndarray, is_faulty: ndarray, fault: str) -> None:
    if is_faulty.any():
        graph = is_faulty.argmax()
        raise ValueError(f"the cell of graph {graph}, {cells[graph].tolist()}, {fault}")


def _lengths(vectors: ndarray) -> ndarray:
    """Of the rows, with 1 in place of 0, to divide by."""
    lengths = numpy.linalg.norm(vectors, axis=-1, keepdims=True)
    return numpy.where(lengths > 0, lengths, 1)


def _directions(vectors: ndarray) -> ndarray:
    return vectors / _lengths(vectors)


def _shortening(cell: ndarray) -> ndarray:
    """Whole numbers [B, D, D] that make the vectors short and nearly perpendicular.

    Each round takes from every vector the nearest multiples of the shorter ones, as Gram-Schmidt
    measures them. The lattice is the same after any number of rounds.
    """
    graphs, dimensions = numpy.arange(len(cell))[:, None], cell.shape[1]
    change = numpy.tile(numpy.eye(dimensions), (len(cell), 1, 1))
    for _ in range(_ROUNDS):
        basis = change @ cell
        order = graphs, numpy.linalg.norm(basis, axis=2).argsort(1)
        vectors, steps = basis[order], change[order]
        normals = vectors.copy()
        for row in range(1, dimensions):
            for shorter in reversed(range(row)):
                normal = normals[:, shorter]
                gauge = normal / _lengths(normal) ** 2
                share = (vectors[:, row] * gauge).sum(1, keepdims=True)
                whole = numpy.where(abs(share) > 0.51, share.round(), 0)  # 0.5 would go to and fro
                vectors[:, row] -= whole * vectors[:, shorter]
                steps[:, row] -= whole * steps[:, shorter]
                normals[:, row] -= (normals[:, row] * gauge).sum(1, keepdims=True) * normal
        if (steps == change[order]).all():
            break
        change[order] = steps
    return change
