"""The same product in plain torch, over one row per edge."""

import torch
from torch import Tensor
from torch.nn.functional import embedding


def product(x: Tensor, relations: Tensor, weight: Tensor) -> Tensor:
    """x [E, ..., G K] times weight[relations] [E, G, K, M], group by group -> [E, ..., G M]"""
    # Unlike that of indexing, the gradient of `embedding` repeats exactly.
    matrices = embedding(relations, weight.flatten(1)).unflatten(1, weight.shape[1:])
    grouped = x.unflatten(-1, weight.shape[1:3])
    return torch.einsum("e...gk,egkm->e...gm", grouped, matrices).flatten(-2)
