"""The dot product of each head of each row with a learned vector, as in GAT's scores."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.devices import uses_triton
from graphnn.ops import messages
from graphnn.ops.nodes.projection import project
from graphnn.ops.routes.backend import use_kernels
from graphnn.runtime.memory import WIDE
from graphnn.runtime.modes import is_plain_eager

_FEW_NUMBERS = 1 << 12  # up to here, building a matrix costs more than it saves

_MOST_HELD = 512  # numbers of one head, in a Triton kernel that takes the dots itself


def additive_attention(
    x: Tensor, y: Tensor | None, vectors: tuple[Tensor, Tensor], slope: float, num_dst: int
) -> tuple[Any, Any, Tensor]:
    """GAT's message, `src` and `dst`, for sources x [N, H, C] and targets y [num_dst, H, C].

    A GPU takes the dots within the kernel, which has the rows at hand, and so launches less.
    """
    if (
        y is not None
        and x.shape[2] <= _MOST_HELD
        and use_kernels(x.device)
        and uses_triton(x.device)
    ):
        return messages.GATAttention(*vectors, slope), x, y
    if y is x:
        key, query = head_dots(x, *vectors)
    else:
        (key,) = head_dots(x, vectors[0])
        query = key.new_zeros(num_dst, x.shape[1]) if y is None else head_dots(y, vectors[1])[0]
    return messages.AdditiveAttention(slope), (key, x), query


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
