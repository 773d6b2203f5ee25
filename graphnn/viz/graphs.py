"""Nodes as dots and edges as lines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from numpy import ndarray

from graphnn.graph import Graph
from graphnn.viz.scenes import Scene, scene_of

NODE, EDGE, MARKED, MISSING = "#c6dbef", "#7f7f7f", "#fd8d3c", "#eeeeee"
_MAX_ARROWS, _MAX_LABELS, _MAX_LEGEND, _LABEL_LENGTH = 300, 60, 10, 14

Limits = tuple[float, float] | None


class Lines(NamedTuple):
    """The RGBA and the width of each edge or bond."""

    colors: ndarray
    widths: ndarray


def graph_picture(
    ax: Axes, graph: Graph, labels: Sequence[Any] | None = None, colors: Any = None,
    weights: Any = None, positions: Any = None, around: int | None = None,
    class_names: Sequence[str] | None = None, fill: Any = None, lines: Lines | None = None,
    limits: Limits = None,
) -> str:  # fmt: skip
    """Returns a note on what is shown, if that is not all. `fill` is each node's own RGBA."""
    for name, rows in {"labels": labels, "colors": colors, "positions": positions}.items():
        if rows is not None and len(rows) != graph.num_src:
            raise ValueError(f"{name} has {len(rows)} rows, which does not fit {graph}")
        if rows is not None and graph.is_bipartite and not graph.shared_ids:
            raise ValueError(f"{name} needs one node set, and {graph} has two")
    if around is not None and not 0 <= around < graph.num_dst:
        raise ValueError(f"around={around} is not a node of {graph}")
    scene = scene_of(graph, around, None if positions is None else as_array(positions)[:, :2])
    is_labelled = len(scene.nodes) <= _MAX_LABELS and (labels is not None or graph.grids is None)
    size = (
        17
        if is_labelled and len(scene.nodes) <= 24 and not scene.is_in_a_row
        else 12
        if is_labelled
        else 6
    )
    strokes, widths = _edge_style(ax, graph, scene, weights)
    if lines is not None:
        strokes, widths = (each[scene.edges] for each in lines)
    fill = to_rgba_array([NODE] * len(scene.nodes)) if fill is None else fill[scene.nodes]
    if colors is not None:
        fill = node_colors(ax, as_array(colors), class_names, limits)[scene.nodes]
    elif scene.has_entries:
        fill[:], fill[scene.lines[1]] = to_rgba_array(MISSING), strokes
    elif graph.grids is not None and len(numpy.unique(scene.lines[0])) == len(scene.edges):
        fill[:] = to_rgba_array(MISSING)
        fill[scene.lines[0]], fill[scene.lines[1]] = strokes, to_rgba_array("black")
        size, widths = 9, widths / 2
    dots(ax, scene.points, fill, size)
    if is_labelled:
        for point, node, color in zip(scene.points, scene.nodes, fill, strict=True):
            text = shortened(node if labels is None else labels[node], _LABEL_LENGTH)
            write_on_dot(ax, point, text, color, size)
    _draw_edges(ax, scene, size, strokes, widths, weights is None and lines is None)
    _frame(ax, scene)
    total = graph.num_src + graph.num_dst if scene.is_two_sets else graph.num_dst
    if (len(scene.nodes), len(scene.edges)) == (total, graph.num_edges):
        return ""
    is_cut = len(scene.nodes) < total and not scene.has_entries
    nodes = f"{len(scene.nodes)} of {total:,} nodes, " * is_cut
    return f"a part: {nodes}{len(scene.edges):,} of {graph.num_edges:,} edges"


def node_colors(
    ax: Axes, values: ndarray, class_names: Sequence[str] | None = None, limits: Limits = None
) -> ndarray:
    """RGBA for flags, classes or numbers. The last two get a legend or a colour bar."""
    if values.dtype == bool:
        return to_rgba_array([MISSING, MARKED])[values.astype(int)]
    if values.dtype.kind == "f":
        return scaled_colors(ax, values, "YlOrRd", limits=limits)
    kinds, ids = numpy.unique(values, return_inverse=True)
    palette = 0.4 + 0.6 * colormaps["tab10"](numpy.arange(len(kinds)) % 10)
    names = [str(kind) for kind in kinds]
    if values.dtype.kind in "iu":
        palette[kinds < 0] = to_rgba_array(MISSING)
        names = ["unknown" if k < 0 else class_names[k] if class_names else str(k) for k in kinds]
    if 1 < len(kinds) <= _MAX_LEGEND:
        keys = [Line2D([], [], marker="o", ls="", color=color, mec="#555555") for color in palette]
        ax.legend(
            keys,
            [shortened(name, 24) for name in names],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            fontsize=8,
            frameon=False,
        )
    return palette[ids]


def dots(ax: Axes, points: ndarray, fill: Any, size: float) -> None:
    x, y = points.T
    ax.scatter(
        x, y, s=size**2, c=fill, edgecolors="#555555", linewidths=0.5, zorder=3, clip_on=False
    )


def write_on_dot(ax: Axes, point: ndarray, text: str, fill: Any, size: float) -> None:
    is_dark = to_rgba_array(fill)[0, :3].mean() < 0.45 and len(text) <= 3
    ink = "white" if is_dark else "black"
    ax.text(
        point[0], point[1], text, ha="center", va="center", fontsize=size / 2, color=ink, zorder=4
    )


def as_array(values: Any) -> ndarray:
    if not isinstance(values, torch.Tensor):
        return numpy.asarray(values)
    return (values.double() if values.is_floating_point() else values).numpy(force=True)


def shortened(label: Any, length: int) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text if len(text) <= length else text[: length - 1] + "\u2026"


def signed_colors(ax: Axes, values: ndarray) -> ndarray:
    """RGBA in which 0 is grey, with a colour bar."""
    reach = abs(values).max(initial=0) or 1
    return scaled_colors(ax, numpy.append(values, [-reach, reach]), "coolwarm")[:-2]


def scaled_colors(
    ax: Axes, values: ndarray, palette: str, from_zero: bool = False, limits: Limits = None
) -> ndarray:
    known = values[numpy.isfinite(values)]
    low, high = limits or ((known.min(), known.max()) if known.size else (0, 1))
    if low < 0 < high or (from_zero and low < 0):
        reach = max(-low, high)
        palette, (low, high) = "coolwarm", limits or (-reach, reach)
    scale = ScalarMappable(
        Normalize(min(low, 0) if from_zero else low, high),
        colormaps[palette].with_extremes(bad=MISSING),
    )
    ax.figure.colorbar(scale, ax=ax, shrink=0.6, aspect=25).ax.tick_params(labelsize=8)
    return scale.to_rgba(values)


def _edge_style(ax: Axes, graph: Graph, scene: Scene, weights: Any) -> tuple[ndarray, ndarray]:
    """Each line's colour and width: by its weight, else by its relation, which picks a weight."""
    count = len(scene.edges)
    if weights is not None:
        values = as_array(weights).astype(float)
        if values.shape[:1] != (graph.num_edges,):
            raise ValueError(f"weights has shape {list(values.shape)}, for {graph.num_edges} edges")
        sources, targets = scene.nodes[scene.lines]
        is_matrix = getattr(graph, "is_complete", False)  # then only a corner may have been listed
        values = values[targets * graph.num_src + sources if is_matrix else scene.edges]
        values = values.mean(tuple(range(1, values.ndim)))
        strength = numpy.nan_to_num(abs(values))
        return scaled_colors(ax, values, "GnBu", True), 0.4 + 2.6 * strength / (
            strength.max(initial=0) or 1
        )
    if (relations := graph.relation_ids()) is not None:
        kinds = relations.numpy(force=True)[scene.edges]
        return colormaps["tab10" if kinds.max(initial=0) < 10 else "tab20"](kinds % 20), numpy.full(
            count, 1.4
        )
    return to_rgba_array([EDGE] * count), numpy.full(count, 0.9 if count < 150 else 0.4)


def _draw_edges(
    ax: Axes, scene: Scene, size: float, colors: ndarray, widths: ndarray, is_plain: bool
) -> None:
    pairs = [*map(tuple, scene.lines.T.tolist())]
    present, ends = set(pairs), scene.points[scene.lines.T]
    is_loop = scene.lines[0] == scene.lines[1]
    is_undirected = is_plain and not scene.is_in_a_row and all(p[::-1] in present for p in pairs)
    for point, color, width in zip(ends[is_loop, 0], colors[is_loop], widths[is_loop], strict=True):
        ring = {"boxstyle": "circle,pad=0.15", "fc": "none", "ec": color, "lw": width}
        ax.annotate(
            " ",
            point,
            (0, 0.65 * size),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=size / 2,
            bbox=ring,
            zorder=2,
        )
    if is_undirected or scene.is_two_sets or len(pairs) > _MAX_ARROWS:
        ax.add_collection(LineCollection([*ends], colors=colors, linewidths=widths, zorder=1))
        return
    for at in (~is_loop).nonzero()[0]:
        source, target = pairs[at]
        bend = 0.15 * ((target, source) in present)
        if scene.is_in_a_row and abs(target - source) > 1:
            bend = 0.5
        arrow = FancyArrowPatch(
            *ends[at], arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", mutation_scale=8,
            shrinkA=size / 2, shrinkB=size / 2, color=colors[at], linewidth=widths[at], zorder=1,
        )  # fmt: skip
        ax.add_patch(arrow)


def _frame(ax: Axes, scene: Scene) -> None:
    ax.set_axis_off()
    ax.margins(0.08, 0.14 if (scene.lines[0] == scene.lines[1]).any() else 0.08)  # room for loops
    if scene.is_to_scale:
        ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
