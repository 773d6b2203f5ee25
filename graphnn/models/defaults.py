"""A good model for a data set."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.coercion import as_data
from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.inputs import are_words, as_matrix, check_finite, measurements
from graphnn.data.linking.links import Links
from graphnn.data.molecules import Molecules
from graphnn.data.task import Task, is_known, labels
from graphnn.graph.pairing import is_symmetric
from graphnn.models.committees import Choice, Ensemble
from graphnn.models.descriptor_forest import DescriptorForest
from graphnn.models.descriptor_network import DescriptorNetwork
from graphnn.models.graph_network import GraphNetwork
from graphnn.models.link_network import LinkNetwork
from graphnn.models.node_network import DeepNodeNetwork, IdNetwork, NodeNetwork
from graphnn.models.scaling import Scaling
from graphnn.models.typed_defaults import for_tables, for_typed_graph

_MOST_DESCRIBED = 20_000  # molecules. Descriptors are slow to find, and help small sets most
_LARGEST_SPREAD = 20_000_000  # edges; ten steps reach too far to be sampled
_LARGEST_SEARCH, _NODE_COST = 2_000_000, 20  # in edges. Larger graphs get the quick networks alone

_FEW_LABELS = 0.3  # of the nodes
_PULLED = {"consistency": 1.0, "weight_decay": 2e-3, "patience": 100}
_CONSISTENT: list[dict[str, Any]] = [
    {"spread": 4, "alpha": 0.2, "dropout": 0.6, "input_dropout": 0.6},
    {"spread": 10, "alpha": 0.1, "dropout": 0.7, "input_dropout": 0.7},
]
_CONSISTENT = [each | {"unit_rows": True, "recipe": _PULLED} for each in _CONSISTENT]
"""For words and classes with few labels: networks that also learn from the nodes without labels."""

_DEEP_LABELS = 300  # with fewer, a deep network only learns them by heart
_DEEP_WORK = 1_400_000_000  # epochs times size times width, for about two minutes on two cores


def for_data(data: Any, *, ensemble: int = 1, seed: int = 0) -> Module:
    """An untrained model that fits the features and targets of `data`.

    It is a `Choice` of networks, which `fit` blends as the validation data says. Molecules get a
    `GraphNetwork` and, up to 20,000, a `DescriptorNetwork` and for classes a
    `DescriptorForest`; other graphs the first alone. Nodes get
    `NodeNetwork`s from a plain MLP to a deep one, and `IdNetwork`s that stay empty unless the
    neighbours' labels say more than the features do. Typed graphs and databases get
    `TypedNetwork`s, and links a `LinkNetwork`.

    Args:
        ensemble: above 1, an `Ensemble` of that many.
        seed: fixes the initial weights. torch's own generator is left as it was.
    """
    data = as_data(data)
    check_finite(data)
    task = Task.of(data)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        build = _BUILDERS[task.level](data, task)
        model = build() if ensemble == 1 else Ensemble(build() for _ in range(ensemble))
    return model if isinstance(data, Links) else model.to(data.graph.device)


def _for_graphs(data: GraphSet, task: Task) -> Callable[[], Module]:
    measured = measurements(data)
    scaling = _scaling(data.x if "conditions" in measured else measured.get("x"), task.num_features)
    described = None
    if isinstance(data, Molecules) and len(data) <= _MOST_DESCRIBED:
        described = data.described()[data.is_valid].x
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
        if described is None:
            return model
        beside = DescriptorNetwork(described.shape[1], out_channels=task.num_outputs)
        beside.scaling.adapt(described)
        # Trees are the better judges of a yes or no, and add nothing to a measurement.
        forests = [DescriptorForest(task.num_outputs)] if all(task.is_binary) else []
        return Choice([model, beside, *forests], blends=True)

    return build


def _for_nodes(data: GraphData, task: Task) -> Callable[[], Module]:
    x = None if data.x is None else as_matrix(data.x)
    is_sparse = x is None or are_words(x)
    weights, two_way = data.edge_weight, not is_symmetric(data.graph)
    is_weighted = weights is not None and bool((weights >= 0).all())
    ways: list[dict[str, Any]] = [{"hops": 2, "two_way": two_way}]
    if data.graph.num_edges <= _LARGEST_SPREAD:
        ways.insert(0, {"spread": 10, "two_way": two_way, "is_weighted": is_weighted})
    scaling = _scaling(x, task.num_features, is_sparse)
    # Words are many and redundant. Dropping one of a few measurements would only add noise.
    usual: dict[str, Any] = {
        "in_channels": task.num_features,
        "out_channels": task.num_outputs,
        "dropout": 0.5 if is_sparse else 0.2,
        "input_dropout": 0.5 * is_sparse,
        "has_outliers": scaling.has_outliers,
    }
    candidates: list[Callable[[], NodeNetwork]] = [
        partial(NodeNetwork, **usual, **way) for way in ways
    ]
    if x is not None:
        candidates.append(partial(NodeNetwork, **usual))
    size = data.graph.num_edges + _NODE_COST * data.graph.num_dst
    if x is not None and size <= _LARGEST_SEARCH:
        labelled = _count_labels(data)
        if is_sparse and task.class_names and labelled < _FEW_LABELS * len(x):
            candidates += [partial(NodeNetwork, **usual | ways[0] | each) for each in _CONSISTENT]
        if labelled >= _DEEP_LABELS:
            deep = _deep(task.num_features, size, is_sparse)
            candidates.append(partial(DeepNodeNetwork, **usual | deep, two_way=two_way))

    def build() -> Module:
        members = [make() for make in candidates]
        for member in members:
            member.scaling.load_state_dict(scaling.state_dict())
        if x is not None:
            with torch.random.fork_rng(devices=[]):  # spares, which leave the others' weights alone
                members += [IdNetwork(64, task.num_outputs, **way) for way in ways]
        return Choice(members, blends=True)

    return build


def _count_labels(data: GraphData) -> int:
    """Those that may be trained on."""
    is_labelled, mask = is_known(labels(data)).any(1), data.train_mask
    if mask is not None:
        is_labelled &= (mask if mask.dim() == 1 else mask[:, 0]).bool().to(is_labelled.device)
    return int(is_labelled.sum())


def _deep(features: int, size: int, is_sparse: bool) -> dict[str, Any]:
    """Words are soon learned. On measurements, depth pays after many steps with strong decay."""
    if is_sparse:
        return {"dropout": 0.2, "recipe": {"epochs": 200, "weight_decay": 0.0}}
    width = 32 if features <= 32 else 64
    epochs = min(max(_DEEP_WORK // (size * width), 20), 150)
    schedule = {"epochs": epochs, "rounds": 10, "patience": epochs, "trial": 0.2}
    steps = {"lr": 0.02, "weight_decay": 0.5, "is_annealed": True, "averaged_epochs": 3}
    return {"hidden_channels": width, "depth": 12, "dropout": 0.1, "recipe": schedule | steps}


def _scaling(values: Tensor | None, channels: int, is_sparse: bool = False) -> Scaling:
    """For these features, found once for all members."""
    scaling = Scaling(channels)
    if values is not None:
        scaling.adapt(as_matrix(values), is_sparse)
    return scaling


_BUILDERS: dict[str, Callable[[Any, Task], Callable[[], Module]]] = {
    "graph": _for_graphs,
    "node": _for_nodes,
    "typed node": for_typed_graph,
    "row": for_tables,
    "link": lambda links, task: partial(LinkNetwork, out_channels=task.num_outputs),
}
