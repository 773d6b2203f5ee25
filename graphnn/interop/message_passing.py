"""Takes over `propagate` and `edge_updater` of any PyG layer.

They are still PyG's own, with its checks, hooks and options. They run under `LazyEdges`, which
turns their gathers and scatters into our routes.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.compiler import is_dynamo_compiling

from graphnn.graph import Graph
from graphnn.interop.arguments import with_listed_edges
from graphnn.interop.memory import memory_of
from graphnn.interop.retrying import first_that_works
from graphnn.ops.lazy.edges import LazyEdges
from graphnn.ops.lazy.ends import Ends, MatrixEnds, is_readable_matrix
from graphnn.ops.lazy.sparse_products import SparseProducts
from graphnn.ops.routes import limits
from graphnn.ops.routes.backend import chosen, note, use_kernels
from graphnn.ops.routes.table import FAST
from graphnn.runtime.modes import is_plain_eager

Method = Callable[..., Any]
_STEPS = {
    "propagate": ("message", "_user_args"),
    "edge_updater": ("edge_update", "_edge_user_args"),
}


def with_lazy_edges(original: Any) -> dict[str, Any]:
    @wraps(original.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _forward(self, original.forward, args, kwargs)

    def propagate(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_general = self._explain or self._decomposed_layers != 1  # generated code has neither
        theirs = original._orig_propagate if is_general else original.propagate
        return _run(self, "propagate", theirs, args, kwargs)

    def edge_updater(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _run(self, "edge_updater", original.edge_updater, args, kwargs)

    def generate_code(self: Any, raise_on_error: bool = False) -> None:
        """PyG writes its code into the layer's class, and that must be the original."""
        blank = object.__new__(original)
        vars(blank).update(inspector=self.inspector, fuse=self.fuse)
        blank._set_jittable_templates(raise_on_error)

    # PyG puts one of the last two on a layer when an explainer begins or ends.
    members = dict.fromkeys(("propagate", "_orig_propagate", "_jinja_propagate"), propagate)
    members |= {"edge_updater": edge_updater, "_set_jittable_templates": generate_code}
    return members | {"forward": forward}


def _forward(layer: Any, forward: Method, args: Any, kwargs: dict[str, Any]) -> Any:
    """The layer's own `forward`, which gets the edges of any `Graph`."""
    if any(isinstance(x, Graph) for x in (*args, *kwargs.values())):
        args, kwargs = with_listed_edges(forward, args, kwargs)
    if not is_plain_eager() or (memory := memory_of(layer)).is_in_forward:
        return forward(layer, *args, **kwargs)
    with memory.during_call():
        return forward(layer, *args, **kwargs)


def _run(layer: Any, step: str, theirs: Method, args: Any, kwargs: dict[str, Any]) -> Any:
    """The `step`, whose own code is `theirs`."""
    edges: Any = args[0] if args else kwargs.get("edge_index")
    as_written = partial(theirs, layer, *args, **kwargs)
    if is_dynamo_compiling():
        if _obstacle(edges) or edges.layout != torch.strided:
            return as_written()
        # Imported here, by the tracer, because the module needs torch._dynamo.
        from graphnn.ops.lazy.compiled import lazily

        return lazily(as_written, edges, _is_reversed(layer))
    if get_eval_frame_callback():  # Dynamo gave up on this call, and would try each part of it
        return torch.compiler.disable(_run)(layer, step, theirs, args, kwargs)
    if why := _obstacle(edges) or _reason_not_to_try(layer, step, edges, kwargs):
        out = as_written()
    else:
        lazily = partial(_run_lazily, layer, step, edges, partial(theirs, layer, *args), kwargs)
        out, why = first_that_works(layer, step, lazily, as_written)
    if why:
        note(None, getattr(layer, _STEPS[step][0]), "", "torch", f"PyG's code runs, because {why}")
    return out


def _is_reversed(layer: Any) -> bool:
    return layer.flow == "target_to_source"


def _obstacle(edges: Any) -> str:
    if not isinstance(edges, Tensor):
        return f"its graph is a {type(edges).__name__}"
    if chosen() not in FAST or not use_kernels(edges.device):
        return "kernels are switched off, or this device has none"
    if edges.layout != torch.strided:
        return "" if is_readable_matrix(edges) else "its matrix is not in CSR or coalesced COO form"
    is_listed = edges.dim() == 2 and edges.shape[0] == 2
    return "" if is_listed and edges.dtype in (torch.int64, torch.int32) else "it has no edge_index"


def _reason_not_to_try(layer: Any, step: str, edges: Tensor, kwargs: dict[str, Any]) -> str:
    if not is_plain_eager() or torch._C._is_torch_function_all_disabled():
        return "a tracer or a transform is watching"
    count = edges.shape[1] if edges.layout == torch.strided else edges._nnz()
    if count < 2:
        return "it has one edge or none"
    least = limits.LIFTED_NUMBERS[edges.device.type] if chosen() == "auto" else 0
    if count * _numbers_per_edge(layer, getattr(layer, _STEPS[step][1]), kwargs, count) < least:
        return f"it reads under {least:,} numbers for its edges, which would not repay tracing"
    return ""


def _numbers_per_edge(layer: Any, names: list[str], kwargs: dict[str, Any], count: int) -> int:
    """Those of the arguments with these `names`, such as x_j, for `count` edges."""
    total = 1
    for name in names:
        is_gathered = name.endswith(("_i", "_j"))
        x = kwargs.get(name[:-2] if is_gathered else name)
        x = x[name.endswith("_i")] if is_gathered and isinstance(x, tuple | list) else x
        if isinstance(x, Tensor) and x.numel():
            total += x.numel() // (x.size(layer.node_dim) if is_gathered else count)
    return total


def _run_lazily(
    layer: Any, step: str, edges: Tensor, theirs: Method, kwargs: dict[str, Any]
) -> Any:
    label, names = (getattr(layer, name) for name in _STEPS[step])
    hold = memory_of(layer).hold
    if edges.layout == torch.strided:
        ends = Ends(edges, _is_reversed(layer), hold)
    elif step == "propagate" and layer.fuse and not layer._explain:  # by `message_and_aggregate`
        with SparseProducts(hold):
            return theirs(**kwargs)
    else:
        ends = MatrixEnds(edges, hold)
    lazy = LazyEdges(ends, label)
    not_gathered = [name for name in names if not {f"{name}_i", f"{name}_j"}.intersection(names)]
    return lazy.call(theirs, kwargs, not_gathered)
