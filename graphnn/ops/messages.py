"""Built-in messages: ordinary torch functions of `(src, dst, edge)`, each with a row per edge.

Each is traced once, and its kernel is generated from that trace.
"""

from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar

from torch import Tensor
from torch.nn.functional import leaky_relu

from graphnn.kernels.relation.reference import product
from graphnn.ops.reductions.base import align, widened

__all__ = [
    "AdditiveAttention",
    "DotAttention",
    "Filter",
    "GATv2Attention",
    "MaskedAttention",
    "Relational",
    "copy",
    "copy_edge",
    "dot",
    "edge_matrix",
    "normalized",
    "weighted",
]


def as_pair(src: Any) -> tuple[Tensor, Tensor]:
    """`src`, which must be a tuple: unpacking a tensor would split it by rows."""
    if not isinstance(src, tuple) or len(src) != 2:
        raise TypeError("this message takes a pair of tensors as src")
    return src


def copy(src: Tensor, dst: Any, edge: Any) -> Tensor:
    """x_j"""
    return src


def copy_target(src: Any, dst: Tensor, edge: Any) -> Tensor:
    """x_i"""
    return dst


def copy_edge(src: Any, dst: Any, edge: Any) -> Any:
    """The edge's own data; under softmax, a `(score, value)` pair."""
    return edge


def weighted(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """w_e * x_j, for x [E, *heads, ...] and w [E] or [E, *heads]."""
    if edge is None:
        raise TypeError("the weighted message needs edge=, a weight for each edge")
    return align(edge, src) * src


def scaled(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """`weighted`, in the type of x even if the weights are wider."""
    return weighted(src, None, edge).to(src.dtype)


def normalized(src: tuple[Tensor, Tensor], dst: Tensor, edge: Tensor | None) -> Tensor:
    """a_j * w_e * b_i * x_j in the type of x, for src = (x, a) and dst = b; w is optional.

    Shapes: x [E, ...]; a, b and w [E].
    """
    x, scale = as_pair(src)
    weight = scale * dst if edge is None else scale * dst * edge
    return scaled(x, None, weight)


def standardized(src: tuple[Tensor, Tensor], dst: Tensor, edge: Any) -> Tensor:
    """(x_i - shift_j) * scale_j, for src = (shift, scale) and dst = x."""
    shift, scale = as_pair(src)
    return (dst - shift) * scale


def edge_matrix(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """x_j @ A_e, for x [E, in] and A [E, in, out]."""
    return (src.unsqueeze(1) @ edge).squeeze(1)


def dot(src: Tensor, dst: Tensor, edge: Any) -> Tensor:
    """x_j . x_i over the last dimension: [E, ..., C] -> [E, ...]."""
    return (src * dst).sum(-1)


@dataclass(eq=False, slots=True)
class Relational:
    """w_e * x_j @ weight[r_e], for x [E, ..., in] and weight [R, in, out].

    `edge` is the relations r [E], or the pair (r, w) with weights w [E]; by default it is the
    graph's own relations. A weight [R, G, in / G, out / G] is block diagonal.
    """

    weight: Tensor

    def matrices(self) -> Tensor:
        """[R, G, in / G, out / G]"""
        if self.weight.dim() not in (3, 4):
            raise ValueError(f"weight must be [R, in, out], not {list(self.weight.shape)}")
        return self.weight.unsqueeze(1) if self.weight.dim() == 3 else self.weight

    def __call__(self, src: Tensor, dst: Any, edge: Any) -> Tensor:
        relations, scale = edge if isinstance(edge, tuple) else (edge, None)
        out = product(src, relations, self.matrices())
        return out if scale is None else scaled(out, None, scale)


@dataclass(eq=False, slots=True)
class Filter(Relational):
    """`Relational`, with a convolution's weight [out, in / G, *kernel]: a relation per offset.

    If `is_transposed`, the weight is [in, out / G, *kernel].
    """

    groups: int = 1
    is_transposed: bool = False

    def matrices(self) -> Tensor:
        grouped = self.weight.flatten(2).unflatten(0, (self.groups, -1))
        return grouped.permute(3, 0, 1, 2) if self.is_transposed else grouped.permute(3, 0, 2, 1)


def _with_edge(x: Tensor, edge: Tensor | None) -> Tensor:
    return x if edge is None else x + edge


@dataclass(eq=False)
class AdditiveAttention:
    """GAT: score = leaky_relu(a_j + b_i + c_e), with value v_j.

    Shapes: src = (a [E, H], v [E, H, C]); dst = b [E, H]; edge = c [E, H], optional.
    """

    negative_slope: float = 0.2

    def __call__(self, src: Any, dst: Tensor, edge: Tensor | None) -> tuple[Tensor, Tensor]:
        key, value = as_pair(src)
        return leaky_relu(_with_edge(widened(key), edge) + dst, self.negative_slope), value


@dataclass(eq=False)
class GATAttention:
    """`AdditiveAttention`, with a_j = src_vector . x_j and b_i = dst_vector . y_i, and value x_j.

    Shapes: src = x and dst = y are [E, H, C]; edge = c [E, H], optional; the vectors are [1, H, C].
    """

    src_vector: Tensor
    dst_vector: Tensor
    negative_slope: float = 0.2
    hoists: ClassVar[bool] = False  # the dots are taken in the kernel, and not once per node

    def __call__(self, src: Tensor, dst: Tensor, edge: Tensor | None) -> tuple[Tensor, Tensor]:
        key = dot(widened(src), self.src_vector, None)
        query = dot(widened(dst), self.dst_vector, None)
        return AdditiveAttention(self.negative_slope)((key, src), query, edge)


@dataclass(eq=False)
class GATv2Attention:
    """GATv2: score = vector . leaky_relu(x_j + y_i + z_e), with value x_j.

    Shapes: src = x, dst = y and the optional edge = z are [E, H, C]; vector is [H, C].
    """

    vector: Tensor
    negative_slope: float = 0.2

    def __call__(self, src: Tensor, dst: Tensor, edge: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden = leaky_relu(_with_edge(widened(src), edge) + dst, self.negative_slope)
        return dot(hidden, self.vector, None), src


@dataclass(eq=False)
class DotAttention:
    """score = scale * q_i . (k_j + z_e), with value v_j + z_e; scale is 1 / sqrt(C) if None.

    Shapes: src = (k, v), dst = q and the optional edge = z are all [E, H, C].
    """

    scale: float | None = None

    def __call__(self, src: Any, dst: Tensor, edge: Tensor | None) -> tuple[Tensor, Tensor]:
        key, value = as_pair(src)
        scale = key.shape[-1] ** -0.5 if self.scale is None else self.scale
        return dot(_with_edge(widened(key), edge), dst, None) * scale, _with_edge(value, edge)


@dataclass(eq=False)
class MaskedAttention:
    """score = scale * q_i . k_j + m_e, with value v_j; scale is 1 / sqrt(C) if None.

    Shapes: src = (k, v) and dst = q are [E, *heads, C]; the optional edge = m broadcasts against
    [E, *heads], with the heads aligned at the right.
    """

    scale: float | None = None

    def __call__(self, src: Any, dst: Tensor, edge: Tensor | None) -> tuple[Tensor, Tensor]:
        key, value = as_pair(src)
        return self.score(dot(widened(key), dst, None), key.shape[-1], edge), value

    def score(self, products: Tensor, width: int, mask: Tensor | None) -> Tensor:
        scores = products * (width**-0.5 if self.scale is None else self.scale)
        if mask is None:
            return scores
        return scores + mask.reshape(
            mask.shape[0], *[1] * (scores.dim() - mask.dim()), *mask.shape[1:]
        )


_FUNCTIONS = (copy, copy_target, copy_edge, weighted, scaled, normalized, standardized, dot)
RELATIONAL = (Relational, Filter)
_ATTENTION = (AdditiveAttention, GATAttention, GATv2Attention, DotAttention, MaskedAttention)
CLASSES = (*_ATTENTION, *RELATIONAL)
BUILT_IN: dict[str, Any] = {each.__name__: each for each in (*_FUNCTIONS, *CLASSES)}
"""Their results depend on nothing but their operands and their fields."""


def kind_of(message: Any) -> Any:
    """A built-in message's function or class. Any other, such as a subclass, has None."""
    kind = message if type(message) is FunctionType else type(message)
    return kind if BUILT_IN.get(kind.__name__) is kind else None
