"""A good model for a data set."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.coercion import as_data
from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import as_matrix, check_finite, compact, measurements
from graphnn.data.task import Task
from graphnn.graph.pairing import is_symmetric
from graphnn.models.committees import Choice, Ensemble
from graphnn.models.graph_network import GraphNetwork
from graphnn.models.node_network import IdNetwork, NodeNetwork
from graphnn.models.scaling import Scaling

_LARGEST_SPREAD = 20_000_000  # edges; ten steps reach too far to be sampled
_FEWEST_WORDS = 8  # in a row, on average
_MEASURED_SHARE = 0.95  # of the rows; a column that fills more is a measurement


def for_data(data: Any, *, ensemble: int = 1, seed: int = 0) -> Module:
    """An untrained model that fits the features and targets of `data`.

    For molecules and other sets of graphs it is a `GraphNetwork`. For nodes it is a `Choice` of
    `NodeNetwork`s, among them a plain MLP, so that the validation data decides how edges are used.
    Its `IdNetwork`s stay empty unless the neighbours' labels say more than the features do.

    Args:
        ensemble: above 1, an `Ensemble` of that many.
        seed: fixes the initial weights. torch's own generator is left as it was.
    """
    data = as_data(data)
    check_finite(data)
    task = Task.of(data)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        build = _for_graphs(data, task) if isinstance(data, GraphSet) else _for_nodes(data, task)
        model = build() if ensemble == 1 else Ensemble(build() for _ in range(ensemble))
    return model.to(data.graph.device)


def _for_graphs(data: GraphSet, task: Task) -> Callable[[], Module]:
    measured = measurements(data)
    scaling = _scaling(measured.get("x"), task.num_features)
    edge_scaling = _scaling(measured.get("edge_attr"), data.num_edge_features)

    def build() -> Module:
        model = GraphNetwork(
            task.num_features,
            out_channels=task.num_outputs,
            edge_dim=data.num_edge_features,
            typical_size=max(data.graph.num_nodes / len(data), 1),
            has_outliers=scaling.has_outliers or edge_scaling.has_outliers,
        )
        model.scaling.load_state_dict(scaling.state_dict())
        model.edge_scaling.load_state_dict(edge_scaling.state_dict())
        return model

    return build


def _for_nodes(data: GraphData, task: Task) -> Callable[[], Module]:
    x = None if data.x is None else as_matrix(data.x)
    is_sparse = x is None or _are_words(x)
    weights, two_way = data.edge_weight, not is_symmetric(data.graph)
    is_weighted = weights is not None and bool((weights >= 0).all())
    ways: list[dict[str, Any]] = [{"hops": 2, "two_way": two_way}]
    if data.graph.num_edges <= _LARGEST_SPREAD:
        ways.insert(0, {"spread": 10, "two_way": two_way, "is_weighted": is_weighted})
    # Words are many and redundant. Dropping one of a few measurements would only add noise.
    dropouts: Any = {"dropout": 0.5 if is_sparse else 0.2, "input_dropout": 0.5 * is_sparse}
    scaling = _scaling(x, task.num_features, is_sparse)

    def build() -> Module:
        members = [
            NodeNetwork(
                task.num_features,
                64,
                task.num_outputs,
                **dropouts,
                **way,
                has_outliers=scaling.has_outliers,
            )
            for way in (ways if x is None else [*ways, {}])
        ]
        for member in members:
            member.scaling.load_state_dict(scaling.state_dict())
        if x is not None:
            with torch.random.fork_rng(devices=[]):  # spares, which leave the others' weights alone
                members += [IdNetwork(64, task.num_outputs, **way) for way in ways]
        return Choice(members)

    return build


def _scaling(values: Tensor | None, channels: int, is_sparse: bool = False) -> Scaling:
    """For these features, found once for all members."""
    scaling = Scaling(channels)
    if values is not None:
        scaling.adapt(as_matrix(values), is_sparse)
    return scaling


def _are_words(x: Tensor) -> bool:
    """A table with a column of many categories is also mostly zeros, but each entry counts."""
    entries = compact(x.cpu())
    if isinstance(entries, Tensor) or entries.graph.num_edges < _FEWEST_WORDS * len(x):
        return False
    return int(entries.graph.out_degree().max()) < _MEASURED_SHARE * len(x)
