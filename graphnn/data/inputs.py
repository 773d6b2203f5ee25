"""The node features that a model gets, which must be those that it was fitted to."""

import torch
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.task import Data, Task, plain_ids
from graphnn.graph import Graph
from graphnn.graph.members import Ranges
from graphnn.ops.sparse_features import Features, SparseFeatures, sparse_if_faster

_CHUNK_NUMBERS = 1 << 24
_LARGEST_SCANNED = 1 << 28  # numbers; finding the non-zeros of more would fill the memory


class NodeInputs:
    """The features of `data`, in the columns of `task`. A node without any is its own feature."""

    def __init__(self, task: Task, data: GraphData, may_be_sparse: bool) -> None:
        self.x: Features
        if task.node_ids is not None:
            known = _positions(task.node_ids, data)
            entries = torch.stack([known, torch.arange(len(known))])
            graph = Graph(entries, (task.num_features, len(known)))
            self.x = SparseFeatures(graph, torch.ones(len(known)))
        else:
            x = _aligned(task, data)
            self.x = compact(x) if may_be_sparse else x

    def rows(self, nodes: Tensor) -> Features:
        if isinstance(self.x, Tensor):
            return self.x.index_select(0, nodes.to(self.x.device))
        starts, words, entries = self.x.graph.csr()
        sizes = (starts[nodes + 1] - starts[nodes]).long()
        ranges = Ranges(starts, nodes.contiguous(), int(sizes.sum()))
        edges = torch.stack([ranges.copy(words, words.dtype), torch.repeat_interleave(sizes).int()])
        values = self.x.values.index_select(0, ranges.copy(entries, entries.dtype))
        graph = Graph.trusting(edges, self.x.shape[1], len(nodes), True, False)
        return SparseFeatures(graph, values)


def compact(x: Tensor) -> Features:
    """A matrix that is mostly zeros as `SparseFeatures`."""
    if x.numel() > _LARGEST_SCANNED:
        return x
    return sparse_if_faster(x if x.is_floating_point() else x.float())


def as_matrix(x: Tensor) -> Tensor:
    x = x.detach().to_dense()
    return x.unsqueeze(1) if x.dim() == 1 else x.flatten(1)


def measurements(data: Data) -> dict[str, Tensor]:
    """The features of the nodes and edges by name, less those that a `GraphSet` holds as flags."""
    if isinstance(data, GraphSet):
        return {name: rows for name, rows in data.stored.items() if rows.dtype != torch.bool}
    names = ("x", "edge_attr", "edge_weight")
    return {name: rows for name in names if (rows := getattr(data, name)) is not None}


def check_finite(data: Data) -> None:
    for name, values in measurements(data).items():
        rows = max(_CHUNK_NUMBERS // max(values.shape[1:].numel(), 1), 1)
        for at, chunk in enumerate(as_matrix(values).split(rows)):
            if not chunk.sum().isfinite() and (faults := (~chunk.isfinite()).nonzero()).numel():
                row, column = faults[0].tolist()
                raise ValueError(f"{name}[{at * rows + row}, {column}] is {chunk[row, column]}")


def _positions(known: list, data: GraphData) -> Tensor:
    places = {str(name): at for at, name in enumerate(known)}
    try:
        return torch.tensor([places[str(name)] for name in plain_ids(data)], dtype=torch.int64)
    except KeyError as error:
        raise ValueError(
            f"the model was fitted without features, and so knows nodes by id; {error} is new"
        ) from None


def _aligned(task: Task, data: GraphData) -> Tensor:
    if data.x is None:
        raise ValueError("the model was fitted to node features, but this graph has none")
    x, wanted = as_matrix(data.x), task.feature_names
    if wanted and data.feature_names and wanted != [*data.feature_names]:
        places = {name.casefold(): at for at, name in enumerate(data.feature_names)}
        # A text column has a flag for each value in it, and another file may lack some values.
        texts = {name.partition("=")[0] for name in places if "=" in name}
        for name in wanted:
            if name.casefold() not in places and name.casefold().partition("=")[0] not in texts:
                raise ValueError(f"the model needs the feature {name!r}, which this graph lacks")
        columns = [places.get(name.casefold(), x.shape[1]) for name in wanted]
        x = torch.nn.functional.pad(x, (0, 1))[:, columns]
    if x.shape[1] != task.num_features:
        raise ValueError(f"the model was fitted to {task.num_features} features, not {x.shape[1]}")
    return x
