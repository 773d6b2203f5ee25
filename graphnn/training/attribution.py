"""What a prediction rests on, by integrated gradients (Sundararajan et al., 2017)."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.conforming import conformed
from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import check_finite
from graphnn.data.known_nodes import plain_ids
from graphnn.data.molecules import Molecules, featuriser
from graphnn.data.schema.sheet import ColumnName, find_column
from graphnn.data.task import Task, task_of
from graphnn.graph import Graph
from graphnn.graph.pairing import both_ways
from graphnn.models.descriptor_network import OnDescriptors
from graphnn.models.scaling import Scaling
from graphnn.nn.graph.base import dense
from graphnn.ops.nodes.sparse_features import SparseFeatures
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.calling import Caller, Inputs
from graphnn.training.outputs import Outputs, in_use
from graphnn.training.planning import feed_for
from graphnn.training.prediction import chunks

STEPS = 16
Shares = dict[Module, float]


@dataclass(frozen=True)
class Attribution:
    """How much each node and each edge raises one output: a logit, or a measurement in its units.

    Attributes:
        nodes: [N], or for a molecule its atoms in RDKit's order for `smiles`.
        edges: [E], in the order of `graph`'s edges.
        target: the class or target that is explained.
        smiles: for a molecule, what the model saw of it: a salt may be its parent.
        node: on one graph, the position of the node whose prediction is explained.
    """

    nodes: Tensor
    edges: Tensor
    graph: Graph
    target: str
    smiles: str | None = None
    node: int | None = None
    node_ids: list[Any] | None = field(default=None, repr=False)

    @property
    def bonds(self) -> Tensor:
        """A molecule's bonds in RDKit's order, each with the sum of its two edges."""
        if self.smiles is None:
            raise ValueError("only a molecule has bonds; see .edges")
        mol, (sources, targets) = featuriser().parse(self.smiles), self.graph.edge_index.tolist()
        by_ends = dict(zip(zip(sources, targets, strict=True), self.edges.tolist(), strict=True))
        ends = [(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in (mol.GetBonds() if mol else ())]
        return self.edges.new_tensor([by_ends[i, j] + by_ends[j, i] for i, j in ends])


def attribute(
    model: Module,
    inputs: Any,
    target: ColumnName | None = None,
    *,
    node: Any = None,
    **options: Any,
) -> Any:
    """An `Attribution` for each molecule or graph, in a list; on one graph, that for `node`.

    The nodes' scores add up to about the change in the output from blank nodes to the real ones,
    and the edges' to that from no messages to all. They describe the model, and prove no cause.

    Args:
        inputs, options: as for `predict`.
        target: the class or target to explain, by name or position. By default it is the predicted
            class, or the first target. A class's logit is taken against the mean of the others.
        node: its id, for a model of nodes.
    """
    task = task_of(model)
    if task.layout is not None:
        raise ValueError("attribute is for molecules and plain graphs")
    if (node is None) != (task.level == "graph"):
        raise ValueError("node= is needed for a model of nodes, and only for such a model")
    names = task.class_names or task.target_names
    output = None if target is None else find_column(names, target, "the model")
    networks = _on_graph(model)
    found: list[Attribution] = []
    for chunk in chunks(model, inputs, **options):
        data = conformed(chunk, task)
        check_finite(data)
        if isinstance(data, GraphData):
            return _of_node(model, networks, data, node, output)
        found += _of_graphs(model, networks, data, output)
    return found


def _on_graph(model: Module) -> Shares:
    """Descriptors belong to no atom, so their share of a prediction goes unexplained."""
    used = in_use(model)
    networks = {each: w for each, w in used.items() if not isinstance(each, OnDescriptors)}
    total = sum(networks.values())
    cause = f"{1 - total:.0%} of this model's prediction comes from descriptors, not from the graph"
    if not networks:
        raise ValueError(f"{cause}; to explain a network on the graph, fit `model.best` alone")
    if total < 0.5:
        warnings.warn(f"{cause}; the scores explain only the rest", stacklevel=3)
    return {each: share / total for each, share in networks.items()}


def _of_node(
    model: Module, networks: Shares, data: GraphData, node: Any, output: int | None
) -> Attribution:
    task, ids = task_of(model), plain_ids(data)
    if node not in ids and (node := str(node)) not in ids:
        raise ValueError(f"the graph has no node {node!r}")
    rows = torch.tensor([ids.index(node)], device="cpu")
    outputs = _outputs(model, task, data, rows, output)
    nodes, edges = _scores(networks, task, data, rows, outputs)
    name = (task.class_names or task.target_names)[int(outputs)]
    return Attribution(nodes, edges, data.graph.to("cpu"), name, node=int(rows), node_ids=ids)


def _of_graphs(
    model: Module, networks: Shares, data: GraphSet, output: int | None
) -> list[Attribution]:
    task = task_of(model)
    feed: Any = feed_for(next(iter(networks)), task, data)
    names, found = task.class_names or task.target_names, []
    for rows in feed.parts(torch.arange(len(data), device="cpu")):
        outputs = _outputs(model, task, data, rows, output)
        graphs = [data.batch([row]).graph for row in rows.tolist()]
        nodes, edges = _scores(networks, task, data, rows, outputs)
        by_node = nodes.split([graph.num_nodes for graph in graphs])
        by_edge = edges.split([graph.num_edges for graph in graphs])
        for at, row in enumerate(rows.tolist()):
            smiles = data.structures[row] if isinstance(data, Molecules) else None
            name = names[int(outputs[at])]
            found.append(Attribution(by_node[at], by_edge[at], graphs[at], name, smiles))
    return found


def _outputs(model: Module, task: Task, data: Any, rows: Tensor, output: int | None) -> Tensor:
    """[rows]: the one to explain for each."""
    if output is None and task.class_names:
        return Outputs(task, data, rows).mean(model).argmax(1)
    return torch.full_like(rows, output or 0)


def _scores(
    networks: Shares, task: Task, data: Any, rows: Tensor, outputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Of the nodes and of the edges of `rows`, summed over the networks by their shares."""
    direction = torch.nn.functional.one_hot(outputs, task.num_outputs).double()
    if task.class_names:
        direction -= (1 - direction) / (task.num_outputs - 1)
    else:
        direction *= direction.new_tensor(task.scale)
    totals: list[Any] = [0, 0]
    for network, share in networks.items():
        feed = feed_for(network, task, data, fanouts=())
        chosen = rows if isinstance(data, GraphData) else slice(None)
        path = _Path(feed.caller, feed.inputs(rows, 0), chosen, share * direction)
        with keeping_modes(network), torch.inference_mode(False), torch.enable_grad():
            network.eval()
            totals = [total + each for total, each in zip(totals, path.scores(), strict=True)]
    return totals[0], totals[1]


class _Path:
    """One network's output as its nodes, or its messages, fade in."""

    def __init__(self, caller: Caller, inputs: Inputs, rows: Any, direction: Tensor) -> None:
        self.caller, self.inputs, self.rows = caller, caller.moved(inputs), rows
        self.direction = direction.to(caller.device, caller.dtype)

    def scores(self) -> tuple[Tensor, Tensor]:
        graph = self.inputs.graph
        return self._mean_slope(self._with_nodes, graph.num_dst), self._mean_slope(
            self._with_edges, graph.num_edges
        )

    def _mean_slope(self, output: Callable[[Tensor], Tensor], count: int) -> Tensor:
        total = self.direction.new_zeros(count)
        for step in range(STEPS):
            mask = torch.full_like(total, (step + 0.5) / STEPS, requires_grad=True)
            if (value := output(mask)).requires_grad:
                total += torch.autograd.grad(value, mask, materialize_grads=True)[0]
        return (total / STEPS).cpu()

    def _value(self, inputs: Inputs) -> Tensor:
        return (self.caller(inputs)[self.rows] * self.direction).sum()

    def _with_nodes(self, mask: Tensor) -> Tensor:
        x, model = self.inputs.x, self.caller.model
        if not x.dtype.is_floating_point or self.inputs.fields is not None:
            raise ValueError(
                "attribute needs a model that takes its nodes' features as floats in x"
            )
        # A blank node has no flag set, and the usual value of each measurement.
        scaling = getattr(model, "scaling", None)
        blank: Any = scaling.centre if isinstance(scaling, Scaling) else mask.new_zeros(1)
        if isinstance(x, SparseFeatures) and not blank.any():
            faded: Any = SparseFeatures(x.graph, x.values * mask[x.graph.edge_index[1]])
        else:
            faded = blank + mask[:, None] * (dense(x) - blank)
        return self._value(self.inputs._replace(x=faded))

    def _with_edges(self, mask: Tensor) -> Tensor:
        model, graph = self.caller.model, self.inputs.graph
        if getattr(model, "two_way", False):
            graph, mask = both_ways(graph), torch.cat([mask, mask])
        with _masked(model, mask, graph):
            return self._value(self.inputs)


@contextmanager
def _masked(model: Module, mask: Tensor, graph: Graph) -> Iterator[None]:
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    try:
        set_masks(model, mask, graph.edge_index, apply_sigmoid=False)
        yield
    finally:
        clear_masks(model)
