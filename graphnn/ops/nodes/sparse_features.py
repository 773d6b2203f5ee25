"""Bag-of-words features as what they are: a sparse bipartite graph from words to nodes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.ops import messages
from graphnn.ops.checks import check_rows
from graphnn.ops.core import propagate
from graphnn.ops.nodes.dropout import dropout
from graphnn.runtime.modes import has_memory, is_plain_eager, outside_modes
from graphnn.runtime.recomputation import is_saving_by_hooks
from graphnn.runtime.transfers import sent


class SparseFeatures:
    """A matrix [nodes, features] that is multiplied and dropped out at its non-zeros only.

    Graph layers take it in place of `x`, and so do torch's `Linear` and `Dropout`.

    Args:
        graph: an edge from feature `f` to node `i` for each stored entry `[i, f]`.
        values: the entries, of shape [E].
    """

    def __init__(self, graph: Graph, values: Tensor) -> None:
        check_rows(graph, values, "values", graph.num_edges, "entries")
        self.graph, self.values = graph, values

    @staticmethod
    def from_tensor(x: Tensor) -> "SparseFeatures":
        """The entries of a dense or sparse torch matrix."""
        if x.dim() != 2:
            raise ValueError(f"features must have shape [nodes, features], not {list(x.shape)}")
        entries = x.to_sparse_coo().coalesce()
        return SparseFeatures(
            Graph(entries.indices().flip(0), (x.shape[1], x.shape[0])), entries.values().clone()
        )

    @property
    def shape(self) -> torch.Size:
        return torch.Size((self.graph.num_dst, self.graph.num_src))

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def dim(self) -> int:
        return 2

    def to(self, *args: Any, **kwargs: Any) -> "SparseFeatures":
        """As `Tensor.to`."""
        values = self.values.to(*args, **kwargs)
        return SparseFeatures(self.graph.to(values.device), values)

    def to_dense(self) -> Tensor:
        features, nodes = self.graph.edge_index
        return self.values.new_zeros(self.shape).index_put(
            (nodes, features), self.values, accumulate=True
        )

    def first_rows(self, count: int) -> "SparseFeatures":
        entries = self.graph.endpoints()
        kept = (entries[1] < count).nonzero().squeeze(1)
        graph = Graph(entries.index_select(1, kept), (self.graph.num_src, count))
        return SparseFeatures(graph, self.values.index_select(0, kept))

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """x @ weight.T + bias: each word sends its column of `weight`."""
        if weight.dim() != 2 or weight.shape[1] != self.graph.num_src:
            raise ValueError(
                f"a weight of shape {list(weight.shape)} cannot take {self.graph.num_src} features"
            )
        out = propagate(self.graph, messages.weighted, src=weight.T, edge=self.values, plus=bias)
        kind = self.device.type
        is_cast = out.dtype != torch.float64 and torch.is_autocast_enabled(kind)
        return out.to(torch.get_autocast_dtype(kind) if is_cast else weight.dtype)

    def dropout(
        self, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> "SparseFeatures":
        return SparseFeatures(self.graph, dropout(self.values, p, training))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if args and isinstance(args[0], SparseFeatures):
            if function is torch.nn.functional.linear:
                return args[0].linear(*args[1:], **(kwargs or {}))
            if function is torch.nn.functional.dropout:
                return args[0].dropout(*args[1:], **(kwargs or {}))
        raise TypeError(
            f"SparseFeatures support linear and dropout; call .to_dense() for {function.__name__}"
        )

    def __repr__(self) -> str:
        return f"SparseFeatures(shape={list(self.shape)}, entries={self.graph.num_edges})"


Features = Tensor | SparseFeatures

_MIN_FEATURES = 128
_MAX_DENSITY = 0.15
_INTEGERS = {8: torch.int64, 4: torch.int32, 2: torch.int16}
_PATTERNS = WeakIdKeyDictionary()  # an entry lasts as long as the caller's tensor


def sent_features(x: Features, device: torch.device) -> Features:
    """`x.to(device)`, with no wait for a GPU."""
    if isinstance(x, Tensor):
        return sent(x, device)
    return SparseFeatures(x.graph.to(device), sent(x.values, device))


def as_features(x: Any) -> Features:
    """`x`, with torch's sparse layouts turned into `SparseFeatures`."""
    if isinstance(x, Tensor):
        return x if x.layout == torch.strided else SparseFeatures.from_tensor(x)
    if not isinstance(x, SparseFeatures):
        raise TypeError(f"node features must be a tensor or SparseFeatures, not {type(x).__name__}")
    return x


def sparse_if_constant(x: Tensor) -> Features:
    """`sparse_if_faster`, once `x` has been seen before: a new pattern costs more than it saves."""
    if not is_plain_eager() or x.requires_grad or x.dim() != 2 or x.shape[1] < _MIN_FEATURES:
        return x
    if is_saving_by_hooks():
        return x
    if x in _PATTERNS:
        return sparse_if_faster(x)
    _PATTERNS[x] = None, None
    return x


def sparse_if_faster(x: Any) -> Features:
    """A wide CPU matrix that is mostly zeros as `SparseFeatures`; anything else as it is."""
    x = as_features(x)
    if not (isinstance(x, Tensor) and is_plain_eager() and has_memory(x) and x.is_cpu):
        return x
    if x.requires_grad or x.dim() != 2 or x.shape[1] < _MIN_FEATURES or x.dtype not in FLOATS:
        return x
    sample = x[:: max(x.shape[0] // 32, 1)]
    if not x.is_contiguous() or sample.count_nonzero() >= _MAX_DENSITY * sample.numel():
        return x
    # Counting bit patterns is three times faster than comparing floats; -0.0 is an entry.
    bits = x.view(_INTEGERS[x.itemsize])
    count = int(bits.count_nonzero())
    if count >= _MAX_DENSITY * x.numel():
        return x
    # Only the pattern is remembered, and it is reused only if it is still exactly right.
    graph, positions = _PATTERNS.get(x, (None, None))
    if graph is not None and (graph.num_dst, graph.num_src, graph.num_edges) == (*x.shape, count):
        values = x.take(positions)
        if values.view(bits.dtype).count_nonzero() == count:
            return SparseFeatures(graph, values)
    with outside_modes():
        rows, columns = bits.nonzero().T
        graph = Graph(torch.stack([columns, rows]), (x.shape[1], x.shape[0]))
        positions = rows * x.shape[1] + columns
    _PATTERNS[x] = graph, positions
    return SparseFeatures(graph, x.take(positions))
