"""Makes a kernel behave like a torch operator: autograd, `torch.func` and `torch.compile`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from graphnn.graph import Graph
from graphnn.graph.lookup import from_key
from graphnn.runtime.modes import has_memory, is_tracing, is_transforming, unwatched
from graphnn.runtime.torchscript import refuse_jit_trace

Gradients = Sequence[Tensor | None]
Saved = tuple[Sequence[Any], Any]
"""The tensors that a derivative needs, and whatever else it does."""

_LIBRARY = torch.library.Library("graphnn", "DEF")
_KEY = "Tensor edges, SymInt num_src, SymInt num_dst, bool shared_ids, str steps"
_KEY_LENGTH = 5
OPERATORS: dict[str, "Operator"] = {}


class Operator(ABC):
    """A kernel over a graph, called as `operator(graph, *arguments)`.

    Eager calls use a plain autograd function, which costs half of what a registered operator
    does. Tracers see the registered operator `graphnn::<name>`, with the graph as its key.
    """

    name: str
    schema: str
    """The registered operator's arguments after the graph, and its results."""

    def __init__(self) -> None:
        # A CUDA graph would replay the forms of the edges that it recorded, whatever came later.
        _LIBRARY.define(f"{self.name}({_KEY}, {self.schema}", tags=[torch.Tag.cudagraph_unsafe])
        _LIBRARY.impl(self.name, self._run_recorded, "CompositeExplicitAutograd")
        _LIBRARY.impl(self.name, self._differentiate_recorded, "Autograd")
        # torch.library.register_fake would import torch._dynamo's dependencies to name a line.
        _LIBRARY._register_fake(self.name, self._fake_recorded)
        self._registered = getattr(torch.ops.graphnn, self.name).default
        OPERATORS[self.name] = self

    @abstractmethod
    def forward(self, graph: Graph, *arguments: Any) -> Any:
        """Run the kernel, on tensors whose shapes have been checked."""

    @abstractmethod
    def fake(self, graph: Graph, *arguments: Any) -> Any:
        """Empty results of the right shapes."""

    def check(self, graph: Graph, *arguments: Any) -> None:  # noqa: B027
        """Raise unless they fit. A trace can be run again on other sizes, past those in `ops`."""

    def to_schema(self, arguments: Sequence[Any]) -> Sequence[Any]:
        return arguments

    def from_schema(self, recorded: Sequence[Any]) -> Sequence[Any]:
        return recorded

    def save(
        self, ctx: Any, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Saved:
        """What the derivatives need. A tensor left out may be freed, or changed in place."""
        return (), None

    def backward(
        self, graph: Graph, saved: Saved, grads: Gradients, needed: Sequence[bool]
    ) -> Gradients:
        """The gradient of each needed argument, from those of the results."""
        raise NotImplementedError(f"{self.name} has no derivative")

    def jvp(self, graph: Graph, saved: Saved, tangents: Gradients) -> Any:
        """The tangents of the results."""
        raise NotImplementedError(f"{self.name} has no forward derivative")

    def vmap(self, graph: Graph, size: int, dims: Sequence[Any], *arguments: Any) -> Any:
        """The results for a batch, and their axes of it. By default the samples take turns."""
        pairs = list(zip(arguments, dims, strict=True))
        samples = [
            self(graph, *(x if dim is None else x.select(dim, at) for x, dim in pairs))
            for at in range(size)
        ]
        if isinstance(samples[0], Tensor):
            return torch.stack(samples), 0
        return tuple(map(torch.stack, zip(*samples, strict=True))), (0,) * len(samples[0])

    def __call__(self, graph: Graph, *arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # Imported here, by the tracer, because the module needs torch._dynamo.
            from graphnn.kernels.compiled import call_in_graph

            return call_in_graph(self.name, graph.key(), *arguments)
        if is_transforming():
            return _Composable.apply(self, graph, *arguments)
        if is_recorded(arguments):
            return _Eager.apply(self, graph, *arguments)
        return self.run(graph, arguments)

    def run(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        """The results, with no derivative recorded."""
        if not (is_tracing() or graph.is_traced()):
            for x in arguments:
                if isinstance(x, Tensor) and not has_memory(x):
                    break
            else:
                return self._launch(graph, arguments)
        refuse_jit_trace()
        with torch._C._AutoDispatchBelowAutograd():
            results = self._registered(*graph.key(), *self.to_schema(arguments))
        return tuple(results) if isinstance(results, list) else results

    def _launch(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        if graph.device.type == "cuda":
            with torch.cuda.device(graph.device):  # Triton launches on the current device
                return self.forward(graph, *arguments)
        with unwatched():
            return self.forward(graph, *arguments)

    def _restored(self, recorded: Sequence[Any]) -> tuple[Graph, Sequence[Any]]:
        return from_key(*recorded[:_KEY_LENGTH]), self.from_schema(recorded[_KEY_LENGTH:])

    def _run_recorded(self, *recorded: Any) -> Any:
        graph, arguments = self._restored(recorded)
        assert not graph.is_traced(), "kernels run only on checked graphs"
        self.check(graph, *arguments)
        with torch.no_grad():
            return self._launch(graph, arguments)

    def _differentiate_recorded(self, *recorded: Any) -> Any:
        """So that an exported program can be trained."""
        if is_tracing() and not is_recorded(self.from_schema(recorded[_KEY_LENGTH:])):
            with torch._C._AutoDispatchBelowAutograd():
                return self._registered(*recorded)
        graph, arguments = self._restored(recorded)
        if not is_tracing():
            self.check(graph, *arguments)
        return self(graph, *arguments)

    def _fake_recorded(self, *recorded: Any) -> Any:
        graph, arguments = self._restored(recorded)
        return self.fake(graph, *arguments)


def is_recorded(arguments: Sequence[Any]) -> bool:
    """Whether autograd will want the gradient of one of them."""
    if torch.is_grad_enabled():
        for x in arguments:
            if isinstance(x, Tensor) and x.requires_grad:
                return True
    return False


def readable(x: Any) -> Any:
    """A tensor whose memory holds its numbers in order. Anything else is left as it is."""
    if x is None or type(x) in (int, float) or (x.is_contiguous() and not x.is_neg()):
        return x
    return x.resolve_neg().contiguous()


def require_rows(graph: Graph, x: Tensor | None, count: int) -> None:
    if x is not None and (x.shape[0] != count or x.device != graph.device):
        raise ValueError(
            f"this was traced for {count} rows on {graph.device}, not {x.shape[0]} on {x.device}"
        )


def _save(
    ctx: Any, inputs: Sequence[Any], results: Any, needed: Sequence[bool]
) -> Sequence[Tensor | None]:
    ctx.operator, ctx.graph = inputs[:2]
    ctx.set_materialize_grads(False)
    tensors, ctx.rest = ctx.operator.save(ctx, inputs[2:], results, needed)
    ctx.save_for_backward(*tensors)
    return tensors


def _backward(ctx: Any, *grads: Tensor | None) -> Any:
    needed = ctx.needs_input_grad
    if grads[0] is None and all(grad is None for grad in grads):
        return (None,) * len(needed)
    saved = ctx.saved_tensors, ctx.rest
    return None, None, *ctx.operator.backward(ctx.graph, saved, grads, needed[2:])


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        results = inputs[0].run(inputs[1], inputs[2:])
        _save(ctx, inputs, results, ctx.needs_input_grad[2:])
        return results

    backward = staticmethod(_backward)


class _Composable(torch.autograd.Function):
    """The form that `torch.func` needs. Its rules call operators again, so they nest."""

    @staticmethod
    def forward(operator: Operator, graph: Graph, *arguments: Any) -> Any:
        return operator.run(graph, arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_forward(*_save(ctx, inputs, output, (True,) * (len(inputs) - 2)))

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        # torch switches forward mode off here, which would make an outer tangent zero.
        tensors = [x if x is None else torch._unpack_dual(x, 0)[0] for x in ctx.saved_tensors]
        with forward_ad._set_fwd_grad_enabled(True):
            return ctx.operator.jvp(ctx.graph, (tensors, ctx.rest), tangents[2:])

    @staticmethod
    def vmap(
        info: Any, dims: Sequence[Any], operator: Operator, graph: Graph, *arguments: Any
    ) -> Any:
        return operator.vmap(graph, info.batch_size, dims[2:], *arguments)
