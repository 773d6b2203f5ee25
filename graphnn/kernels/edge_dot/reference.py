"""The same product in plain torch, over one row per edge."""

from torch import Tensor


def dot(a: Tensor, b: Tensor) -> Tensor:
    """[E, ..., C] and [E, ..., C] -> [E, ...]"""
    return (a * b).sum(-1)
