"""Numbers by which a model knows a row again, whatever the order of the data."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.graph.pairing import undirected

_ROUNDS = 12
_CHUNK_NUMBERS = 1 << 24


def name_keys(data: GraphData, nodes: Tensor) -> ndarray:
    """uint64, from each node's id, or else from its position."""
    ids = range(data.graph.num_dst) if data.node_ids is None else data.node_ids
    return _hashed(str(ids[node]).encode() for node in nodes.tolist())


def id_keys(ids: ndarray) -> ndarray:
    """uint64, from ids that may repeat."""
    import pandas

    codes, different = pandas.factorize(ids)
    return _hashed(str(name).encode() for name in different.tolist())[codes]


def content_keys(values: Tensor, rows: Tensor | None = None) -> ndarray:
    """uint64, from the numbers in each of these rows."""
    values = values.detach().to_dense()
    rows = torch.arange(len(values), device="cpu") if rows is None else rows
    keys = [numpy.zeros(0, numpy.uint64)]
    for part in rows.split(max(_CHUNK_NUMBERS // max(values.shape[1:].numel(), 1), 1)):
        chunk = values.index_select(0, part.to(values.device)).cpu()
        keys.append(_hashed(chunk.reshape(len(part), values.shape[1:].numel()).float().numpy()))
    return numpy.concatenate(keys)


def unique_or_zero(keys: ndarray) -> ndarray:
    """What several rows share identifies none of them."""
    _, groups, counts = numpy.unique(keys, return_inverse=True, return_counts=True)
    return keys * (counts[groups] == 1)


def graph_keys(graphs: GraphSet, is_rough: bool = False) -> ndarray:
    """uint64: Weisfeiler-Lehman hashes, which no numbering of a graph's nodes changes.

    Different graphs that share one count as the same, which can only make a test set smaller.
    Rough ones overlook directions, loops, repeated edges and the edges' data.
    """
    edges = (undirected(graphs.graph) if is_rough else graphs.graph).endpoints().long().numpy()
    sources, targets = edges[:, edges[0] != edges[1]] if is_rough else edges
    colours = numpy.ones(graphs.graph.num_nodes, numpy.uint64)
    marks = numpy.ones(len(sources), numpy.uint64)
    for name, values in (graphs.stored | _own_node_fields(graphs)).items():
        if name not in ("edge_attr", "edge_weight"):
            colours += mixed(content_keys(values))
        elif not is_rough:
            marks += mixed(content_keys(values))
    for _ in range(_ROUNDS):
        heard = _summed(mixed(colours[sources] + marks), targets, len(colours))
        colours = mixed(mixed(colours) + heard)
    return _summed(colours, graphs.graph.membership().edge_index[1].numpy(), len(graphs))


def packed(keys: ndarray) -> str:
    """As text, for a model's file."""
    return base64.b64encode(keys.astype("<u8").tobytes()).decode()


def unpacked(text: str) -> ndarray:
    return numpy.frombuffer(base64.b64decode(text), "<u8")


def _own_node_fields(graphs: GraphSet) -> dict[str, Tensor]:
    """Such as `pos`, which may be all that tells two graphs apart."""
    if not graphs.originals:
        return {}
    fields = [item.to_dict() for item in graphs.originals]
    sizes = graphs.graph.membership().in_degree().tolist()
    return {
        name: torch.cat([own[name] for own in fields])
        for name in sorted(fields[0].keys() - {"x", "y", "edge_index", "edge_attr", "edge_weight"})
        if all(
            _fits(own.get(name), fields[0][name], size)
            for own, size in zip(fields, sizes, strict=True)
        )
    }


def _fits(values: Any, first: Any, num_nodes: int) -> bool:
    return isinstance(values, Tensor) and values.shape == (num_nodes, *first.shape[1:])


def _hashed(rows: Iterable[Any]) -> ndarray:
    import xxhash

    return numpy.fromiter(map(xxhash.xxh3_64_intdigest, rows), numpy.uint64)


def mixed(keys: ndarray) -> ndarray:
    keys = keys * numpy.uint64(0x9E3779B97F4A7C15)
    return keys ^ (keys >> numpy.uint64(29))


def _summed(keys: ndarray, owners: ndarray, count: int) -> ndarray:
    totals = numpy.zeros(count, numpy.uint64)
    numpy.add.at(totals, owners, keys)
    return totals
