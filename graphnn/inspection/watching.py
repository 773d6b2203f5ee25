"""Runs a model without changing it, and tells which of its modules is running."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import Module

from graphnn.runtime.evaluation import keeping_modes


@contextmanager
def watching(
    model: Any,
    enter: Callable[[str, Module, tuple[Any, ...]], None],
    leave: Callable[[str, Module, Any], None],
) -> Iterator[None]:
    """Call `enter` and `leave` around each module, in evaluation mode and with spare randomness."""
    modules = model.named_modules() if isinstance(model, Module) else ()
    with ExitStack() as undo, keeping_modes(model), torch.random.fork_rng(devices=[]):
        for name, module in modules:
            module.training = False

            def before(module: Module, args: Any, kwargs: Any, name: str = name) -> None:
                enter(name, module, (*args, *kwargs.values()))

            def after(module: Module, args: Any, out: Any, name: str = name) -> None:
                leave(name, module, out)

            undo.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            undo.enter_context(module.register_forward_hook(after))
        yield
