"""Whole networks, made of graphnn's layers."""

from graphnn.models.mpnn import MPNN
from graphnn.models.stacks import GAT, GCN, GIN, GraphSAGE

__all__ = ["GAT", "GCN", "GIN", "MPNN", "GraphSAGE"]
