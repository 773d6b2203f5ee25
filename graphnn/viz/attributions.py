"""An attribution on its molecule or graph, with one scale of colours for nodes and edges."""

from typing import Any

import numpy
from matplotlib.axes import Axes

from graphnn.training.attribution import Attribution
from graphnn.viz import graphs, molecules


def picture(ax: Axes, found: Attribution, **options: Any) -> tuple[str, str]:
    """Returns its title, and a note on what is shown."""
    name = f"what raises {graphs.shortened(found.target, 30)}"
    edges = found.edges if found.smiles is None else found.bonds
    values = numpy.concatenate([graphs.as_array(found.nodes), graphs.as_array(edges)])
    fill, strokes = numpy.split(graphs.signed_colors(ax, values), [len(found.nodes)])
    strength = abs(graphs.as_array(edges)) / (abs(values).max(initial=0) or 1)
    lines = graphs.Lines(strokes, 1.2 + 2.8 * strength)
    if found.smiles is not None:
        return name, molecules.molecule(ax, found.smiles, fill=fill, lines=lines, **options)
    if found.node is not None and found.node_ids:
        name += f" at node {graphs.shortened(found.node_ids[found.node], 20)}"
    style: dict[str, Any] = {"labels": found.node_ids, "around": found.node} | options
    return name, graphs.graph_picture(ax, found.graph, fill=fill, lines=lines, **style)
