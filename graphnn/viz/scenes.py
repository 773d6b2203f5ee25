"""Which nodes and edges of a graph to show, and where."""

from dataclasses import dataclass, replace
from typing import Any

import networkx
import numpy
import torch
from numpy import ndarray

from graphnn.graph import Graph, Mesh
from graphnn.graph.levels import Packed
from graphnn.graph.meshes.surface import Surface, unit
from graphnn.graph.structured.bands import Band

MAX_NODES, PART_NODES, MAX_EDGES = 150, 60, 1_500
MAX_IN_ROW, PATCH = 12, 8
_MAX_LISTED = 2_000_000


@dataclass
class Scene:
    """Dots, each a node, and lines between dots, each an edge. Two node sets have separate dots."""

    points: ndarray  # [dots, 2]
    nodes: ndarray  # [dots], each one's id among the sources or among the targets
    lines: ndarray  # [2, L], dots
    edges: ndarray  # [L], edge ids
    is_two_sets: bool = False
    is_in_a_row: bool = False
    is_to_scale: bool = True
    has_entries: bool = False  # the lines end at the entries of one target's kernel


def scene_of(graph: Graph, around: int | None, positions: ndarray | None) -> Scene:
    if isinstance(graph, Band) and graph.num_edges > _MAX_LISTED:
        sizes = (min(count, MAX_IN_ROW) for count in (graph.num_src, graph.num_dst))
        graph, around = Band(*sizes, graph.least, graph.most, graph.is_bipartite), None  # type: ignore[call-arg, arg-type]
    edges = graph.endpoints().numpy(force=True)
    if graph.grids is not None and positions is None:
        is_scattered = any(isinstance(sites, Mesh) for sites in graph.grids)
        return (_on_a_mesh if is_scattered else _between_grids)(graph, edges, around)
    if graph.is_bipartite:
        return _two_columns(graph, edges, around)
    is_ordered = isinstance(graph, Band | Packed) and positions is None
    nodes = _run(graph.num_dst, around) if is_ordered else _neighbourhood(graph, edges, around)
    lines, kept = _among(edges, nodes, nodes)
    if positions is not None:
        return Scene(positions[nodes], nodes, lines, kept)
    if is_ordered and not getattr(graph, "is_complete", False):
        return Scene(numpy.stack([nodes, 0 * nodes], 1) * 1.0, nodes, lines, kept, is_in_a_row=True)
    shape = networkx.DiGraph()
    shape.add_nodes_from(range(len(nodes)))
    shape.add_edges_from(lines.T[lines[0] != lines[1]].tolist())
    is_layered = shape.size() > 0 and networkx.is_directed_acyclic_graph(shape)
    if is_layered and len(nodes) > MAX_IN_ROW:  # a list of undirected pairs is often acyclic too
        is_layered = networkx.is_branching(shape) or networkx.is_branching(shape.reverse())
    place = _layers(shape) if is_layered else _springs(shape.to_undirected())
    points = numpy.array([place[dot] for dot in range(len(nodes))], float).reshape(-1, 2)
    return Scene(points, nodes, lines, kept, is_to_scale=not is_layered)


def _run(count: int, around: int | None, length: int = MAX_IN_ROW) -> ndarray:
    start = max(min((around or 0) - length // 2, count - length), 0)
    return numpy.arange(start, min(start + length, count))


def _among(edges: ndarray, sources: ndarray, targets: ndarray) -> tuple[ndarray, ndarray]:
    """The edges between these sorted nodes, as positions in them, and their ids."""
    kept = (numpy.isin(edges[0], sources) & numpy.isin(edges[1], targets)).nonzero()[0][:MAX_EDGES]
    return numpy.stack(
        [sources.searchsorted(edges[0, kept]), targets.searchsorted(edges[1, kept])]
    ), kept


def _neighbourhood(graph: Graph, edges: ndarray, around: int | None) -> ndarray:
    """All of a small graph; else the nodes nearest to `around`, with a few neighbours of each."""
    if graph.num_dst <= MAX_NODES:
        return numpy.arange(graph.num_dst)
    forms = [[part.numpy(force=True) for part in g.csr()[:2]] for g in (graph, graph.reversed())]
    found = [around if around is not None else int(edges[1, 0]) if edges.size else 0]
    spare = iter(range(graph.num_dst))
    for at in range(PART_NODES):
        if at == len(found):
            found.append(next(node for node in spare if node not in found))
        most = 8 if at else PART_NODES // 3
        for starts, others in forms:
            near = others[starts[found[at]] : starts[found[at] + 1]][:most].tolist()
            found += [node for node in dict.fromkeys(near) if node not in found]
    return numpy.sort(found[:PART_NODES])


def _two_columns(graph: Graph, edges: ndarray, around: int | None) -> Scene:
    targets = _run(graph.num_dst, around)
    sources = numpy.arange(graph.num_src)
    if len(sources) > MAX_IN_ROW:  # those that reach the targets come first
        is_used = numpy.isin(sources, edges[0, numpy.isin(edges[1], targets)])
        sources = numpy.sort((~is_used).argsort(kind="stable")[:MAX_IN_ROW])
    columns = [
        numpy.stack([numpy.full(len(ids), side), (len(ids) - 1) / 2 - numpy.arange(len(ids))], 1)
        for side, ids in enumerate((sources, targets))
    ]
    return _two_sets(columns, sources, targets, *_among(edges, sources, targets), False)


def _between_grids(graph: Any, edges: ndarray, around: int | None) -> Scene:
    """The two grids side by side, with the edges into a few targets whose windows lie apart."""
    places = [torch.stack(grid.coordinates(), 1).numpy(force=True) for grid in graph.grids]
    degree = numpy.bincount(edges[1], minlength=graph.num_dst)
    if not graph.num_dst:
        return _two_columns(graph, edges, None)
    centre = places[1][int(degree.argmax()) if around is None else around]
    is_near = (places[1][:, :-2] == centre[:-2]).all(1) & (places[1][:, 0] == centre[0])
    for axis in (-1, -2)[: len(centre) - 1]:
        is_near &= numpy.isin(
            places[1][:, axis], _run(graph.grids[1].size[axis], centre[axis], PATCH)
        )
    targets = is_near.nonzero()[0]
    sources = numpy.unique(edges[0, is_near[edges[1]]])
    if graph.num_src <= MAX_NODES:
        sources = numpy.arange(graph.num_src)
    lines, kept = _among(
        edges, sources, _apart(edges, targets, degree, around) if len(centre) > 2 else targets
    )
    lines[1] = targets.searchsorted(edges[1, kept])
    left, right = (
        _flattened(all_places[ids])
        for all_places, ids in zip(places, (sources, targets), strict=True)
    )
    if len(centre) == 2:
        right = (
            right * [numpy.ptp(left[:, 0]) / max(numpy.ptp(right[:, 0]), 1), 1] + [0, 3]
            if len(left)
            else right
        )
    else:
        right[:, 0] += left[:, 0].max(initial=0) - right[:, 0].min() + 3
    return _two_sets([left, right], sources, targets, lines, kept, True)


def seen(mesh: Mesh, facing: Any = None) -> ndarray:
    """[N, 3]: to the right, up, and towards a viewer who looks from the direction `facing`."""
    level: Any = mesh.level
    if not isinstance(level, Surface):
        return level.points @ level.axes.T @ numpy.array([[0, -1, 0], [1, 0, 0]])
    front = level.normals.mean(0) if facing is None else numpy.array(facing, float)
    if front.shape != (3,) or (facing is not None and not front.any()):
        raise ValueError(f"facing is a direction (x, y, z), not {facing}")
    front = level.basis[0] if facing is None and front @ front < 0.3 else unit(front)
    right = numpy.cross(level.basis[2], front)
    right = unit(right) if right @ right > 1e-12 else level.basis[1]
    return level.points @ numpy.stack([right, numpy.cross(front, right), front], axis=1)


def _on_a_mesh(graph: Any, edges: ndarray, around: int | None) -> Scene:
    """One target's kernel, by default in the middle, among the sources that it reads."""
    source, target = graph.grids
    if not (isinstance(source, Mesh) and isinstance(target, Mesh)):
        return _two_columns(graph, edges, around)
    if around is None:
        middle = (numpy.array(target.size) - 1) / 2
        around = int(numpy.square(target.level.chart - middle).sum(1).argmin())
    facing = target.level.normals[around] if isinstance(target.level, Surface) else None
    places, centre = seen(source, facing), seen(target, facing)[[around]]
    nearest = numpy.square(places - centre).sum(1).argsort()[: PART_NODES // 2]
    kept = numpy.flatnonzero(edges[1] == around)
    sources = numpy.union1d(nearest, edges[0, kept])
    entries = numpy.unique(graph.relation_ids().numpy(force=True)[kept], return_inverse=True)[1]
    shares = numpy.zeros((entries.max(initial=-1) + 1, len(kept)))
    shares[entries, numpy.arange(len(kept))] = graph.weights().numpy(force=True)[kept]
    points = [places[sources, :2], shares @ places[edges[0, kept], :2]]
    lines = numpy.stack([sources.searchsorted(edges[0, kept]), entries])
    scene = _two_sets(points, sources, numpy.full(len(shares), around), lines, kept, True)
    return replace(scene, has_entries=True)


def _apart(edges: ndarray, targets: ndarray, degree: ndarray, around: int | None) -> ndarray:
    if around is not None:
        return numpy.array([around])
    fullest = targets[degree[targets] >= 0.75 * degree[targets].max()]
    first, last = (edges[0, edges[1] == target] for target in fullest[[0, -1]])
    return fullest[:1] if numpy.isin(first, last).any() else fullest[[0, -1]]


def _flattened(places: ndarray) -> ndarray:
    """Columns go right and rows down, centred. Slices of a volume are shifted a little."""
    depth, row, column = numpy.pad(places[:, 1:], ((0, 0), (4 - places.shape[1], 0))).T
    points = numpy.stack([column + 0.25 * depth, 0.25 * depth - row], 1)
    return points - (points.max(0) + points.min(0)) / 2 if len(points) else points


def _two_sets(
    points: list[ndarray], sources: ndarray, targets: ndarray, lines: ndarray, kept: ndarray,
    is_to_scale: bool,
) -> Scene:  # fmt: skip
    lines[1] += len(sources)
    nodes = numpy.concatenate([sources, targets])
    return Scene(numpy.vstack(points), nodes, lines, kept, True, is_to_scale=is_to_scale)


def _layers(dag: networkx.DiGraph) -> dict[int, tuple[float, float]]:
    """Roots at the top, leaves side by side, and each other node above its children's middle."""
    down = dag if networkx.is_branching(dag) else dag.reverse()
    depths = {
        n: at for at, nodes in enumerate(networkx.topological_generations(down)) for n in nodes
    }
    if not networkx.is_branching(down):
        return networkx.multipartite_layout(
            dag, dict(enumerate(networkx.topological_generations(dag)))
        )
    across: dict[int, float] = {}
    leaves = iter(range(len(dag)))
    for root in (node for node in down if not depths[node]):
        for node in networkx.dfs_postorder_nodes(down, root):
            below = [across[child] for child in down[node]]
            across[node] = sum(below) / len(below) if below else next(leaves)
    return {node: (across[node], -depths[node]) for node in dag}


def _springs(shape: networkx.Graph) -> dict[int, ndarray]:
    """Each connected part on its own, in a square of cells."""
    parts = sorted(networkx.connected_components(shape), key=len, reverse=True)
    side = int(numpy.ceil(len(parts) ** 0.5))
    place: dict[int, ndarray] = {}
    for at, nodes in enumerate(parts):
        part, centre = shape.subgraph(nodes), (2.4 * (at % side), -2.4 * (at // side))
        is_dense = networkx.density(part) > 0.8
        layout = networkx.circular_layout if is_dense else networkx.kamada_kawai_layout
        place |= layout(part, scale=(len(nodes) / len(parts[0])) ** 0.5, center=centre)
    return dict(zip(place, _parted(numpy.array([*place.values()]).reshape(-1, 2)), strict=True))


def _parted(points: ndarray) -> ndarray:
    """Nudges dots that would cover each other."""
    room = 1 / max(len(points), 30) ** 0.5
    points = points + numpy.random.default_rng(0).normal(0, 1e-4, points.shape)
    for _ in range(30):
        gaps = points[:, None] - points
        lengths = numpy.linalg.norm(gaps, axis=2, keepdims=True) + 1e-12
        points = points + (gaps / lengths * (room - lengths).clip(0)).sum(1) / 3
    return points
