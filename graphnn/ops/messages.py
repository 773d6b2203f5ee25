"""Built-in messages: ordinary torch functions of `(src, dst, edge)`, each with a row per edge.

`propagate` recognises them and runs a kernel that gives the same value without those rows.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import embedding

from graphnn.kernels.attention import scores
from graphnn.kernels.attention.reference import score_and_value
from graphnn.kernels.edge_dot import reference
from graphnn.kernels.layout import align

__all__ = [
    "AdditiveAttention",
    "DotAttention",
    "GATv2Attention",
    "Relational",
    "copy",
    "copy_edge",
    "dot",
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


def copy_edge(src: Any, dst: Any, edge: Any) -> Any:
    """The edge's own data; under softmax, a `(score, value)` pair."""
    return edge


def weighted(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """w_e * x_j, for x [E, *heads, ...] and w [E] or [E, *heads]."""
    if edge is None:
        raise TypeError("the weighted message needs edge=, a weight for each edge")
    return align(edge, src) * src


def normalized(src: tuple[Tensor, Tensor], dst: Tensor, edge: Tensor | None) -> Tensor:
    """a_j * w_e * b_i * x_j in the type of x, for src = (x, a) and dst = b; w is optional.

    Shapes: x [E, ...]; a, b and w [E].
    """
    x, scale = as_pair(src)
    weight = scale * dst if edge is None else scale * dst * edge
    return weighted(x, None, weight).to(x.dtype)


def dot(src: Tensor, dst: Tensor, edge: Any) -> Tensor:
    """x_j . x_i over the last dimension: [E, ..., C] -> [E, ...]."""
    return reference.dot(src, dst)


@dataclass(eq=False)
class Relational:
    """x_j @ weight[r_e], for x [E, in], relation ids r [E] and weight [R, in, out]."""

    weight: Tensor

    def __call__(self, src: Tensor, dst: Any, edge: Tensor) -> Tensor:
        # Unlike that of indexing, the gradient of `embedding` repeats exactly.
        matrices = embedding(edge, self.weight.flatten(1)).unflatten(1, self.weight.shape[1:])
        return (src.unsqueeze(1) @ matrices).squeeze(1)


class Attention:
    """A `(score, value)` message that has a fused kernel."""

    kind: int

    def operands(self, src: Any) -> tuple[Tensor, Tensor | None, Tensor | None, float]:
        """The value, the key, the learned vector and the scalar factor."""
        raise NotImplementedError

    def __call__(self, src: Any, dst: Tensor, edge: Tensor | None) -> tuple[Tensor, Tensor]:
        value, key, vector, factor = self.operands(src)
        return score_and_value(self.kind, value, key, dst, edge, vector, factor)


@dataclass(eq=False)
class AdditiveAttention(Attention):
    """GAT: score = leaky_relu(a_j + b_i + c_e), with value v_j.

    Shapes: src = (a [E, H], v [E, H, C]); dst = b [E, H]; edge = c [E, H], optional.
    """

    negative_slope: float = 0.2
    kind = scores.ADDITIVE

    def operands(self, src: Any) -> tuple[Tensor, Tensor | None, Tensor | None, float]:
        key, value = as_pair(src)
        return value, key, None, self.negative_slope


@dataclass(eq=False)
class GATv2Attention(Attention):
    """GATv2: score = vector . leaky_relu(x_j + y_i + z_e), with value x_j.

    Shapes: src = x, dst = y and the optional edge = z are [E, H, C]; vector is [H, C].
    """

    vector: Tensor
    negative_slope: float = 0.2
    kind = scores.GATV2

    def operands(self, src: Any) -> tuple[Tensor, Tensor | None, Tensor | None, float]:
        return src, None, self.vector, self.negative_slope


@dataclass(eq=False)
class DotAttention(Attention):
    """score = scale * q_i . (k_j + z_e), with value v_j + z_e; scale is 1 / sqrt(C) if None.

    Shapes: src = (k, v), dst = q and the optional edge = z are all [E, H, C].
    """

    scale: float | None = None
    kind = scores.DOT

    def operands(self, src: Any) -> tuple[Tensor, Tensor | None, Tensor | None, float]:
        key, value = as_pair(src)
        return value, key, None, key.shape[-1] ** -0.5 if self.scale is None else self.scale
