"""A mesh, and the values of a signal at its sites. Each function returns its title and a note."""

from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from numpy import ndarray

from graphnn.graph import Mesh
from graphnn.ops import Signal
from graphnn.viz.graphs import EDGE, MISSING, NODE, as_array, scaled_colors
from graphnn.viz.scenes import seen

_MAX_WITH_TRIANGLES, _MAX_DOTS = 20_000, 200_000


def mesh_picture(ax: Axes, mesh: Mesh, facing: Any = None) -> tuple[str, str]:
    if mesh.num_sites > _MAX_WITH_TRIANGLES:
        return repr(mesh), _dots(ax, mesh, to_rgba_array([EDGE]), facing, 0.5)
    places, faces = seen(mesh, facing), mesh.level.triangles.faces
    faces = faces[places[faces, 2].sum(1).argsort()]  # the nearest are drawn last
    style = {"facecolors": NODE, "edgecolors": "#555555", "linewidths": 0.3}
    ax.add_collection(PolyCollection(places[faces, :2], **style))  # type: ignore[arg-type]
    _frame(ax, places)
    return repr(mesh), ""


def signal_picture(
    ax: Axes, signal: Signal, facing: Any = None, limits: tuple[float, float] | None = None
) -> tuple[str, str]:
    """Of its first sample. Three channels are red, green and blue, and others show their first."""
    grid, (samples, channels) = signal.grid, signal.shape[:2]
    if len(grid.size) != 2 or not samples * channels:
        raise ValueError(f"a signal to draw has two axes and a value, not {[*signal.shape]}")
    values = as_array(signal.dense()[0].double()).reshape(channels, -1).T
    is_present = as_array(Signal(grid, signal.values.new_ones(signal.values.shape)).dense()[0, 0])
    values = numpy.where(is_present.reshape(-1, 1), values, numpy.nan)
    if channels == 3:
        colors = _true_colors(values, limits)
    else:
        colors = scaled_colors(ax, values[:, 0], "viridis", limits=limits)
    notes = [f"sample 0 of {samples}"] * (samples > 1)
    notes += [f"channel 0 of {channels}"] * (channels not in (1, 3))
    if isinstance(grid, Mesh):
        notes.append(_dots(ax, grid, colors, facing, 1.5))
    else:
        ax.imshow(colors.reshape(*grid.size, 4))
        ax.set_axis_off()
    return f"a signal on {grid}", ", ".join(filter(None, notes))


def _true_colors(values: ndarray, limits: tuple[float, float] | None) -> ndarray:
    is_known = numpy.isfinite(values).all(1, keepdims=True)
    known = values[is_known[:, 0]]
    low, high = limits or (known.min(initial=0), known.max(initial=1))
    shares = numpy.pad(((values - low) / (high - low)).clip(0, 1), ((0, 0), (0, 1)), "constant")
    shares[:, 3] = 1
    return numpy.where(is_known, shares, to_rgba_array(MISSING))


def _dots(ax: Axes, mesh: Mesh, colors: ndarray, facing: Any, width: float) -> str:
    """Each is so many spacings wide."""
    places = seen(mesh, facing)
    shown = numpy.random.default_rng(0).permutation(len(places))[:_MAX_DOTS]
    shown = shown[places[shown, 2].argsort(kind="stable")]
    size = width * max(mesh.spacing) * (len(places) / len(shown)) ** 0.5
    fill = colors[shown] if len(colors) > 1 else colors
    where = {"offsets": places[shown, :2], "offset_transform": ax.transData, "units": "xy"}
    ax.add_collection(EllipseCollection(size, size, 0, facecolors=fill, linewidths=0, **where))  # type: ignore[arg-type]
    _frame(ax, places)
    return f"a part: {len(shown):,} sites" * (len(shown) < len(places))


def _frame(ax: Axes, places: ndarray) -> None:
    ax.update_datalim(places[:, :2])
    ax.set_aspect("equal")
    ax.set_axis_off()
    ax.autoscale_view()
