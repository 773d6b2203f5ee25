"""The graphs that the benchmarks run on, as `(edge_index, num_nodes)`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy
import torch
from torch import Tensor

import graphnn as gnn

Edges = tuple[Tensor, int]


def power_law(nodes: int, edges: int) -> Edges:
    """Chung-Lu: both ends are drawn with weight rank ** -0.7, and the ids are shuffled."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.arange(1.0, nodes + 1)[torch.randperm(nodes, generator=generator)] ** -0.7
    return torch.multinomial(weights, 2 * edges, replacement=True, generator=generator).view(
        2, -1
    ), nodes


def molecules(count: int, seed: int = 0) -> Edges:
    """Chains of 15 to 35 atoms with short branches and two ring closures each."""
    generator, bonds, start = numpy.random.default_rng(seed), [], 0
    for size in generator.integers(15, 36, count).tolist():
        bonds += [
            (start + i, start + max(i - int(generator.integers(1, 4)), 0)) for i in range(1, size)
        ]
        bonds += [(start + i, start + i + 5) for i in (1, size - 7)]
        start += size
    edges = torch.tensor(bonds).T
    return torch.cat([edges, edges.flip(0)], dim=1), start


def citations(name: str) -> Edges:
    graph = gnn.data.load(name).graph
    return graph.edge_index, graph.num_nodes


def edge_list(file: str, is_undirected: bool, **options: object) -> Edges:
    path = Path(os.environ["GRAPHNN_DATA"], "large", file)
    edges = torch.from_numpy(numpy.loadtxt(path, dtype=numpy.int64, **options)).T.contiguous()
    return torch.cat([edges, edges.flip(0)], dim=1) if is_undirected else edges, int(
        edges.max()
    ) + 1


GRAPHS: dict[str, Callable[[], Edges]] = {
    "cora": partial(citations, "cora"),
    "pubmed": partial(citations, "pubmed"),
    "facebook": partial(edge_list, "facebook_edges.csv.gz", True, delimiter=",", skiprows=1),
    "slashdot": partial(edge_list, "soc-Slashdot0902.txt.gz", False),
    "power-law": partial(power_law, 100_000, 2_000_000),
    "small-graphs": partial(molecules, 256),
}
