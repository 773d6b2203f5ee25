"""Gives a model our dropout in place of torch's, which can be most of a step."""

import copyreg
from functools import cache, wraps
from typing import Any

import torch
from torch.nn import Module

from graphnn.ops.nodes.dropout import dropout
from graphnn.runtime.modes import is_plain_eager
from graphnn.runtime.recomputation import CarriedMode


def use_fast_dropout(model: Any) -> None:
    """Change the model's class, since a `forward` on the instance would also run for its copies."""
    if not hasattr(model, "_unlifted_class"):
        model.__class__ = _with_fast_dropout(model.__class__)


@cache
def _with_fast_dropout(original: Any) -> Any:
    """A subclass that goes by the same name."""

    @wraps(original.forward)
    def forward(self: Module, *arguments: Any, **options: Any) -> Any:
        if not (is_plain_eager() and self.training):
            return original.forward(self, *arguments, **options)
        with _FastDropout():
            return original.forward(self, *arguments, **options)

    def reduce(self: Module, protocol: int) -> Any:
        """Pickle finds a class by its name, and so can find only the original."""
        build, arguments, *state = original.__reduce_ex__(self, max(protocol, 2))
        if build is copyreg.__newobj__:  # type: ignore[attr-defined]
            build, arguments = _blank_model, (original, *arguments[1:])
        return build, arguments, *state

    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"forward": forward, "__reduce_ex__": reduce, "_unlifted_class": original}
    return type(original)(original.__name__, (original,), members)


def _blank_model(original: Any, *arguments: Any) -> Module:
    return original.__new__(_with_fast_dropout(original), *arguments)


class _FastDropout(CarriedMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_dropout = function is torch.nn.functional.dropout and not kwargs["inplace"]
        if is_dropout and self.carrier.carry():
            return dropout(args[0], kwargs["p"], kwargs["training"])
        return function(*args, **(kwargs or {}))
