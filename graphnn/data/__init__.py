"""Graphs with their features and labels: readers, named data sets, splits and loaders."""

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_loader import GraphLoader
from graphnn.data.graph_set import GraphBatch, GraphSet
from graphnn.data.linking.links import Links
from graphnn.data.links import LinkSplit, non_edges, split_links
from graphnn.data.molecules import Molecules
from graphnn.data.named import load
from graphnn.data.neighbor_loader import LinkLoader, NeighborLoader
from graphnn.data.neighborhoods import Neighborhood, TypedNeighborhood
from graphnn.data.readers.databases import read_tables
from graphnn.data.readers.graph_files import read_graph
from graphnn.data.readers.link_files import read_links
from graphnn.data.readers.molecule_files import read_molecules
from graphnn.data.schema.description import Schema
from graphnn.data.splits import group_split, random_split
from graphnn.data.stored import open_graph, save_graph
from graphnn.data.task import Task
from graphnn.data.typed.database import Database
from graphnn.data.typed.table_task import TableTask
from graphnn.data.typed.typed_data import TypedData

__all__ = [
    "Database",
    "GraphBatch",
    "GraphData",
    "GraphLoader",
    "GraphSet",
    "LinkLoader",
    "LinkSplit",
    "Links",
    "Molecules",
    "NeighborLoader",
    "Neighborhood",
    "Schema",
    "TableTask",
    "Task",
    "TypedData",
    "TypedNeighborhood",
    "group_split",
    "load",
    "non_edges",
    "open_graph",
    "random_split",
    "read_graph",
    "read_links",
    "read_molecules",
    "read_tables",
    "save_graph",
    "split_links",
]
