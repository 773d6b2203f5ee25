"""How a typed graph or a database reaches a model: whole, or as samples."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.inputs import as_matrix, compact
from graphnn.data.neighborhoods import Neighborhood, TypedNeighborhood
from graphnn.data.task import Task
from graphnn.data.typed.table_task import TableTask
from graphnn.data.typed.typed_data import TypedData
from graphnn.graph import TypedGraph
from graphnn.graph.sampling.sampler import Sampler
from graphnn.models.typed_network import TypedNetwork
from graphnn.ops.nodes.sparse_features import sent_features
from graphnn.runtime.transfers import sent
from graphnn.training.calling import Caller
from graphnn.training.feeds import AllAtOnce, InBatches

_PREDICTED_SEEDS = 256


class TypedInputs(NamedTuple):
    x: Mapping[str, Any]
    graph: Any
    """A `TypedGraph`, or a block per layer."""
    rows: Tensor | slice = slice(None)
    """Those of the predicted kind that were asked about."""
    known: Mapping[str, Mapping[str, Tensor]] = {}
    """What else a `TypedNetwork` takes."""


class TypedCaller(Caller):
    """`forward` takes `(x_dict, edge_index_dict)` or `(data)`, and gives rows, or rows by kind."""

    def __init__(self, model: Module, task: Task, kind: str) -> None:
        super().__init__(model, task)
        self.kind, self.is_default = kind, isinstance(self.inner, TypedNetwork)

    def __call__(self, inputs: Any, model: Module | None = None) -> Tensor:
        inputs = self.moved(inputs)
        out = self._run(inputs, model)
        graph = inputs.graph[-1] if isinstance(inputs.graph, list) else inputs.graph
        if out.shape[:1] != (count := graph.num_targets[self.kind],):
            raise ValueError(f"the model gives shape {[*out.shape]} for {count} {self.kind!r}")
        return self.task.checked(out[inputs.rows])

    def moved(self, inputs: Any) -> Any:
        device, graph = self.device, inputs.graph
        return inputs._replace(
            x={kind: sent_features(x.to(self.dtype), device) for kind, x in inputs.x.items()},
            graph=[b.to(device) for b in graph] if isinstance(graph, list) else graph.to(device),
            known={
                name: {kind: sent(self._as_own(rows), device) for kind, rows in by_kind.items()}
                for name, by_kind in inputs.known.items()
            },
        )

    def _as_own(self, rows: Tensor) -> Tensor:
        return rows.to(self.dtype) if rows.is_floating_point() else rows

    def _call(self, model: Module, inputs: Any) -> Tensor:
        graph = inputs.graph
        if self.is_default:
            return model(inputs.x, graph, **inputs.known)
        if self.takes_data:
            out = model(TypedData(graph, inputs.x).to_pyg())
        else:
            edges = graph.joined.derive("edge_index_dict", lambda: graph.edge_index_dict)
            out = model({**inputs.x}, {**edges})
        if isinstance(out, Mapping) and out.get(self.kind) is None:
            raise ValueError(f"the model gives nothing for {self.kind!r}; do edges lead to it?")
        return out[self.kind] if isinstance(out, Mapping) else out


def _followed(data: TypedData, caller: TypedCaller) -> TypedGraph:
    """A `TypedNetwork` also sends messages against the kinds of edge that it was built to."""
    graph, own = data.graph, getattr(caller.inner, "edge_types", ())
    lacking = set(own) - set(graph.edge_kinds) if caller.is_default else set()
    kinds = tuple(kind for kind in graph.edge_kinds if graph.reversed_kind(kind) in lacking)
    return graph.joined.derive(kinds, lambda: graph.with_reversed(kinds)) if kinds else graph


class WholeTypedGraph(AllAtOnce):
    caller: TypedCaller

    def __init__(self, caller: TypedCaller, data: TypedData) -> None:
        super().__init__(caller)
        self.data = data

    @cached_property
    def whole(self) -> Any:
        prepare = compact if self.caller.is_default else lambda x: x
        x = {kind: prepare(as_matrix(x)) for kind, x in self.data.x.items()}
        return self.caller.moved(TypedInputs(x, _followed(self.data, self.caller)))


class SampledTypedGraph(InBatches):
    """It predicts from samples too, which are the same each time."""

    caller: TypedCaller
    most_rows = 32_768

    def __init__(self, caller: TypedCaller, data: Any, fanouts: Sequence[int]) -> None:
        super().__init__(caller)
        self.data, self.fanouts = data, fanouts

    @cached_property
    def graph(self) -> TypedGraph:
        return _followed(self.data, self.caller)

    def parts(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(_PREDICTED_SEEDS) if len(rows) else ()

    def inputs(self, rows: Tensor, seed: int = 0) -> Any:
        seeds = self.graph.starts[self.caller.kind] + self.data.seeds[rows]
        sample = TypedNeighborhood(self.graph, Neighborhood(self._blocks(rows, seeds, seed)))
        x, known = self._features(sample)
        inner = self.caller.inner
        takes_blocks = self.caller.is_default and inner.spread is None
        takes_blocks = takes_blocks and inner.num_layers == len(self.fanouts)
        graph = sample.blocks if takes_blocks else sample.subgraph()[0]
        return TypedInputs(x, graph, slice(len(rows)), {"ids": sample.nodes, **known})

    def _blocks(self, rows: Tensor, seeds: Tensor, seed: int) -> Any:
        return self.sampler.blocks(seeds, seed)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.graph.joined, self.fanouts, by_relation=True)

    def _features(self, sample: TypedNeighborhood) -> tuple[Any, Any]:
        whole = {kind: as_matrix(x) for kind, x in self.data.x.items()}
        return {k: x.index_select(0, sample.nodes[k].to(x.device)) for k, x in whole.items()}, {}


class SampledTables(SampledTypedGraph):
    """Each question sees the latest rows of its own time."""

    data: TableTask

    @property
    def graph(self) -> TypedGraph:  # type: ignore[override]
        return self.data.graph

    @cached_property
    def sampler(self) -> Sampler:
        return self.data.sampler.with_fanouts(self.fanouts)

    def _blocks(self, rows: Tensor, seeds: Tensor, seed: int) -> Any:
        times = self.data.moments[rows.numpy()] if self.data.database.has_times else None
        return self.sampler.blocks(seeds, seed, times=times)

    def _features(self, sample: TypedNeighborhood) -> tuple[Any, Any]:
        x, ages, degrees = {}, {}, sample.degrees()
        for kind, ids in sample.nodes.items():
            moments = torch.zeros(len(ids)) if sample.times is None else sample.times[kind]
            own, ages[kind] = self.data.features(kind, ids, moments.numpy())
            x[kind] = torch.cat([own, degrees[kind].log1p()[:, None] / 2], dim=1)
        return x, {"ages": ages}
