"""Graphs with their features and labels: readers, named data sets, splits and loaders."""

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_loader import GraphLoader
from graphnn.data.graph_set import GraphBatch, GraphSet
from graphnn.data.links import LinkSplit, non_edges, split_links
from graphnn.data.molecules import Molecules
from graphnn.data.named import load
from graphnn.data.neighbor_loader import LinkLoader, Neighborhood, NeighborLoader
from graphnn.data.readers.graph_files import read_graph
from graphnn.data.readers.molecule_files import read_molecules
from graphnn.data.schema.description import Schema
from graphnn.data.splits import group_split, random_split
from graphnn.data.stored import open_graph, save_graph
from graphnn.data.task import Task

__all__ = [
    "GraphBatch",
    "GraphData",
    "GraphLoader",
    "GraphSet",
    "LinkLoader",
    "LinkSplit",
    "Molecules",
    "NeighborLoader",
    "Neighborhood",
    "Schema",
    "Task",
    "group_split",
    "load",
    "non_edges",
    "open_graph",
    "random_split",
    "read_graph",
    "read_molecules",
    "save_graph",
    "split_links",
]
