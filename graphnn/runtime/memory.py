"""How much memory there is, and the allocation of kernel outputs."""

import ctypes
import mmap
import sys
from collections.abc import Sequence

import psutil
import torch
from torch import Tensor

from graphnn.runtime.memory_limits import memory_limits

WIDE = (torch.float32, torch.float64)
"""The types that are their own `accumulator`. A product in any other is rounded further."""

HUGE_PAGE = 2 << 20
LARGE = 2 * HUGE_PAGE

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def total_memory(device: torch.device) -> int:
    """The most bytes that this process may use.

    Not what is free now, so that a run does not depend on other programs.
    """
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return min([psutil.virtual_memory().total, *memory_limits()])


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`, on huge pages when large: first touching small pages outlasts a kernel."""
    out = torch.empty(shape, dtype=dtype, device=device)
    if sys.platform == "linux" and (size := out.nbytes) >= LARGE and out.is_cpu:
        skipped = -out.data_ptr() % mmap.PAGESIZE
        _madvise(out.data_ptr() + skipped, size - skipped - mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
    return out


def reshaped(fresh: Tensor, shape: Sequence[int]) -> Tensor:
    """A new result in another shape. Were it a view, changing it in place would cost two copies."""
    return torch.ops.aten._unsafe_view.default(fresh, shape)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of `dtype` are kept in: never narrower than 32 bits."""
    return torch.float64 if dtype == torch.float64 else torch.float32
