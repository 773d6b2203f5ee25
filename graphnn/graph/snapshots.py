"""Tells whether a caller's ids are still what they were.

It compares values: a version counter misses writes made through NumPy or `.data`. To spare a wait,
a GPU goes by the counter, and raises later if its own comparison finds such a write.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.runtime.transfers import GPUS, require

_MOST_AS_BYTES = 1 << 12  # bytes cost least per call, but each comparison copies them
_UNSEEN_WRITE = (
    "graphnn: ids such as an edge_index were changed in place behind torch's back, as through "
    ".data or by replaying a CUDA graph. Change the tensor itself, or pass a new one"
)


class _OnGpu(NamedTuple):
    values: Tensor
    owner: weakref.ref[Tensor]
    state: tuple[Any, ...]


Snapshot = Tensor | tuple[torch.dtype, bytes] | _OnGpu


def snapshot(ids: Tensor) -> Snapshot:
    """A copy of `ids`, which have one dimension, or two rows."""
    if type(ids) is Tensor and ids.is_cpu and ids.numel() <= _MOST_AS_BYTES:
        return ids.dtype, ids.numpy().tobytes()
    if _has_counter_on_gpu(ids):
        return _OnGpu(ids.clone(), weakref.ref(_owner(ids)), _state(ids))
    return ids.clone()


def is_same(seen: Snapshot, ids: Tensor) -> bool:
    if isinstance(seen, _OnGpu):
        if _has_counter_on_gpu(ids) and seen.owner() is _owner(ids):
            if is_unchanged := seen.state == _state(ids):
                require(seen.values == ids, _UNSEEN_WRITE)
            return is_unchanged
        seen = seen.values
    if isinstance(seen, tuple):
        now = snapshot(ids)
        return type(now) is tuple and now == seen
    if seen.shape != ids.shape or seen.device != ids.device or ids.is_meta:
        return False
    if ids.is_cpu:  # NumPy compares several times faster
        return bool((seen.numpy() == ids.numpy()).all())
    return torch.equal(seen, ids)


def _has_counter_on_gpu(ids: Tensor) -> bool:
    return ids.device.type in GPUS and type(ids) is Tensor and not ids.is_inference()


def _owner(ids: Tensor) -> Tensor:
    """It outlives the rows that a layer takes of it, and shares their counter."""
    return ids if ids._base is None else ids._base


def _state(ids: Tensor) -> tuple[Any, ...]:
    return ids._version, ids.data_ptr(), ids.shape, ids.stride(), ids.dtype
