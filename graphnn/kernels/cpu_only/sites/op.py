"""The two moves, each the other's derivative. `places` must be distinct and in range."""

from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.cpu_only.sites import reference
from graphnn.kernels.devices import FLOATS
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import empty
from graphnn.runtime.modes import has_memory, is_plain_eager

MIN_ELEMENTS = 1 << 15  # below this, torch's lower cost per call wins


def to_rows(planes: Tensor, places: Tensor | None) -> Tensor:
    """`reference.to_rows`, by a kernel where that is faster."""
    if _suits_kernel(planes):
        return _ToRows.apply(planes, places)
    return reference.to_rows(planes, places)


def to_planes(rows: Tensor, places: Tensor | None, samples: int, area: int) -> Tensor:
    """`reference.to_planes`, by a kernel where that is faster."""
    count = samples * area if places is None else places.shape[0]
    if rows.shape[0] != count:
        raise ValueError(f"there are {rows.shape[0]} rows for {count} sites")
    if _suits_kernel(rows):
        return _ToPlanes.apply(rows, places, samples, area)
    return reference.to_planes(rows, places, samples, area)


def _suits_kernel(x: Tensor) -> bool:
    return (
        is_plain_eager()
        and x.is_cpu
        and x.numel() >= MIN_ELEMENTS
        and x.dtype in FLOATS
        and has_memory(x)
        and x.is_contiguous()
        and not x.is_neg()
    )


def _move(*arguments: Any) -> None:
    import_whole("graphnn.kernels.cpu_only.sites.cpu").move(*arguments)


class _ToRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, places: Tensor | None) -> Tensor:
        samples, width, area = planes.shape
        ctx.arguments = places, samples, area
        count = samples * area if places is None else places.shape[0]
        rows = empty((count, width), planes.dtype, planes.device)
        _move(True, places, planes, rows)
        return rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return to_planes(grad, *ctx.arguments), None


class _ToPlanes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, places: Tensor | None, samples: int, area: int) -> Tensor:
        ctx.places = places
        planes = empty((samples, rows.shape[1], area), rows.dtype, rows.device)
        _move(False, places, planes if places is None else planes.zero_(), rows)
        return planes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return to_rows(grad, ctx.places), None, None, None
