"""How data reaches a model: as small graphs, as one whole graph, or as samples of one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.data.extras import edge_fields, node_fields, pyg_batch, ragged_fields, rows_of
from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import NodeInputs, as_matrix
from graphnn.data.neighborhoods import Neighborhood
from graphnn.graph import Graph
from graphnn.graph.pairing import both_ways
from graphnn.graph.sampling.sampler import Sampler, derived_seed
from graphnn.models.node_network import IdNetwork
from graphnn.nn.graph.base import dense
from graphnn.runtime.transfers import sent
from graphnn.training import workers
from graphnn.training.calling import Caller, Inputs
from graphnn.training.layerwise import by_layer

_PREDICTED_NODES = 4_096  # in a batch, whose activations then stay in the cache


@dataclass
class Step:
    """The model's rows `chosen` answer the data's `rows`: this process's share of `joint`."""

    inputs: Any
    chosen: Tensor | slice
    rows: Tensor
    joint: Tensor


class Feed(ABC):
    most_rows: int | None = None
    """An epoch draws no more training rows, and is judged on no more validation rows."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    def count_steps(self, rows: int, batch_size: int) -> int:
        return -(-min(rows, self.most_rows or rows) // batch_size)

    def steps(self, rows: Tensor, batch_size: int, seed: int) -> Iterator[Step]:
        """One pass over `rows`."""
        for at, joint in enumerate(self.batches(rows, batch_size, seed)):
            own = joint[workers.rank() :: workers.count()].contiguous()
            # A process without a share still has to run the model, to take part in the step.
            inputs = self.inputs(own if len(own) else joint, derived_seed(seed, at))
            yield Step(inputs, slice(len(own)), own, joint)

    def batches(self, rows: Tensor, batch_size: int, seed: int) -> Sequence[Tensor]:
        """They are of nearly equal size, so that none is tiny."""
        order = rows[numpy.random.default_rng(seed).permutation(len(rows))[: self.most_rows]]
        return order.tensor_split(self.count_steps(len(rows), batch_size))

    @abstractmethod
    def inputs(self, rows: Tensor, seed: int) -> Inputs: ...

    @abstractmethod
    def outputs(self, rows: Tensor, is_shared: bool = False) -> Tensor:
        """The model's exact results for `rows`. If `is_shared`, every process does a part."""


class InBatches(Feed):
    """It predicts a few rows at a time."""

    @abstractmethod
    def parts(self, rows: Tensor) -> Sequence[Tensor]:
        """`rows` in the batches that suit prediction."""

    def outputs(self, rows: Tensor, is_shared: bool = False) -> Tensor:
        caller, parts = self.caller, self.parts(rows)
        out = torch.zeros(
            len(rows), caller.task.num_outputs, dtype=caller.dtype, device=caller.device
        )
        batches = [*zip(parts, out.split([*map(len, parts)]), strict=True)]
        for part, room in batches[workers.rank() :: workers.count()] if is_shared else batches:
            room.copy_(caller(self.inputs(part, 0)))
        return workers.total(out) if is_shared else out


class AllAtOnce(Feed):
    """The model gives all rows at each call, from the inputs `whole`."""

    whole: Any

    def count_steps(self, rows: int, batch_size: int) -> int:
        return 1

    def steps(self, rows: Tensor, batch_size: int, seed: int) -> Iterator[Step]:
        own = rows[workers.rank() :: workers.count()]
        yield Step(self.whole, own, own, rows)

    def inputs(self, rows: Tensor, seed: int) -> Inputs:
        return self.whole

    def outputs(self, rows: Tensor, is_shared: bool = False) -> Tensor:
        return self.caller(self.whole)[sent(rows, self.caller.device)]


class SmallGraphs(InBatches):
    def __init__(self, caller: Caller, graphs: GraphSet) -> None:
        super().__init__(caller)
        task, self.graphs = caller.task, graphs
        if (graphs.num_features or 1) != task.num_features:
            raise ValueError(
                f"the model was fitted to {task.num_features} features, not {graphs.num_features}"
            )
        found = getattr(graphs, "featurisation", task.featurisation)
        if task.featurisation not in (None, found):
            raise ValueError(f"the model needs the features {task.featurisation}, not {found}")
        self.sizes = graphs.graph.membership().in_degree()

    def inputs(self, rows: Tensor, seed: int = 0) -> Inputs:
        part = self.graphs.batch(rows.numpy())
        x = torch.ones(part.graph.num_nodes, 1) if part.x is None else as_matrix(part.x)
        return Inputs(x, part.graph, part.edge_weight, part.edge_attr, self._fields(rows))

    def _fields(self, rows: Tensor) -> Any:
        originals = self.graphs.originals
        if not (originals and self.caller.reads(originals[0].keys())):
            return None
        return pyg_batch([originals[row] for row in rows.tolist()], self._ragged)

    @cached_property
    def _ragged(self) -> list[str]:
        return ragged_fields(self.graphs.originals)

    def parts(self, rows: Tensor) -> Sequence[Tensor]:
        ends = self.sizes[rows].clamp(min=1).cumsum(0)
        limit = _PREDICTED_NODES * (1 if self.caller.device.type == "cpu" else 64)
        return rows.split((ends // limit).unique_consecutive(return_counts=True)[1].tolist())


class OneGraph(Feed):
    def __init__(self, caller: Caller, data: GraphData) -> None:
        super().__init__(caller)
        self.data, is_by_id = data, isinstance(caller.model, IdNetwork)
        self.features = NodeInputs(caller.task, data, caller.takes_sparse_features, is_by_id)
        edges = caller.task.schema.edges
        if edges and edges.weight and data.edge_weight is None and caller.takes("edge_weight"):
            raise ValueError(
                f"the model needs the weights {edges.weight!r}, but these edges have none"
            )

    @cached_property
    def whole(self) -> Inputs:
        data = self.data
        return self.caller.moved(
            Inputs(self.features.x, data.graph, data.edge_weight, data.edge_attr, self.fields)
        )

    @cached_property
    def fields(self) -> Any:
        """The whole of the data as PyG's, if the model reads fields of the user's own."""
        if not (self.caller.takes_data or self.caller.reads(self.data.extras)):
            return None
        fields = self.data.to_pyg()
        if self.caller.task.node_ids is not None:
            fields.x = dense(self.features.x)
        elif "x" in fields and fields.x.dim() <= 2:
            fields.x = as_matrix(fields.x)
        return fields


class WholeGraph(OneGraph, AllAtOnce):
    pass


class SampledGraph(OneGraph):
    def __init__(self, caller: Caller, data: GraphData, fanouts: Sequence[int]) -> None:
        super().__init__(caller, data)
        model: Any = caller.model
        is_weighted = data.edge_weight is not None and caller.takes("edge_weight")
        self.on_blocks = getattr(model, "takes_blocks", False) and not is_weighted
        is_two_way = self.on_blocks and getattr(model, "two_way", False)
        self.graph, self.fanouts = both_ways(data.graph) if is_two_way else data.graph, fanouts

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.graph, self.fanouts)

    def inputs(self, rows: Tensor, seed: int) -> Inputs:
        data, sample = self.data, Neighborhood(self.sampler.blocks(rows, seed))
        x = self.features.rows(sample.nodes)
        if self.on_blocks:
            return Inputs(x, sample.blocks, None, data.edge_attr)
        graph, ids = sample.subgraph()
        edge_data = data.edge_weight, data.edge_attr
        weight, attributes = (z if z is None else z[ids] for z in edge_data)
        return Inputs(x, graph, weight, attributes, self._sampled_fields(graph, sample.nodes, ids))

    def _sampled_fields(self, graph: Graph, nodes: Tensor, edges: Tensor) -> Any:
        if self.fields is None:
            return None
        values = {
            k: v for k, v in self.fields.to_dict().items() if k not in ("edge_index", "num_nodes")
        }
        whole = self.data.graph
        chosen = dict.fromkeys(node_fields(values, whole), nodes) | dict.fromkeys(
            edge_fields(values, whole), edges
        )
        return graph.to_pyg().update(
            values | {k: rows_of(values[k], rows) for k, rows in chosen.items()}
        )

    def outputs(self, rows: Tensor, is_shared: bool = False) -> Tensor:
        if not self.on_blocks:
            return self.caller(self.whole)[sent(rows, self.caller.device)]
        edge_attr = self.data.edge_attr if self.caller.takes("edge_attr") else None
        out = by_layer(
            self.caller.model, self.features.rows, self.graph, rows, edge_attr, is_shared
        )
        return sent(self.caller.task.checked(out), self.caller.device)
