"""Layers. Each is a graph, a message and a reduction."""

from graphnn.nn.dropout import Dropout
from graphnn.nn.gat import GATConv, GATv2Conv
from graphnn.nn.gcn import GCNConv
from graphnn.nn.gin import GINConv, GINEConv
from graphnn.nn.nn_conv import NNConv
from graphnn.nn.sage import SAGEConv
from graphnn.nn.set2set import Set2Set
from graphnn.nn.transformer_conv import TransformerConv

__all__ = [
    "Dropout",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "NNConv",
    "SAGEConv",
    "Set2Set",
    "TransformerConv",
]
