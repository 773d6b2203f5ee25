"""The same attention in plain torch, over one row per edge: the definition of each score."""

from torch import Tensor
from torch.nn.functional import leaky_relu

from graphnn.kernels.attention.scores import DOT, GATV2
from graphnn.kernels.edge_dot.reference import dot
from graphnn.runtime.memory import accumulator


def score_and_value(
    kind: int,
    value: Tensor,
    key: Tensor | None,
    query: Tensor,
    edge: Tensor | None,
    vector: Tensor | None,
    factor: float,
) -> tuple[Tensor, Tensor]:
    """The score [E, H] and value [E, H, C] of each edge; see `scores` for the kinds."""
    key = value if key is None else key
    key = key.to(accumulator(key.dtype))  # scores are never computed in a half type
    if edge is not None:
        key = key + edge
    if kind == DOT:
        return dot(key, query) * factor, value if edge is None else value + edge
    hidden = leaky_relu(key + query, factor)
    if kind == GATV2:
        assert vector is not None
        return dot(hidden, vector), value
    return hidden, value
