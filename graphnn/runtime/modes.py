"""Which of torch's tracers and transforms are watching the current call."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling, is_exporting

EAGER, TRANSFORMED, TRACED, DYNAMO, PLAIN_TORCH = "eager", "func", "traced", "Dynamo", "plain"
_PLAIN = (Tensor, torch.nn.Parameter)
_AS_IT_IS = nullcontext()

unwatched = torch._C.DisableTorchFunction
"""For our own steps on plain tensors. A function mode would add a microsecond to each `shape`."""


def is_tracing() -> bool:
    """Whether operations are being recorded, so that tensors may hold no values."""
    return is_dynamo_compiling() or _len_torch_dispatch_stack() > 0 or _is_tracing()


def needs_plain_torch() -> bool:
    """Whether a trace cannot hold graphnn's operators.

    ONNX knows none of them, and after Dynamo they would not see the tangents of dual tensors.
    """
    if is_dynamo_compiling() and _has_dual_tensors():
        return True
    return is_exporting() and torch.onnx.is_in_onnx_export()


def _has_dual_tensors() -> bool:
    return forward_ad._current_level >= 0 and not torch._C._are_functorch_transforms_active()


# What `torch.compiler.assume_constant_result` does, without loading the compiler.
_has_dual_tensors._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_transforming() -> bool:
    """Whether `torch.func` or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_plain_eager() -> bool:
    """Whether nothing but reverse-mode autograd can be watching."""
    return not (is_tracing() or is_transforming())


def mode() -> str:
    """The strictest of the modes that are watching."""
    if not is_tracing():
        return TRANSFORMED if is_transforming() else EAGER
    if needs_plain_torch():
        return PLAIN_TORCH
    return DYNAMO if is_dynamo_compiling() else TRACED


def setting(device: torch.device) -> tuple[torch.dtype, torch.dtype | None]:
    """torch's default type, and that of autocast if it is on. The types of results follow them."""
    kind = torch._C._is_any_autocast_enabled() and device.type
    is_cast = kind and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_default_dtype(), torch.get_autocast_dtype(device.type) if is_cast else None


def casting(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    """Autocast as `setting` found it."""
    if setting(device)[1] == dtype:
        return _AS_IT_IS
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def has_memory(tensor: Tensor) -> bool:
    """Whether a kernel may read `tensor` through its data pointer."""
    # Autograd passes some gradients as "zero tensors", whose pointer is null.
    return type(tensor) in _PLAIN and torch._C._has_storage(tensor) and not tensor._is_zerotensor()


def outside_modes() -> AbstractContextManager[None]:
    """Make ordinary tensors, which stay usable after the caller's modes have ended."""
    if torch.is_inference_mode_enabled() or torch._C._are_functorch_transforms_active():
        return _leave_modes()
    return _AS_IT_IS


@contextmanager
def _leave_modes() -> Iterator[None]:
    with torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.no_grad():
        yield


def recent[F: Callable[..., Any]](function: F) -> F:
    """Keep the latest results of `function`, except while tracing, when sizes may be symbols."""
    cached = lru_cache(maxsize=64)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return function(*arguments) if is_tracing() else cached(*arguments)

    return call  # type: ignore[return-value]


def uncompiled[F: Callable[..., Any]](function: F) -> F:
    """Have `torch.compile` run `function` eagerly, without importing its machinery before then."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if is_dynamo_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return call  # type: ignore[return-value]
