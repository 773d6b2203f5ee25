"""One function that chooses the picture for whatever it is given."""

import textwrap
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from graphnn.data import Database, GraphData, Links, Molecules, TableTask, TypedData
from graphnn.data.coercion import as_data
from graphnn.graph import Graph, Mesh, TypedGraph, as_graph
from graphnn.inspection.explanation import graphs_of
from graphnn.nn import SparseLinear
from graphnn.ops import Signal
from graphnn.runtime.extras import require_extra
from graphnn.training import Attribution, Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw(
    thing: Any, *inputs: Any, ax: "Axes | None" = None, title: str | None = None, **options: Any
) -> "Axes":
    """Draw `thing` on `ax`, or in a new figure, and return the axes.

    | `thing` | Picture | Options |
    |---|---|---|
    | a `Graph`, `edge_index` or `GraphData` | nodes and edges, laid out by its kind | below |
    | a layer or model, then its inputs | the graph that it runs on | `step`, and below |
    | an `MLP`, or a `Sequential` of `Linear` layers | all its layers, with their weights | |
    | a `Mesh`; a `Signal` | its triangles; the values at its sites | `facing`, `limits` |
    | SMILES or an RDKit molecule | its atoms and bonds | `colors`, a number per atom |
    | a bool tensor | the receptive field that it marks | |
    | a float matrix [queries, keys] | attention weights | `labels` |
    | an `Attribution` | its molecule or graph: red raises the output, and blue lowers it | |
    | a `Database`, typed graph or `HeteroData` | its kinds of node and of edge | |
    | a `Report` | training curves | |

    Of a large graph only a part is drawn, and the title says so.

    Args:
        labels: text for each node.
        colors: a class, flag or number for each node.
        limits: the numbers at the ends of the colour scale, so that pictures can share one.
        facing: the direction (x, y, z) from which a surface is seen.
        weights: [E] or [E, heads], such as attention, shown by the edges' width and colour.
        positions: [N, 2].
        around: the node to draw the part around.
        step: which of the model's rounds of message passing to draw, from 0.
    """
    require_extra("matplotlib", "pictures")
    from matplotlib import pyplot, rc_context

    from graphnn.viz import charts, sites

    is_new = ax is None
    ax = ax or pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
    try:
        with rc_context({"text.parse_math": False, "text.usetex": False}):
            if inputs and not callable(thing):
                raise TypeError("only a layer or a model takes inputs; options go by name")
            if isinstance(thing, Report):
                name, part = charts.curves(ax, thing, **options), ""
            elif isinstance(thing, Mesh):
                name, part = sites.mesh_picture(ax, thing, **options)
            elif isinstance(thing, Signal):
                name, part = sites.signal_picture(ax, thing, **options)
            elif isinstance(thing, Tensor) and thing.dtype == torch.bool:
                name, part = charts.field(ax, thing, **options), ""
            elif isinstance(thing, Tensor) and thing.is_floating_point():
                name, part = charts.attention(ax, thing, **options), ""
            else:
                name, part = _nodes_and_edges(ax, thing, inputs, options)
    except BaseException:
        if is_new:
            pyplot.close(ax.figure)  # type: ignore[arg-type]
        raise
    lines = filter(None, [*(textwrap.wrap(name, 50) if title is None else [title]), part])
    ax.set_title("\n".join(lines), fontsize=10, parse_math=False, usetex=False)
    return ax


def _nodes_and_edges(ax: "Axes", thing: Any, inputs: Any, options: Any) -> tuple[str, str]:
    from graphnn.viz import attributions, graphs, molecules, schemas, stacks

    if hasattr(thing, "edge_types") and hasattr(thing, "metadata"):
        thing = TypedData.from_pyg(thing)
    marked = {"marked": thing.kind} if isinstance(thing, TableTask | TypedData) else {}
    if isinstance(thing, Database | TableTask):
        database = thing.database if isinstance(thing, TableTask) else thing
        return schemas.of_database(ax, database, **marked, **options), ""
    if isinstance(thing, TypedGraph | TypedData):
        typed = thing.graph if isinstance(thing, TypedData) else thing
        return schemas.of_typed_graph(ax, typed, **marked, **options), ""
    if isinstance(thing, Links):
        thing = thing.nodes
    if isinstance(thing, Attribution):
        return attributions.picture(ax, thing, **options)
    if isinstance(thing, Molecules) and len(thing) == 1:
        thing = thing.smiles[0]
    if isinstance(thing, str) or hasattr(thing, "GetAtoms"):
        return molecules.molecule(ax, thing, **options), ""
    if not inputs and (layers := stacks.linear_layers(thing)):
        graph, style, note = stacks.joined(layers)
        part = graphs.graph_picture(ax, graph, **style | options)
        return f"{len(layers)} layer(s)", note or part
    if hasattr(thing, "is_node_attr"):
        thing = as_data(thing, "node")
    if isinstance(thing, GraphData):
        thing, options = thing.graph, _styled(thing) | options
    elif callable(thing):
        thing, options = _of_layer(thing, inputs, options)
    elif not isinstance(thing, Graph | Tensor | list):
        raise TypeError(f"a {type(thing).__name__} cannot be drawn; see help(graphnn.draw)")
    sized = [
        options[name] for name in ("labels", "colors", "positions") if options.get(name) is not None
    ]
    graph = as_graph(thing, len(sized[0]) if sized else None)
    return repr(graph), graphs.graph_picture(ax, graph, **options)


def _styled(data: GraphData) -> dict[str, Any]:
    style: dict[str, Any] = {"labels": data.node_ids}
    if data.y is not None and data.y.shape in ((data.graph.num_dst,), (data.graph.num_dst, 1)):
        style |= {"colors": data.y.flatten(), "class_names": data.class_names}
    return style


def _of_layer(layer: Any, inputs: Any, options: dict[str, Any]) -> tuple[Graph, dict[str, Any]]:
    if not inputs and isinstance(getattr(layer, "graph", None), Graph):
        is_linear = isinstance(layer, torch.nn.Linear | SparseLinear)
        return layer.graph, ({"weights": layer.weight.flatten()} if is_linear else {}) | options
    if not inputs:
        raise ValueError("this layer's graph depends on its input: draw(layer, x)")
    found, step = graphs_of(layer, *inputs), options.pop("step", 0)
    if not -len(found) <= step < len(found):
        raise ValueError(
            f"there is no step {step} among {len(found)}; torch's own layers need graphnn.lift"
        )
    return found[step], options
