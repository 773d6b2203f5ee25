"""Makes a kernel behave like a torch operator: autograd, `torch.func` and `torch.compile`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.lookup import from_key
from graphnn.runtime.modes import has_memory, is_tracing, is_transforming
from graphnn.runtime.torchscript import refuse_jit_trace

Gradients = tuple[Tensor | None, ...]

_LIBRARY = torch.library.Library("graphnn", "DEF")
_KEY = "Tensor edges, SymInt num_src, SymInt num_dst, bool shared_ids, str steps"
_CONSTANTS = frozenset({NoneType, bool, int, float})  # quicker to test for than Tensor
OPERATORS: dict[str, "Operator"] = {}


class Operator(ABC):
    """A kernel over a graph, called as `operator(graph, *arguments)`.

    Eager calls use a plain autograd function, which costs half of what a registered operator
    does. Tracers see the registered operator `graphnn::<name>`, with the graph as its key.
    """

    name: str
    schema: str
    """The arguments after the graph, and the results, in torch's schema language."""
    rows: str = ""
    """Per argument, a row for each (s)ource, (d)estination or (e)dge; (p)lus has d or one row."""
    per_head: tuple[bool, ...] = ()
    """Which arguments have a row per node or edge; `vmap` folds its batch into their heads.

    If this is empty, `vmap` loops.
    """

    strided: int | None = None
    """The position of an argument that `forward` takes in any layout."""

    def __init__(self) -> None:
        _LIBRARY.define(f"{self.name}({_KEY}, {self.schema}")
        _LIBRARY.impl(self.name, self._run_from_key, "CompositeExplicitAutograd")
        # torch.library.register_fake would import torch._dynamo's dependencies to name a line.
        _LIBRARY._register_fake(self.name, self._fake_from_key)
        self._registered = getattr(torch.ops.graphnn, self.name).default
        OPERATORS[self.name] = self

    @abstractmethod
    def forward(self, graph: Graph, *arguments: Any) -> Any:
        """Run the kernel, on contiguous tensors whose shapes have been checked."""

    @abstractmethod
    def fake(self, graph: Graph, *arguments: Any) -> Any:
        """Empty results of the right shapes."""

    def saved(
        self, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Sequence[Any]:
        """What `backward` needs. A tensor left out may be freed, or changed in place."""
        return arguments

    def backward(
        self, graph: Graph, saved: Sequence[Any], grad: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        """The gradient of each needed argument, from that of the first result."""
        raise NotImplementedError(f"{self.name} has no derivative")

    def jvp(self, graph: Graph, saved: Sequence[Any], tangents: Gradients) -> Tensor:
        """The tangent of the first result."""
        raise NotImplementedError(f"{self.name} has no forward derivative")

    def __call__(self, graph: Graph, *arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # Imported here, by the tracer, because the module needs torch._dynamo.
            from graphnn.kernels.compiled import call_in_graph

            return call_in_graph(self.name, *graph.key(), *arguments)
        if is_transforming():
            return _Composable.apply(self, graph, *arguments)
        if torch.is_grad_enabled():
            for argument in arguments:
                if isinstance(argument, Tensor) and argument.requires_grad:
                    return _Eager.apply(self, graph, *arguments)
        return self.run(graph, arguments)

    def run(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        """The results, with no derivative recorded."""
        if not (is_tracing() or graph.is_traced()):
            for argument in arguments:
                if type(argument) not in _CONSTANTS and not has_memory(argument):
                    break
            else:
                return self._launch(graph, arguments)
        refuse_jit_trace()
        with torch._C._AutoDispatchBelowAutograd():
            return self._registered(*graph.key(), *arguments)

    def _launch(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        dense = [
            a
            if type(a) in _CONSTANTS
            else a.resolve_neg()
            if at == self.strided
            else a.resolve_neg().contiguous()
            for at, a in enumerate(arguments)
        ]
        if graph.device.type == "cuda":
            with torch.cuda.device(graph.device):  # Triton launches on the current device
                return self.forward(graph, *dense)
        return self.forward(graph, *dense)

    def _run_from_key(self, *arguments: Any) -> Any:
        graph = from_key(*arguments[:5])
        assert not graph.is_traced(), "kernels run only on checked graphs"
        # A recorded trace can be run again on other sizes, past the checks in `ops`.
        for kind, tensor in zip(self.rows, arguments[5:], strict=False):
            if kind == "-" or tensor is None or (kind == "p" and tensor.dim() < arguments[5].dim()):
                continue
            count = (
                graph.num_edges if kind == "e" else graph.num_src if kind == "s" else graph.num_dst
            )
            if tensor.shape[0] != count or tensor.device != graph.device:
                raise ValueError(
                    f"{self.name} was traced for {count} rows on "
                    f"{graph.device}, not {tensor.shape[0]} on {tensor.device}"
                )
        with torch.no_grad():
            return self._launch(graph, arguments[5:])

    def _fake_from_key(self, *arguments: Any) -> Any:
        return self.fake(from_key(*arguments[:5]), *arguments[5:])


def _save(
    ctx: Any,
    operator: Operator,
    graph: Graph,
    arguments: Sequence[Any],
    results: Any,
    needed: Sequence[bool],
) -> list[Any]:
    ctx.operator, ctx.graph = operator, graph
    ctx.set_materialize_grads(False)
    if isinstance(results, tuple):
        ctx.mark_non_differentiable(*results[1:])
    saved = operator.saved(arguments, results, needed)
    tensors = [
        value if value is not None and isinstance(value, Tensor) else None for value in saved
    ]
    ctx.constants = [
        value if tensor is None else None for value, tensor in zip(saved, tensors, strict=True)
    ]
    ctx.save_for_backward(*tensors)
    return tensors


def _restore(ctx: Any) -> list[Any]:
    return [c if t is None else t for c, t in zip(ctx.constants, ctx.saved_tensors, strict=True)]


def _backward(ctx: Any, grad: Tensor | None, *unused: Any) -> Gradients:
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    needed = ctx.needs_input_grad[2:]
    return None, None, *ctx.operator.backward(ctx.graph, _restore(ctx), grad, needed)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, graph: Graph, *arguments: Any) -> Any:
        results = operator.run(graph, arguments)
        _save(ctx, operator, graph, arguments, results, ctx.needs_input_grad[2:])
        return results

    backward = staticmethod(_backward)


class _Composable(torch.autograd.Function):
    """The form that `torch.func` needs. Its rules call operators again, so they nest."""

    @staticmethod
    def forward(operator: Operator, graph: Graph, *arguments: Any) -> Any:
        return operator.run(graph, arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        operator, graph, *arguments = inputs
        ctx.extra_results = len(output) - 1 if isinstance(output, tuple) else 0
        ctx.save_for_forward(
            *_save(ctx, operator, graph, arguments, output, [True] * len(arguments))
        )

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        tangent = ctx.operator.jvp(ctx.graph, _restore(ctx), tangents[2:])
        return (tangent, *[None] * ctx.extra_results) if ctx.extra_results else tangent

    @staticmethod
    def vmap(
        info: Any, dims: Sequence[int | None], operator: Operator, graph: Graph, *arguments: Any
    ) -> Any:
        if not operator.per_head:
            pairs = list(zip(arguments, dims[2:], strict=True))
            samples = [
                operator(graph, *(v if dim is None else v.select(dim, at) for v, dim in pairs))
                for at in range(info.batch_size)
            ]
            return torch.stack(samples), 0
        folded, heads = [], None
        for value, dim, per_head in zip(arguments, dims[2:], operator.per_head, strict=True):
            if per_head and value is not None:
                if dim is None:
                    value, dim = value.expand(info.batch_size, *value.shape), 0
                value = value.movedim(dim, 1)
                heads = heads or value.shape[1:3]
                value = value.flatten(1, min(2, value.dim() - 1))
            else:
                assert dim is None, "routes pass only per-head operands under vmap"
            folded.append(value)
        results = operator(graph, *folded)
        if isinstance(results, Tensor):
            return results.unflatten(1, heads), 1
        return tuple(result.unflatten(1, heads) for result in results), (1,) * len(results)
