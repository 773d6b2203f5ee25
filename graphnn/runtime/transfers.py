"""Keeps the host from waiting for a GPU, so that it can prepare the next step meanwhile."""

import torch
from torch import Tensor

from graphnn.runtime.modes import is_plain_eager, is_tracing

GPUS = {"cuda"}
"""The types of device that work through a queue."""

MOST_PINNED = 256 << 20  # bytes. torch never gives pinned memory back


def sent(x: Tensor, device: torch.device | str) -> Tensor:
    """`x.to(device)`. To a GPU it goes by a pinned copy, so the caller may change `x` at once."""
    if not (is_plain_eager() and x.is_cpu and torch.device(device).type in GPUS):
        return x.to(device)
    is_plain = type(x) is Tensor and x.layout == torch.strided and not x.requires_grad
    if not is_plain or x.nbytes > MOST_PINNED or x.is_pinned():
        return x.to(device)
    return x.contiguous().pin_memory().to(device, non_blocking=True)


def require(condition: Tensor, message: str) -> None:
    """Raise unless `condition` holds everywhere, in any mode. A GPU reports it at a later call."""
    if is_tracing():
        torch._assert_async(condition.all(), message)
        return
    holds = torch.func.debug_unwrap(condition).all()
    if holds.device.type in GPUS:
        torch._assert_async(holds, message)
    elif not holds:
        raise ValueError(message)
