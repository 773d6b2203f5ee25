"""The same moves in plain torch."""

import torch
from torch import Tensor


def to_rows(planes: Tensor, places: Tensor | None) -> Tensor:
    """planes [S, C, A] -> [N, C], for `places` [N] among the S A positions; None is all."""
    if places is None:
        return planes.mT.flatten(0, 1)
    return planes[places // planes.shape[2], :, places % planes.shape[2]]


def to_planes(rows: Tensor, places: Tensor | None, samples: int, area: int) -> Tensor:
    """The inverse of `to_rows`, with zeros at all other positions."""
    if places is not None:
        rows = rows.new_zeros((samples * area, rows.shape[1])).index_copy(0, places, rows)
    return rows.unflatten(0, (samples, area)).mT.clone(memory_format=torch.contiguous_format)
