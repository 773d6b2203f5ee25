"""Changes what a module does by giving it a subclass of the same name.

A method on the instance would not do: it would also run, bound to the original, for its replicas.
"""

import copyreg
from collections.abc import Callable
from functools import cache
from typing import Any, Generic

from torch.nn import Module

Extension = Callable[[Any], dict[str, Any]]
"""Gives the members that replace those of a class. Pickles name it."""


class _Unannounced:
    """Keeps a subclass from its base's `__init_subclass__`, which may fill a registry."""

    def __init_subclass__(cls) -> None:
        pass


def extend(module: Any, extension: Extension) -> None:
    original, extensions = vars(type(module)).get("_extended", (type(module), ()))
    if extension not in extensions:
        module.__class__ = extended(original, (*extensions, extension))


def original_class(module: Module) -> type:
    return vars(type(module)).get("_extended", (type(module),))[0]


@cache
def extended(original: Any, extensions: tuple[Extension, ...]) -> Any:
    if not extensions:
        return original
    base = extended(original, extensions[:-1])

    def reduce(self: Module, protocol: int) -> Any:
        """Pickle finds a class by its name, and so can find only the original."""
        build, arguments, *state = original.__reduce_ex__(self, max(protocol, 2))
        if build is copyreg.__newobj__:  # type: ignore[attr-defined]
            build, arguments = _blank, (original, extensions, *arguments[1:])
        return build, arguments, *state

    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"__reduce_ex__": reduce, "_extended": (original, extensions)}
    listener = next(kind for kind in base.__mro__ if "__init_subclass__" in vars(kind))
    bases = (base,) if listener in (object, Generic, _Unannounced) else (_Unannounced, base)
    return type(original)(original.__name__, bases, members | extensions[-1](base))


def _blank(original: Any, extensions: tuple[Extension, ...], *arguments: Any) -> Module:
    return original.__new__(extended(original, extensions), *arguments)
