"""Pairs of the user's ids, as questions about some links."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.linking.evidence import Asked
from graphnn.data.linking.links import Links, Side
from graphnn.data.readers.formats import open_table, path_of
from graphnn.data.schema.spelling import listed, name_key
from graphnn.data.schema.times import holds_times, times_in
from graphnn.data.typed.records import Ids, Records

if TYPE_CHECKING:
    import pandas


def asked_about(links: Links, pairs: Any) -> tuple[Asked, Tensor | None]:
    """With the pairs' own features. `pairs` is a table or a list; None stands for the links."""
    if pairs is None:
        asked, encoded = links.asked(numpy.arange(len(links))), links.encoded
    else:
        table, ends, time = pair_table(links, pairs)
        sides = zip((links.sources, links.targets), ends, strict=True)
        sources, targets = (nodes_named(links, side, table.frame[at]) for side, at in sides)
        times = None if links.times is None else _times(links, table, time)
        asked, encoded = Asked(sources, targets[:, None], times), links.encode(table)
    rows = torch.arange(len(asked.sources), device="cpu")
    return asked, None if encoded is None else encoded.rows(rows)


def pair_table(links: Links, pairs: Any) -> tuple[Records, list[int], int | None]:
    """With the positions of its ends and of any time: by the links' own names, or else in turn."""
    import pandas

    is_table = path_of(pairs) is not None or hasattr(pairs, "columns")
    if not is_table:
        rows = pairs.tolist() if hasattr(pairs, "tolist") else [*pairs]
        widths = {len(row) if isinstance(row, tuple | list) else 0 for row in rows}
        if len(widths) > 1 or not widths <= {2, 2 + (links.times is not None)}:
            raise ValueError("each pair is (source, target), or with times (source, target, time)")
        pairs = pandas.DataFrame(rows, columns=range(max(widths, default=2)), dtype=object)
        pairs = pairs.infer_objects()
    edges = links.schema.edges
    usual = [own for own in (edges and edges.ends, ("source", "target")) if own]

    def named_ends(cells: Any) -> list[int] | None:
        keys = [*map(_without_id, cells)]
        wanted = ([*map(_without_id, own)] for own in usual)
        return next(([*map(keys.index, own)] for own in wanted if {*own} <= {*keys}), None)

    table = open_table(pairs, named_ends, None if edges and edges.ends else False)
    ends = named_ends(table.names)
    if ends is None and (len(table.names) < 2 or (table.has_header and len(table.names) > 2)):
        raise ValueError(f"{table.origin} needs the columns {listed([*usual[0]])}")
    frame = table.read(text=(), whole=(ends or [0, 1]) if path_of(pairs) else ())
    if not table.has_header:
        table.names[:2] = "source", "target"
    records, ends = Records(frame, table.sheet(frame)), ends or [0, 1]
    return (
        records,
        ends,
        None if links.times is None else _time_column(links, records, ends, table.has_header),
    )


def _without_id(name: str) -> str:
    return name_key(name).removesuffix("id")


def _time_column(links: Links, pairs: Records, ends: list[int], has_header: bool) -> int | None:
    others = {at: cells for at, cells in enumerate(pairs.sheet.cells) if at not in ends}
    usual = {name_key(name) for name, role in links.roles.items() if role == "time"}
    found = [at for at, cells in others.items() if name_key(cells.name) in usual or not has_header]
    found = found or [at for at, cells in others.items() if holds_times(cells)]
    if len(found) > 1:
        raise ValueError(f"{pairs.sheet.origin} needs one column of times, called as the links' is")
    return found[0] if found else None


def nodes_named(links: Links, side: Side, names: "pandas.Series | pandas.Index") -> ndarray:
    """Their positions. One that is not among the links counts as a node without any."""
    ids = Ids.of(names)
    if (ids.codes < 0).any():
        raise ValueError(f"the id at position {ids.codes.argmin()} is empty")
    places = ids.places_among(side.ids)
    if new := ids.names[places < 0].tolist():
        warnings.warn(
            f"{len(new)} id(s) are not among the links, and count as nodes without any: "
            f"{listed(new, 4)}",
            stacklevel=2,
        )
    return numpy.append(side.nodes, links.nodes.graph.num_nodes)[places[ids.codes]]


def _times(links: Links, table: Records, at: int | None) -> ndarray:
    if at is None or not len(table):
        return numpy.full(len(table), links.next_moment)
    times, are_dates = times_in(cells := table.cells(at))
    if (is_faulty := numpy.isnan(times) | (are_dates != links.has_dates)).any():
        raise cells.error(is_faulty.argmax(), "is no time like those of the links")
    return times
