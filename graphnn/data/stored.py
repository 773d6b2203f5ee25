"""One graph with its features, in a file that is mapped into memory."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy
from torch import Tensor

from graphnn.data import container
from graphnn.data.graph_data import GraphData
from graphnn.data.readers.files import PathLike
from graphnn.data.schema.source import Source
from graphnn.graph import Batch, Graph

_LISTS = ("node_ids", "class_names", "feature_names", "target_names")


def save_graph(data: GraphData | Graph, path: PathLike) -> None:
    """Write `data` atomically. Its tensors may be mapped files that are larger than memory."""
    data = GraphData(data) if isinstance(data, Graph) else data
    if not isinstance(data, GraphData):
        raise TypeError(f"save_graph takes a GraphData or a Graph, not {type(data).__name__}")
    graph = data.graph
    inputs = data.source.paths
    values = {
        f.name: getattr(data, f.name) for f in fields(data) if f.name not in ("graph", "extras")
    }
    values["source"] = None if data.source == Source() else data.source.stored()
    values |= {f"extras.{name}": value for name, value in data.extras.items()}
    values |= {"edges": graph.endpoints(), "relations": graph.relation_ids()}
    if isinstance(graph, Batch):
        values["sizes"] = graph.membership().in_degree()
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    others = {
        name: [*value] if name in _LISTS else value
        for name, value in values.items()
        if value is not None and name not in tensors
    }
    tensors["others"] = container.as_tensor(others, default=_plain)
    counts = [graph.num_src, graph.num_dst] if graph.is_bipartite else graph.num_dst
    container.write(
        path, "graph", {"num_nodes": counts, "shared_ids": graph.shared_ids}, tensors, inputs
    )


def open_graph(path: PathLike, verify: bool = True) -> GraphData:
    """The saved data. Its edges are read and checked; the rest is paged in as it is used.

    `verify=False` skips the checksum of the contents, which reads the whole file once.
    """
    description, tensors = container.read(path, "graph", verify)
    try:
        values = container.from_tensor(tensors.pop("others")) | tensors
        graph = Graph(values.pop("edges"), **description, relations=values.pop("relations", None))
        if "sizes" in values:
            graph = Batch(graph, values.pop("sizes"))
        if isinstance(ids := values.get("node_ids"), list) and list in set(map(type, ids)):
            values["node_ids"] = [*map(_hashable, ids)]
        extras = {name[7:]: values.pop(name) for name in [*values] if name.startswith("extras.")}
        source = Source.restored(values.pop("source", None), Path(path))
        return GraphData(graph, **values, extras=extras, source=source)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, numpy.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} cannot be saved; use tensors, text and numbers")


def _hashable(name: Any) -> Any:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name
