"""The dot product of each head of each row with a learned vector, as in GAT's scores."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from graphnn.ops.nodes.projection import project
from graphnn.runtime.memory import WIDE
from graphnn.runtime.modes import is_plain_eager

_FEW_NUMBERS = 1 << 12  # up to here, building a matrix costs more than it saves


def head_dots(h: Tensor, *vectors: Tensor) -> Sequence[Tensor]:
    """(h * vector).sum(-1) for each of the `vectors`: [N, H, C] and [1, H, C] -> [N, H]."""
    if is_plain_eager() and h.numel() <= _FEW_NUMBERS and h.dtype == vectors[0].dtype in WIDE:
        return [(h * vector).sum(-1) for vector in vectors]
    # As one block-diagonal matrix product, which reads h once and makes nothing of its size.
    blocks = torch.diag_embed(torch.cat(vectors).transpose(1, 2), dim1=1, dim2=2)
    rows = h.flatten(1)
    dots = project(rows, blocks.reshape(-1, rows.shape[1]))
    return dots.chunk(len(vectors), dim=1) if len(vectors) > 1 else (dots,)


def mapped_head_dots(linear: Callable[[Tensor], Tensor], z: Tensor, vector: Tensor) -> Tensor:
    """`head_dots` of `linear(z)`, for a map without a bias: [E, D] -> [E, H]."""
    # The two linear maps are joined first, so that no [E, H * C] tensor is made.
    basis = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
    (joined,) = head_dots(linear(basis).unflatten(1, vector.shape[1:]), vector)
    return z @ joined
