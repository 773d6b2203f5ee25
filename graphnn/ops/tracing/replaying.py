"""Records the torch calls of a message that is being compiled, as a function to trace."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from graphnn.ops.tracing.terms import NotTraced
from graphnn.ops.tracing.tracer import has_effect
from graphnn.runtime.modes import setting

# Answers about a tensor. Any other call may matter, such as one that returns a hook's handle.
_FACTS = (int, float, torch.SymInt, torch.SymFloat, torch.Size, torch.dtype, torch.device)


class Step(NamedTuple):
    function: Any
    arguments: Any
    result: Any
    modes: Any


class Recording(TorchFunctionMode):
    """It changes nothing, so whatever cannot be traced has still run as it was written."""

    def __init__(self, src: Any, dst: Any) -> None:
        self.src, self.dst = src, dst
        self.steps: list[Step] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if tensors := tensors_in((args, kwargs, result)):
            self.steps.append(Step(function, (args, kwargs or {}), result, modes_of(tensors[0])))
        return result

    def message(self, own_edge: Any, values: Any) -> Callable[[Any, Any, Any], Any]:
        """The function that led from the operands to `values`."""

        def replay(src: Any, dst: Any, edge: Any) -> Any:
            known: dict[int, Tensor] = {}

            def learn(before: Any, now: Any) -> None:
                known.update(zip(map(id, tensors_in(before)), tensors_in(now), strict=True))

            def translated(before: Any) -> Any:
                return tree_map_only(Tensor, lambda x: known.get(id(x), x), before)

            learn((self.src, self.dst, own_edge), (src, dst, edge))
            for function, arguments, result, modes in self.steps:
                tensors = tensors_in(arguments)
                if not any(id(x) in known for x in tensors):
                    if has_effect(function, arguments[1]):
                        raise NotTraced("it changes a tensor or draws random numbers")
                elif not isinstance(result, _FACTS):
                    if modes != modes_of(tensors[0]):
                        raise NotTraced("it has a custom autograd function, or changes a mode")
                    args, kwargs = translated(arguments)
                    learn(result, function(*args, **kwargs))
            return translated(values)

        return replay


def tensors_in(structure: Any) -> list[Tensor]:
    return [x for x in tree_leaves(structure) if isinstance(x, Tensor)]


def modes_of(x: Tensor) -> Any:
    return torch.is_grad_enabled(), setting(x.device)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recordings: list[Recording] = []


_thread = _Thread()


def _is_for_the_compiler() -> bool:
    """Whether this run makes the compiled graph. Dynamo's own only finds the shapes."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL) is not None


def start(src: Any, dst: Any) -> None:
    if _is_for_the_compiler():
        _thread.recordings.append(Recording(src, dst).__enter__())


def stop() -> Recording | None:
    if not _is_for_the_compiler():
        return None
    recording = _thread.recordings.pop()
    recording.__exit__(None, None, None)
    return recording
