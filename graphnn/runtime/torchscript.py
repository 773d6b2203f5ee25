"""TorchScript cannot hold a graph, and its own errors do not say so."""

from typing import Any, NoReturn

import torch


def _refuse(*unused: Any) -> NoReturn:
    raise RuntimeError(
        "torch.jit.script and torch.jit.trace cannot record graphnn's message passing; "
        "use torch.export.export(model, inputs) instead"
    )


def refuse_jit_trace() -> None:
    if torch.jit.is_tracing():
        _refuse()


def not_scriptable[T](target: T) -> T:
    """Marks a function or a class of modules. `torch.jit.script` calls this hook first."""
    target.__prepare_scriptable__ = _refuse  # type: ignore[attr-defined]
    return target
