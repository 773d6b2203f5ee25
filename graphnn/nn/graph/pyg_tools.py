"""What PyG's tools ask of a layer: `to_hetero`, `Explainer` and others.

They know a layer by `isinstance(layer, MessagePassing)`, and that class takes no registration.
Importing it would take several times as long as importing graphnn. So it becomes our layers'
base class when someone else imports it, which is before any of those tools can run.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from torch import Tensor
from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from graphnn.graph import Graph
from graphnn.ops import propagate
from graphnn.ops.edge_masks import Send, Watched, factors
from graphnn.runtime.imports import when_imported

Hook = Callable[[Module, tuple[dict[str, Tensor]], Tensor], Tensor | None]


class OpenToTools(Module):
    """A layer that takes PyG's edge masks and message hooks, if it sends by its `sender`.

    It passes over the methods of `MessagePassing`, which inspect the class and generate code.
    """

    flow = "source_to_target"
    _explain: bool | None = None
    _apply_sigmoid = True
    _message_forward_hooks: dict[int, Hook] | None = None

    def __init__(self) -> None:
        Module.__init__(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Module.__setstate__(self, state)

    def __repr__(self) -> str:
        return Module.__repr__(self)

    def __setattr__(self, name: str, value: Any) -> None:
        is_from_pyg = "inspector" in vars(self)  # a lifted layer, which can take them
        if name in ("explain_message", "decomposed_layers") and not is_from_pyg:
            _refuse(name, self)
        super().__setattr__(name, value)

    @property
    def explain(self) -> bool | None:
        """PyG's explainers set it to True. False makes them leave this layer unmasked."""
        return self._explain

    @explain.setter
    def explain(self, value: bool | None) -> None:
        self._explain = value

    def register_message_forward_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(layer, (inputs,), messages)`, which may return others to use in their place.

        The messages have a row for each edge. `inputs` holds only an attention layer's "alpha".
        """
        if self._message_forward_hooks is None:
            self._message_forward_hooks = OrderedDict()
        handle = RemovableHandle(self._message_forward_hooks)
        self._message_forward_hooks[handle.id] = hook
        return handle

    @property
    def has_message_hooks(self) -> bool:
        return bool(self._message_forward_hooks)

    @property
    def is_watched(self) -> bool:
        """Whether it has an edge mask or a message hook."""
        return bool(self._explain or self._message_forward_hooks)

    def sender(self, graph: Graph, renews_loops: bool = False, **inputs: Tensor) -> Send:
        """`propagate`, with any mask and hooks.

        It is for the edges of `graph`; or if the layer `renews_loops`, of its `with_self_loops()`.
        """
        if not self.is_watched:
            return propagate
        mask = factors(graph, self._mask(), renews_loops) if self._explain else None
        hooks = (self._message_forward_hooks or {}).values()
        return Watched(mask, [partial(hook, self, (inputs,)) for hook in hooks])

    def _mask(self) -> Tensor:
        mask = getattr(self, "_edge_mask", None)
        if mask is None:
            raise ValueError("the layer's `explain` is True, but it has been given no edge mask")
        return mask.sigmoid() if self._apply_sigmoid else mask


class RefusesMasks(OpenToTools):
    """A model that passes messages outside any layer, where masks would miss them."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_explain" and value:
            _refuse("edge masks", self)
        super().__setattr__(name, value)

    def register_message_forward_hook(self, hook: Hook) -> NoReturn:
        _refuse("message hooks", self)


def _refuse(what: str, layer: Module) -> NoReturn:
    raise NotImplementedError(f"graphnn's {type(layer).__name__} does not support PyG's {what}")


class _Hidden:
    """Takes a method of `MessagePassing` away from the layers on which it would do nothing."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, layer: OpenToTools | None, owner: type[OpenToTools]) -> Any:
        if layer is None:
            return getattr(super(OpenToTools, owner), self.name)
        raise AttributeError(self.name)


def _inherit(module: ModuleType) -> None:
    base = module.MessagePassing
    for name, member in vars(base).items():
        if callable(member) and name[0] != "_" and not hasattr(OpenToTools, name):
            setattr(OpenToTools, name, _Hidden(name))
    OpenToTools.__bases__ = (base,)


when_imported("torch_geometric.nn.conv.message_passing", _inherit)
