"""The networks that `for_data` gives a typed graph or a database."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.nn import Module

from graphnn.data.inputs import are_words, as_matrix
from graphnn.data.task import Task
from graphnn.data.typed.table_task import TableTask
from graphnn.data.typed.typed_data import TypedData
from graphnn.models.committees import Choice
from graphnn.models.scaling import Scaling
from graphnn.models.typed_network import TypedNetwork

_MOST_IDS = 1_000_000  # of one kind
_LARGEST_SPREAD = 2_000_000  # edges; ten steps reach too far to be sampled
_FOR_TABLES: list[dict[str, Any]] = [
    {"fanouts": (32, 8), "dropout": 0.1, "input_dropout": 0.1},
    {"fanouts": (16, 4), "dropout": 0.3, "input_dropout": 0.3},
    {
        "fanouts": (8, 4, 2),
        "dropout": 0.1,
        "input_dropout": 0.1,
    },  # as to the product of an order's line
]


def for_typed_graph(data: TypedData, task: Task) -> Callable[[], Module]:
    """Hops, with and without a vector for each node that has no features; and smoothing."""
    graph, widths = data.graph, data.widths
    kinds, edge_kinds = graph.metadata()
    edge_kinds += map(graph.reversed_kind, graph.one_way_kinds())
    features = {kind: as_matrix(x) for kind, x in data.x.items() if widths[kind]}
    has_words = {kind: are_words(x) for kind, x in features.items()}
    scalings = {kind: Scaling(widths[kind]) for kind in features}
    for kind, scaling in scalings.items():
        scaling.adapt(features[kind], has_words[kind])
    is_sparse = any(has_words.values()) or not features
    usual: dict[str, Any] = {
        "out_channels": task.num_outputs,
        "dropout": 0.5 if is_sparse else 0.2,
        "input_dropout": 0.5 * is_sparse,
        "squeezed": [kind for kind, scaling in scalings.items() if scaling.has_outliers],
    }
    ids = [n * (not widths[kind] and n <= _MOST_IDS) for kind, n in graph.num_nodes.items()]
    ways: list[dict[str, Any]] = [{}, {"num_ids": ids}] if any(ids) else [{}]
    if graph.joined.num_edges <= _LARGEST_SPREAD:
        ways.append({"num_layers": 0, "spread": 10, "num_ids": None if features else ids})

    def build() -> Module:
        make = partial(TypedNetwork, (kinds, edge_kinds), data.kind or "", [*widths.values()])
        members = [make(**usual, **way) for way in ways]
        for member in members:
            for kind, scaling in scalings.items():
                member.encoders[kinds.index(kind)].scaling.load_state_dict(scaling.state_dict())  # type: ignore[union-attr]
        return Choice(members, blends=True)

    return build


def for_tables(data: TableTask, task: Task) -> Callable[[], Module]:
    """The features' widths wait for `fit`, which knows the training rows."""
    metadata = data.graph.metadata()
    make = partial(TypedNetwork, metadata, data.kind, [-1] * len(metadata[0]), 64, task.num_outputs)
    return lambda: Choice((make(len(way["fanouts"]), **way) for way in _FOR_TABLES), blends=True)
