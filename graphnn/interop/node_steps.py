"""PyG's models and torch's `Sequential`, with their norm, activation and dropout in one pass."""

from functools import lru_cache, partial, wraps
from typing import Any

from torch.nn import BatchNorm1d, Identity, Module
from torch_geometric import nn as pyg
from torch_geometric.nn.models.basic_gnn import BasicGNN

from graphnn.nn import Dropout, fused
from graphnn.nn.fusing import NORM_WRAPPERS
from graphnn.runtime.modes import is_plain_eager

FORWARDS = (BasicGNN.forward, pyg.MLP.forward)
_NORMS = (BatchNorm1d, pyg.BatchNorm)
_NO_DROPOUT = Identity().forward
NORM_WRAPPERS.add(pyg.BatchNorm)


def with_fused_parts(original: Any) -> dict[str, Any]:
    @wraps(original.forward)
    def forward(self: Any, input: Any) -> Any:
        if not (is_plain_eager() and len(self)):
            return original.forward(self, input)
        first, *rest = self
        # A kernel keeps its input, as a norm does. Any other the caller may still write to.
        return fused(input, *self) if isinstance(first, _NORMS) else fused(first(input), *rest)

    return {"forward": forward}


def with_fused_norms(original: Any) -> dict[str, Any]:
    """For one of `FORWARDS`. It runs on a copy, in which each norm also does what follows it."""

    @wraps(original.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_plain_eager() and not self.supports_norm_batch:
            self = _with_steps_in_norms(self)
        return original.forward(self, *args, **kwargs)

    return {"forward": forward}


def _with_steps_in_norms(model: Any) -> Module:
    count, acts = len(model.norms), [] if model.act is None else [model.act]
    if isinstance(model, BasicGNN):
        dropouts, left = [model.dropout] * count, _NO_DROPOUT
    else:
        dropouts = [_dropout(p, model.training) for p in model.dropout[:count]]
        left = [0.0] * count + model.dropout[count:]  # type: ignore[assignment]
    before, after = (acts, []) if model.act_first else ([], acts)
    norms = [
        partial(_in_turn, (*before, norm, *after, dropout))
        for norm, dropout in zip(model.norms, dropouts, strict=True)
    ]
    copy = object.__new__(type(model))
    vars(copy).update(vars(model), norms=norms, act=None, dropout=left)
    return copy


def _in_turn(parts: tuple[Any, ...], x: Any) -> Any:
    return fused(x, *parts)


@lru_cache(maxsize=64)
def _dropout(p: float, training: bool) -> Module:
    return Dropout(p).train(training)
