"""The node features that a model gets, which must be those that it was fitted to."""

import torch
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.known_nodes import positions_among
from graphnn.data.questions import Questions
from graphnn.data.task import Data, Task
from graphnn.graph import Graph
from graphnn.graph.batching.members import Ranges
from graphnn.ops.nodes.sparse_features import Features, SparseFeatures, sparse_if_faster
from graphnn.runtime.memory import total_memory

_CHUNK_NUMBERS = 1 << 24
_BYTES_PER_SCANNED = 64  # of all memory; finding the non-zeros of more numbers would fill it
_FEWEST_WORDS = 8  # in a row, on average
_MEASURED_SHARE = 0.95  # of the rows; a column that fills more may be a measurement


class NodeInputs:
    """The features of conformed `data`. A node that the model knows by id is its own feature."""

    def __init__(self, task: Task, data: GraphData, may_be_sparse: bool, is_by_id: bool) -> None:
        self.x: Features
        if is_by_id:
            self.x = one_hot(task.known_nodes.positions_in(data), len(task.known_nodes.ids))  # type: ignore[union-attr]
        elif task.node_ids is not None:
            self.x = one_hot(positions_among(task.node_ids, data), task.num_features)
        elif data.x is None:
            self.x = torch.zeros(data.graph.num_dst, 0)
        else:
            self.x = compact(as_matrix(data.x)) if may_be_sparse else as_matrix(data.x)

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


def one_hot(positions: Tensor, width: int) -> SparseFeatures:
    """[len(positions), width], with an empty row where the position is -1."""
    rows = (positions >= 0).nonzero().squeeze(1)
    graph = Graph(torch.stack([positions[rows], rows]), (width, len(positions)))
    return SparseFeatures(graph, torch.ones(len(rows), device=rows.device))


def compact(x: Tensor) -> Features:
    """A matrix that is mostly zeros as `SparseFeatures`."""
    if x.numel() * _BYTES_PER_SCANNED > total_memory(x.device):
        return x
    return sparse_if_faster(x if x.is_floating_point() else x.float())


def are_words(x: Tensor) -> bool:
    """A table with a column of many categories is also mostly zeros, but each entry counts."""
    entries = compact(x.cpu())
    if isinstance(entries, Tensor) or entries.graph.num_edges < _FEWEST_WORDS * len(x):
        return False
    counts = entries.graph.out_degree()
    is_common = (counts >= _MEASURED_SHARE * len(x))[entries.graph.endpoints()[0]]
    if not is_common.any():
        return True
    # Words such as "the" are few, never in every text, and counted as the others are.
    if counts.max() == len(x) or 4 * is_common.sum() > len(is_common):
        return False
    common, others = entries.values[is_common], entries.values[~is_common]
    return bool(common.min() > 0 and common.max() <= others.max())


def as_matrix(x: Tensor) -> Tensor:
    # The same tensor where it can be, because the pattern of its zeros is remembered by that.
    x = (x.detach() if x.requires_grad else x).to_dense()
    return x.unsqueeze(1) if x.dim() == 1 else x.flatten(1)


def measurements(data: Data) -> dict[str, Tensor]:
    """The features of the nodes and edges by name, less those that a `GraphSet` holds as flags."""
    if isinstance(data, GraphSet):
        found = {name: rows for name, rows in data.stored.items() if rows.dtype != torch.bool}
        conditions = getattr(data, "conditions", None)
        return found if conditions is None else found | {"conditions": conditions}
    if isinstance(data, Questions):
        return data.measurements()
    names = ("x", "edge_attr", "edge_weight")
    return {name: rows for name in names if (rows := getattr(data, name)) is not None}


def check_finite(data: Data) -> None:
    for name, values in measurements(data).items():
        rows = max(_CHUNK_NUMBERS // max(values.shape[1:].numel(), 1), 1)
        for at, chunk in enumerate(as_matrix(values).split(rows)):
            if not chunk.sum().isfinite() and (faults := (~chunk.isfinite()).nonzero()).numel():
                row, column = faults[0].tolist()
                raise ValueError(f"{name}[{at * rows + row}, {column}] is {chunk[row, column]}")
