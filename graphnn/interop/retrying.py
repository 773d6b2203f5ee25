"""Starts a layer's step again as it is written, when it turns out that it cannot run lazily."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module
from torch.nn.parameter import is_lazy

from graphnn.interop.memory import memory_of
from graphnn.ops.tracing.terms import NotTraced
from graphnn.runtime.recomputation import is_saving_by_hooks


def first_that_works(
    layer: Module, step: str, lazily: Callable[[], Any], as_written: Callable[[], Any]
) -> tuple[Any, str]:
    """The result, and why it did not come from `lazily`, if it did not.

    Until a kind of call has worked, the layer's state is saved, so that a try leaves no trace.
    """
    memory, kind = memory_of(layer), (step, layer.training, torch.is_grad_enabled())
    # A checkpoint's two runs must save the same tensors, whatever came before.
    is_checkpointed = is_saving_by_hooks()
    if not is_checkpointed and (why := memory.refusal(kind)):
        return as_written(), why
    undo = None if kind in memory.working else _undoing(layer)
    try:
        out = lazily()
    except NotTraced as error:
        why = str(error)
    except Exception as error:
        if undo is None or is_checkpointed:  # which ends its second run by an error
            raise
        why = f"it raised {type(error).__name__}: {error}"
    else:
        memory.working.add(kind)
        return out, ""
    if undo is not None:
        undo()
    out = as_written()  # an error of the caller's is raised here, and so is not remembered
    memory.refuse(kind, why)
    return out, why


def _undoing(layer: Module) -> Callable[[], None]:
    """Gives the layer and its parts the attributes and buffers that they have now."""
    parts = [part for part in layer.modules() if not any(map(is_lazy, part.parameters(False)))]
    attributes = [(vars(part), {**vars(part)}) for part in parts]
    public = [x for part in parts for name, x in vars(part).items() if not name.startswith("_")]
    lists = [(x, copy.copy(x)) for x in public if type(x) is list]
    dicts = [(x, {**x}) for x in (*public, *(part._buffers for part in parts)) if type(x) is dict]
    buffers = [(x, x.detach().clone()) for x in layer.buffers() if not is_lazy(x)]

    def undo() -> None:
        for now, before in (*attributes, *dicts):
            now.clear()
            now.update(before)
        for items, earlier in lists:
            items[:] = earlier
        for buffer, values in buffers:
            buffer.data.copy_(values)

    return undo
