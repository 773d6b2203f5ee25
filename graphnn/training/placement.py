"""Where `fit` and `predict` run a model, and in what precision."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch.nn import Module

Device = torch.device | str | None

_PRECISIONS = {None: None, "bf16": torch.bfloat16}
_narrow_type: ContextVar[torch.dtype | None] = ContextVar("narrow_type", default=None)


def device_of(model: Module) -> torch.device:
    return next(model.parameters(), torch.empty(0)).device


def chosen_device(model: Module, device: Device) -> torch.device:
    """By default the model's. Under `torchrun`, "cuda" is each process's own GPU."""
    if device is None:
        return device_of(model)
    device = torch.device(device)
    if device.type != "cuda":
        return torch.empty(0, device=device).device
    index = int(os.environ.get("LOCAL_RANK", -1)) if device.index is None else device.index
    if max(index, 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"device {device} needs GPU {max(index, 0)}, but torch finds {count} GPU(s)"
        )
    return torch.device("cuda", torch.cuda.current_device() if index < 0 else index)


def narrow_type(model: Module, precision: str | None) -> torch.dtype | None:
    if precision not in _PRECISIONS:
        raise ValueError(f'precision must be "bf16" or None, not {precision!r}')
    types = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
    if precision and (others := types - {torch.float32}):
        raise ValueError(f"precision={precision!r} needs a model in float32, not {others.pop()}")
    return _PRECISIONS[precision]


@contextmanager
def narrowed_to(dtype: torch.dtype | None) -> Iterator[None]:
    """It reaches only the calls that are made under `casting`, and so no loss or gradient."""
    token = _narrow_type.set(dtype)
    try:
        yield
    finally:
        _narrow_type.reset(token)


def casting(device: torch.device) -> AbstractContextManager[Any]:
    """For a call of the model."""
    dtype = _narrow_type.get()
    return nullcontext() if dtype is None else torch.autocast(device.type, dtype)


@contextmanager
def visiting(model: Module, device: Device, precision: str | None) -> Iterator[None]:
    """Afterwards the model is back where it was."""
    home, away = device_of(model), chosen_device(model, device)
    with narrowed_to(narrow_type(model, precision)):
        if away == home:
            yield
            return
        try:
            _move(model, away)
            yield
        finally:
            _move(model, home)


@torch.inference_mode(False)  # or the weights could never be trained again
def _move(model: Module, device: torch.device) -> None:
    model.to(device)
