"""Tells whether a caller's ids are still what they were.

It compares values: a version counter misses writes made through NumPy or `.data`.
"""

import torch
from torch import Tensor

Snapshot = Tensor | tuple[torch.dtype, bytes]

_MOST_AS_BYTES = 1 << 12  # bytes cost least per call, but each comparison copies them


def snapshot(ids: Tensor) -> Snapshot:
    """A copy of `ids`, which have one dimension, or two rows."""
    if type(ids) is Tensor and ids.is_cpu and ids.numel() <= _MOST_AS_BYTES:
        return ids.dtype, ids.numpy().tobytes()
    return ids.clone()


def is_same(seen: Snapshot, ids: Tensor) -> bool:
    if isinstance(seen, tuple):
        now = snapshot(ids)
        return isinstance(now, tuple) and now == seen
    if seen.shape != ids.shape or seen.device != ids.device or ids.is_meta:
        return False
    if ids.is_cpu:  # NumPy compares several times faster
        return bool((seen.numpy() == ids.numpy()).all())
    return torch.equal(seen, ids)
