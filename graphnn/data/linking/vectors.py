"""A vector for each node, from the links alone or from features that are spread along them."""

import warnings

import numpy
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import normalize, pad

from graphnn.data.inputs import as_matrix, compact
from graphnn.graph import Graph
from graphnn.ops import propagate

RANK = 128
_ROUNDS = 4


def from_links(pairs: ndarray, num_nodes: int, is_bipartite: bool) -> tuple[Tensor, Tensor]:
    """U [nodes, RANK] and signs [RANK], with D^-1/2 A D^-1/2 about U diag(signs) U^T.

    The degrees D are raised by their mean, or the leading vectors would only show the small
    components (Qin and Rohe, 2013). `pairs` [2, P] has each linked pair once.
    """
    degrees = numpy.bincount(pairs.ravel(), minlength=num_nodes)
    scale = (degrees + pairs.size / max(int((degrees > 0).sum()), 1) + 1e-9) ** -0.5
    entries = pairs if is_bipartite else numpy.concatenate([pairs, pairs[::-1]], axis=1)
    values = torch.from_numpy(scale[entries[0]] * scale[entries[1]]).float()
    shape = num_nodes, num_nodes
    matrix = torch.sparse_coo_tensor(
        torch.from_numpy(entries), values, shape, check_invariants=False
    )
    left, sizes, right = _factors(matrix)
    vectors = (left + right if is_bipartite else left) * sizes.sqrt()
    signs = torch.ones_like(sizes) if is_bipartite else (left * right).sum(0).sign()
    return vectors * torch.from_numpy(degrees > 0)[:, None], signs


def from_features(x: Tensor) -> Tensor:
    """[nodes, at most RANK], of length 1. Rare words count for more, and no unit counts."""
    x = as_matrix(x).float().cpu()
    if isinstance(compact(x), Tensor):
        x = (x - x.mean(0)) / x.std(0, correction=0).clamp(min=1e-9)
        matrix = x
    else:
        x = normalize(x * (len(x) / x.count_nonzero(0).clamp(min=1)).log1p())
        matrix = x.to_sparse()
    if x.shape[1] > RANK:
        left, sizes, _ = _factors(matrix)
        x = left * sizes
    return normalize(x)


def spread(vectors: Tensor, pairs: ndarray) -> Tensor:
    """[nodes, 3, width], of length 1: as they are, their neighbours' sum, and one step more."""
    graph = Graph(numpy.concatenate([pairs, pairs[::-1]], axis=1), len(vectors))
    near = normalize(propagate(graph, src=vectors))
    both = normalize(near + vectors)
    return torch.stack([vectors, near, normalize(propagate(graph, src=both) + both)], dim=1)


def _factors(matrix: Tensor) -> tuple[Tensor, ...]:
    """The leading singular vectors and values, about. They are the same at each call."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):  # of CSR
        torch.default_generator.manual_seed(0)
        sparse = matrix.to_sparse_csr() if matrix.is_sparse else matrix
        factors = torch.svd_lowrank(sparse, min(RANK, *matrix.shape), _ROUNDS)
    return tuple(pad(part, (0, RANK - len(factors[1]))) for part in factors)
