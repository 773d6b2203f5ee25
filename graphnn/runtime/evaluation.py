"""Lets a model be switched between training and evaluation for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def keeping_modes(model: Any) -> Iterator[None]:
    """Put each of the model's parts back in training or evaluation mode, as it is now."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    modes = {module: module.training for module in modules}
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
