"""The kinds of node in a typed graph or a database, and the kinds of edge between them."""

from collections.abc import Mapping, Sequence
from typing import Any

import networkx
import numpy
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from graphnn.data import Database
from graphnn.graph.typed import EdgeKind, TypedGraph
from graphnn.viz.graphs import MARKED, MISSING, shortened

_MOST_KINDS, _MOST_NAMES = 60, 16  # of nodes that are drawn, and of edges that are named


def of_database(ax: Axes, database: Database, marked: str | None = None) -> str:
    """An arrow leads from a table to the one that it refers to."""
    notes = {}
    for name, table in database.tables.items():
        time = database.structure.times.get(name)
        notes[name] = f"{len(table):,} rows" + (f"\ntime: {shortened(time, 14)}" if time else "")
    _draw(ax, notes, [link[:3] for link in database.structure.links], marked)
    return f"{len(notes)} tables and {len(database.structure.links)} foreign keys"


def of_typed_graph(ax: Axes, graph: TypedGraph, marked: str | None = None) -> str:
    notes = {kind: f"{count:,} nodes" for kind, count in graph.num_nodes.items()}
    _draw(ax, notes, graph.edge_kinds, marked)
    return f"{len(notes)} kinds of node and {len(graph.edge_kinds)} of edge"


def _draw(
    ax: Axes, notes: Mapping[str, str], edges: Sequence[EdgeKind], marked: str | None
) -> None:
    if len(notes) > _MOST_KINDS:
        raise ValueError(f"a picture holds {_MOST_KINDS} kinds of node, and not {len(notes)}")
    places: Any = _places([*notes], edges)
    size = 8 if len(notes) <= 8 else 6.5
    boxes = {}
    for kind, note in notes.items():
        edge = MARKED if kind == marked else "0.4"
        style = {
            "boxstyle": "round",
            "facecolor": MISSING,
            "edgecolor": edge,
            "linewidth": 1 + (kind == marked),
        }
        text = f"{shortened(kind, 22)}\n{note}"
        boxes[kind] = ax.annotate(
            text, places[kind], size=size, ha="center", va="center", bbox=style
        )
    names: dict[tuple[str, str], list[str]] = {}
    for source, name, target in edges:
        names.setdefault((source, target), []).append(shortened(name, 16))
    for (source, target), own in names.items():
        start, end = places[source], places[target]
        if source == target:
            boxes[source].set_text(f"{boxes[source].get_text()}\n\u21bb {', '.join(own[:2])}")
            continue
        bend = 0.2 * ((target, source) in names)
        ends: dict[str, Any] = {
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
        }
        arrow = FancyArrowPatch(
            start,
            end,
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=10,
            color="0.5",
            zorder=4,
            **ends,
        )
        ax.add_patch(arrow)
        if len(names) <= _MOST_NAMES and not all(_goes_without_saying(n, target) for n in own):
            middle = (start + end) / 2 + bend / 2 * numpy.array([1, -1]) * (end - start)[::-1]
            label = "\n".join(own[:3]) + "\n..." * (len(own) > 3)
            behind = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.annotate(
                label, middle, size=size - 1, ha="center", va="center", bbox=behind, zorder=5
            )
    ax.set(xlim=(-1.3, 1.3), ylim=(-1.25, 1.25))
    ax.set_axis_off()


def _goes_without_saying(name: str, target: str) -> bool:
    """As `customer_id` does, on the way to `customers`."""
    return name.casefold().endswith("id") and name[:4].casefold() == target[:4].casefold()


def _places(kinds: list[str], edges: Sequence[EdgeKind]) -> dict[str, numpy.ndarray]:
    """Around a circle, in the order that makes the arrows shortest."""
    graph = networkx.Graph([(a, b) for a, _, b in edges if a != b])
    graph.add_nodes_from(kinds)
    angles = 2 * numpy.pi * numpy.arange(len(kinds)) / max(len(kinds), 1)
    points = numpy.column_stack([numpy.sin(angles), numpy.cos(angles)])
    order = [*networkx.dfs_preorder_nodes(graph)]

    def length(order: list[str]) -> float:
        at = dict(zip(order, points, strict=True))
        return sum(float(numpy.hypot(*(at[a] - at[b]))) for a, b in graph.edges)

    for kind in kinds * (len(kinds) <= 20) * 3:
        others = [each for each in order if each != kind]
        order = min(([*others[:at], kind, *others[at:]] for at in range(len(order))), key=length)
    return dict(zip(order, points, strict=True))
