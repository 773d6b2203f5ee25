"""PyG's `GPSConv` by ours, which attends within each graph without padding them all alike."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor

from graphnn import nn
from graphnn.interop.stock import is_changed
from graphnn.runtime.modes import has_memory, is_plain_eager


def with_our_attention(original: Any) -> dict[str, Any]:
    @wraps(original.forward)
    def forward(self: Any, x: Any, edge_index: Any, batch: Any = None, **kwargs: Any) -> Tensor:
        is_ours = is_plain_eager() and _is_stock(self.attn) and _is_usual(x, batch)
        run = nn.GPSConv.forward if is_ours else original.forward
        return run(self, x, edge_index, batch, **kwargs)

    return {"forward": forward}


def _is_stock(attn: Any) -> bool:
    if type(attn) is not nn.MultiheadAttention or is_changed(attn) or is_changed(attn.out_proj):
        return False
    has_extras = attn.bias_k is not None or attn.add_zero_attn or attn.in_proj_weight is None
    return attn.batch_first and not has_extras


def _is_usual(x: Any, batch: Any) -> bool:
    """PyG takes `batch` to be sorted, so only then do the two agree."""
    if not (has_memory(x) and x.dim() == 2 and has_memory(batch) and batch.dtype == torch.int64):
        return False
    return batch.shape == x.shape[:1] and len(x) > 0 and bool((batch.diff() >= 0).all())
