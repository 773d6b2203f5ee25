"""The ways to combine the messages that reach a node. A node with none gets zeros."""

from dataclasses import dataclass

from torch import Tensor

from graphnn.kernels.dropout.reference import draw_seed
from graphnn.kernels.edgewise import Edgewise
from graphnn.ops.degree import degree_power
from graphnn.ops.nodes.dropout import check_probability

SIGNS = {"max": 1.0, "min": -1.0}


@dataclass(frozen=True)
class Softmax:
    """out[i] = sum over edges e into i of dropout(softmax_i(score)[e]) * value[e]

    The message returns `(score, value)`, with shapes [E, *heads] and [E, *heads, ...].
    `dropout` always applies: pass 0 outside training.
    """

    dropout: float = 0.0

    def __post_init__(self) -> None:
        check_probability(self.dropout)

    def seed(self, like: Tensor) -> Tensor | None:
        return draw_seed(like.device) if self.dropout else None


Reduction = str | Softmax


def as_reduction(reduce: Reduction) -> Reduction:
    """`reduce` as "sum", "mean", "max", "min" or a `Softmax`."""
    if isinstance(reduce, Softmax) or reduce in ("sum", "mean", "max", "min"):
        return reduce
    if reduce in ("add", "softmax"):
        return "sum" if reduce == "add" else Softmax()
    raise ValueError(f"unknown reduction {reduce!r}; choose from sum, mean, max, min, softmax")


def reduce_values(steps: Edgewise, reduce: str, values: Tensor) -> Tensor:
    """[E, ...] -> [num_dst, ...]"""
    if reduce in SIGNS:
        return steps.extreme(values, SIGNS[reduce])
    return steps.sum(
        values, degree_power(steps.graph, -1.0, values.dtype) if reduce == "mean" else None
    )


def softmax_weights(steps: Edgewise, reduce: Softmax, scores: Tensor) -> Tensor:
    """[E, *heads] -> the weight of each edge, after dropout."""
    return steps.drop(steps.softmax(scores), reduce.seed(scores), reduce.dropout)
