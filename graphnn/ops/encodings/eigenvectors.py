"""The Laplacian encoding (Dwivedi et al., 2020)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph import Graph, as_graph
from graphnn.graph.checks import as_count
from graphnn.ops.encodings.matrices import components, power_or_zero, ranks, weight_matrix
from graphnn.ops.members.membership import members_of, membership
from graphnn.runtime.modes import uncompiled

_DENSE_NODES = 300  # up to this size, a component's whole matrix is the faster way
_DENSE_NUMBERS = 1 << 22  # in the matrices that are solved together
_THIN = 8  # times sqrt(nodes): a narrower band, or fewer cycles, factorise with little fill
_SHIFT = 1e-9  # which makes the Laplacian invertible
_TOLERANCE = 1e-8
_ROUGH_TOLERANCE = 1e-4  # on a vector; the error of its eigenvalue is about the square

Operator = Callable[[ndarray], ndarray]


@uncompiled
def laplacian_eigenvector_pe(
    edge_index: Graph | Tensor,
    k: int,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    num_nodes: int | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The eigenvectors 2 to k + 1 of each graph's L = I - D^-1/2 A D^-1/2, lowest eigenvalue first

    Each edge counts half in each direction, and self-loops are left out. A graph of n <= k nodes
    has zeros from column n - 1. Each vector has length 1 and a positive largest entry. That sign
    is arbitrary, so flip columns at random in training. SciPy finds them, on the CPU.

    Shapes: a graph, a `Batch`, or raw edges with `batch` or `num_nodes`; edge_weight [E] -> [N, k].
    """
    graph = as_graph(edge_index, len(batch) if batch is not None and not num_nodes else num_nodes)
    shape = graph.num_nodes, as_count(k, "eigenvectors")
    out = torch.zeros(shape, dtype=dtype, device=graph.device)
    member = membership(members_of(graph, batch), out).edge_index[1].cpu().numpy()
    matrix = _normalized(weight_matrix(graph, edge_weight))
    if (member[matrix.row] != member[matrix.col]).any():
        raise ValueError("an edge joins two graphs of the batch")
    if out.numel():
        out.copy_(torch.from_numpy(_lowest(matrix.tocsr(), member, k + 1)[:, 1:]))
    return out


def _normalized(weights: Any) -> Any:
    """D^-1/2 A D^-1/2 as COO, for a symmetric A without loops."""
    matrix = (weights + weights.T).tocoo()
    matrix.data[matrix.row == matrix.col] = 0
    matrix.eliminate_zeros()
    root = power_or_zero(matrix.sum(1), -0.5)
    matrix.data *= root[matrix.row] * root[matrix.col]
    return matrix


def _lowest(matrix: Any, member: ndarray, count: int) -> ndarray:
    """[N, count]: each graph's lowest eigenvectors of I - matrix. Each lies in one component."""
    component = components(matrix)
    values = numpy.full((component.max() + 1, count), numpy.inf)
    vectors = numpy.zeros((len(member), count))
    for nodes in _of_equal_size(component):
        found, columns = _solved(matrix[nodes.ravel()][:, nodes.ravel()], nodes.shape[1], count)
        largest = numpy.take_along_axis(columns, abs(columns).argmax(1, keepdims=True), 1)
        values[component[nodes[:, 0]], : found.shape[1]] = found
        vectors[nodes, : found.shape[1]] = columns * numpy.sign(largest)

    owner = numpy.empty(len(values), member.dtype)
    owner[component] = member
    # Rounded, so that noise does not decide between the zeros of two components.
    rank = ranks(owner.repeat(count), values.ravel().round(12)).reshape(values.shape)
    out = numpy.zeros((len(member), count + 1))  # the last column takes what is not needed
    numpy.put_along_axis(out, rank.clip(max=count)[component], vectors, 1)
    return out[:, :count]


def _of_equal_size(component: ndarray) -> Iterator[ndarray]:
    """The nodes of a few components at a time, as [components, size]."""
    size = numpy.bincount(component)[component]
    order = numpy.lexsort((component, size))
    sizes, starts = numpy.unique(size[order], return_index=True)
    for each, nodes in zip(sizes.tolist(), numpy.split(order, starts[1:]), strict=True):
        rows = nodes.reshape(-1, each)
        step = _DENSE_NUMBERS // each**2 if each <= _DENSE_NODES else 1
        yield from numpy.split(rows, range(step, len(rows), step))


def _solved(blocks: Any, size: int, count: int) -> tuple[ndarray, ndarray]:
    """The lowest eigenvalues [B, count] and vectors [B, size, count] of I less each block."""
    if size > max(_DENSE_NODES, 3 * count):
        vectors = _leading(_filter(blocks), size, count)
        return 1 - (vectors * (blocks @ vectors)).sum(0)[None], vectors[None]
    entries = blocks.tocoo()
    stacked = numpy.zeros((blocks.shape[0], size))
    stacked[entries.row, entries.col % size] = entries.data
    laplacians = torch.from_numpy(numpy.eye(size) - stacked.reshape(-1, size, size))
    values, columns = torch.linalg.eigh(laplacians)
    return values[:, :count].numpy(), columns[:, :, :count].numpy()


def _filter(matrix: Any) -> Operator:
    """A positive operator whose leading eigenvectors are the lowest of I - matrix."""
    from scipy.sparse import eye_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    size, entries = matrix.shape[0], matrix.tocoo()
    position = reverse_cuthill_mckee(matrix, symmetric_mode=True).argsort()
    band = abs(position[entries.row] - position[entries.col]).max()
    cycles = matrix.nnz // 2 - size + 1
    if min(band, cycles) > _THIN * size**0.5:
        return lambda vector: 2 * vector + matrix @ vector
    # Trees and meshes have their lowest eigenvalues close together, and inverting parts them.
    shifted = ((1 + _SHIFT) * eye_array(size) - matrix).tocsc()
    options = {"SymmetricMode": True}
    return splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve


def _leading(operator: Operator, size: int, count: int) -> ndarray:
    """Its `count` leading eigenvectors. Lanczos may miss repeated ones, so it looks again."""
    generator = numpy.random.default_rng(0)
    values, known = _lanczos(operator, count, generator.normal(size=size), _TOLERANCE)
    while True:
        rest = _without(operator, known)
        estimate, start = _lanczos(rest, 1, generator.normal(size=size), _ROUGH_TOLERANCE)
        if estimate[0] <= values[-1] * (1 + _TOLERANCE):
            return known
        found, vector = _lanczos(rest, 1, start[:, 0], _TOLERANCE)
        values, known = numpy.concatenate([values, found]), numpy.hstack([known, vector])
        best = numpy.argsort(-values, kind="stable")[:count]
        values, known = values[best], known[:, best]


def _lanczos(
    operator: Operator, count: int, start: ndarray, tolerance: float
) -> tuple[ndarray, ndarray]:
    """Leading eigenvalues, largest first, and their vectors."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    size = len(start)
    wrapped, room = LinearOperator((size, size), operator, dtype=float), min(size, 2 * count + 16)
    values, vectors = eigsh(wrapped, count, which="LA", v0=start, ncv=room, tol=tolerance)
    order = numpy.argsort(-values)
    return values[order], vectors[:, order]


def _without(operator: Operator, known: ndarray) -> Operator:
    """`operator`, with the eigenvalues of the `known` vectors at 0."""

    def beside(vector: ndarray) -> ndarray:
        return vector - known @ (vector @ known)

    return lambda vector: beside(operator(beside(vector)))
