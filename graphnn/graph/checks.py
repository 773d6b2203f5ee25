"""The checks that every graph passes once, so that kernels need none."""

import operator
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.runtime.memory import empty
from graphnn.runtime.modes import is_plain_eager, is_tracing, outside_modes

MAX_SIZE = 2**31 - 2**16
"""The most nodes or edges in a graph: ids are 32-bit, with room to look ahead."""

TINY = 128
"""With fewer edges than this, the cost of each call into torch outweighs its work."""

_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_UNSIGNED = {torch.int64: numpy.uint64, torch.int32: numpy.uint32}
_SMALL = 1 << 16


def as_edge_tensor(edge_index: Any) -> Tensor:
    """`edge_index` as an integer tensor of shape [2, E]."""
    if not isinstance(edge_index, Tensor):
        try:
            edge_index = torch.as_tensor(edge_index)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"expected a Graph or a [2, E] array of node ids, not {type(edge_index).__name__} "
                f"({error}); see Graph.from_networkx, Graph.from_scipy and Graph.from_pyg"
            ) from None
        if edge_index.numel() == 0:
            edge_index = edge_index.long().reshape(2, 0)
    if edge_index.layout != torch.strided:
        raise TypeError(
            "a sparse matrix does not say which way its edges point; pass a [2, E] edge_index, "
            "or Graph.from_scipy(A), where A[i, j] is an edge from i to j"
        )
    if edge_index.dtype not in _INDEX_TYPES:
        raise TypeError(f"edge_index must hold int64 or int32 node ids, not {edge_index.dtype}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(
            f"edge_index must have shape [2, E], sources in row 0, not {list(edge_index.shape)}"
        )
    return edge_index


def as_ids(values: Any, name: str, device: torch.device | None = None) -> Tensor:
    """`values` as an integer tensor with one dimension."""
    ids = values if isinstance(values, Tensor) else torch.as_tensor(values, device=device)
    if ids.dtype not in _INDEX_TYPES and ids.numel():
        raise TypeError(f"{name} must be integers, not {ids.dtype}")
    if ids.dim() != 1:
        raise ValueError(f"{name} must have one dimension, not shape {list(ids.shape)}")
    return ids


def as_relations(relations: Any, edges: Tensor) -> Tensor:
    """A private int32 copy of `relations`, with one for each of the `edges`."""
    if is_tracing():
        return as_ids(relations, "relations").to(edges.device, torch.int32)
    with outside_modes():
        ids = torch.func.debug_unwrap(as_ids(relations, "relations"))
        if ids.shape != edges.shape[1:]:
            raise ValueError(f"there are {ids.numel()} relations for {edges.shape[1]} edges")
        check_relations(ids, MAX_SIZE)
        return ids.to(edges.device, torch.int32, copy=True).contiguous()


def check_relations(relations: Tensor, count: int) -> None:
    if is_plain_eager() and _small_ids_below(relations, count) is not None:
        return
    if relations.numel() and not relations.is_meta:
        lowest, highest = torch.stack(torch.aminmax(relations)).tolist()
        if lowest < 0 or highest >= count:
            raise ValueError(f"relations must be from 0 to {count - 1}, not {lowest} to {highest}")


def as_count(count: Any, what: str) -> int:
    """`count` as an int within the limit."""
    try:
        number = operator.index(count)
    except TypeError:
        raise TypeError(f"the number of {what} must be an integer, not {count!r}") from None
    if not 0 <= number <= MAX_SIZE:
        raise ValueError(f"a graph has 0 to {MAX_SIZE:,} {what}, not {number:,}")
    return number


def checked_copy(edges: Tensor, num_src: int, num_dst: int) -> Tensor:
    """`edges` in contiguous int32 memory of their own, unless one of them leaves the graph."""
    if (ids := _small_ids_below(edges, min(num_src, num_dst))) is not None:
        return torch.from_numpy(ids.astype(numpy.int32, order="C"))
    check_ids(edges, num_src, num_dst)
    return own_copy(edges)


def own_copy(edges: Tensor) -> Tensor:
    return empty(edges.shape, torch.int32, edges.device).copy_(edges)


def as_plain(edges: Tensor) -> Tensor:
    """PyG's EdgeIndex has no memory of its own."""
    if type(edges) is Tensor:
        return edges
    return torch.empty(edges.shape, dtype=edges.dtype, device=edges.device).copy_(edges)


def _small_ids_below(ids: Tensor, count: int) -> numpy.ndarray | None:
    """The ids, if one quick look shows that all are from 0 to `count` - 1."""
    is_small = type(ids) is Tensor and ids.is_cpu and 0 < ids.numel() < _SMALL
    if not (is_small and ids.dtype in _UNSIGNED):
        return None
    values = ids.numpy().view(_UNSIGNED[ids.dtype])  # a negative id looks huge
    return values if values.item(values.argmax()) < count else None  # `max` takes twice as long


def check_ids(edges: Tensor, num_src: int, num_dst: int) -> None:
    """Raise, naming the first edge that leaves the graph."""
    if edges.shape[1] == 0 or edges.is_meta:
        return
    ends = zip(_ranges(edges), (num_src, num_dst), ("source", "target"), strict=True)
    for row, ((lowest, highest), count, end) in enumerate(ends):
        if lowest < 0 or highest >= count:
            wide = edges[row].long()
            edge = int(((wide < 0) | (wide >= count)).nonzero()[0])
            source, target = edges[:, edge].tolist()
            raise ValueError(
                f"edge {edge} ({source} -> {target}) is out of range: "
                f"its {end} must be at least 0 and below the {count} {end} nodes"
            )


def _ranges(ids: Tensor) -> list[tuple[int, int]]:
    """The lowest and highest id of each row. A device is waited for once."""
    if ids.is_cpu and ids.shape[1] < _SMALL:  # NumPy costs less per call
        return [(int(row.min()), int(row.max())) for row in ids.numpy()]
    bounds = torch.stack([bound for row in ids for bound in row.aminmax()]).tolist()
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def without_transforms(edges: Tensor) -> Tensor:
    """The tensor inside any `torch.func` wrappers around `edges`."""
    inner = torch.func.debug_unwrap(edges)
    if inner.dim() != edges.dim():
        raise ValueError("vmap cannot map over edge_index; join the graphs with graphnn.batch")
    return inner
