"""Layers. Each is a graph, a message and a reduction."""

from graphnn.nn.blocks import (
    Bottleneck,
    DepthwiseSeparableConv2d,
    Inception,
    MultiHead,
    Residual,
    SmallKernels,
    SpatiallySeparableConv2d,
)
from graphnn.nn.classic.activations import LeakyThresholdedReLU, Swish, ThresholdedReLU
from graphnn.nn.classic.batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from graphnn.nn.classic.conv import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from graphnn.nn.classic.dropout import Dropout
from graphnn.nn.classic.linear import Linear
from graphnn.nn.classic.multihead import MultiheadAttention
from graphnn.nn.classic.on_edges import SparseConv, SparseLinear
from graphnn.nn.classic.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
)
from graphnn.nn.classic.recurrent import GRU, LSTM, RNN
from graphnn.nn.classic.transformer import (
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from graphnn.nn.classic.upsampling import Upsample
from graphnn.nn.fusing import fused
from graphnn.nn.graph.cheb import ChebConv
from graphnn.nn.graph.edge_conv import EdgeConv
from graphnn.nn.graph.gat import GATConv, GATv2Conv
from graphnn.nn.graph.gated import CGConv, ResGatedGraphConv
from graphnn.nn.graph.gcn import APPNP, GCN2Conv, GCNConv, LGConv
from graphnn.nn.graph.geometric import CFConv, EGNNConv
from graphnn.nn.graph.gin import GINConv, GINEConv
from graphnn.nn.graph.gps import GPSConv
from graphnn.nn.graph.hgt import HGTConv
from graphnn.nn.graph.nn_conv import NNConv
from graphnn.nn.graph.norms import GraphNorm
from graphnn.nn.graph.pna import PNAConv
from graphnn.nn.graph.rgcn import RGCNConv
from graphnn.nn.graph.sage import GraphConv, SAGEConv
from graphnn.nn.graph.set2set import Set2Set
from graphnn.nn.graph.topk import TopKPooling
from graphnn.nn.graph.transformer_conv import TransformerConv
from graphnn.nn.graph.typed import HeteroDictLinear, HeteroSAGEConv
from graphnn.ops.encodings.eigenvectors import laplacian_eigenvector_pe
from graphnn.ops.encodings.random_walks import random_walk_pe
from graphnn.runtime.torchscript import not_scriptable

__all__ = [
    "APPNP",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Bottleneck",
    "CFConv",
    "CGConv",
    "ChebConv",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "DepthwiseSeparableConv2d",
    "Dropout",
    "EGNNConv",
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GPSConv",
    "GraphConv",
    "GraphNorm",
    "HGTConv",
    "HeteroDictLinear",
    "HeteroSAGEConv",
    "Inception",
    "LGConv",
    "LeakyThresholdedReLU",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "MultiHead",
    "MultiheadAttention",
    "NNConv",
    "PNAConv",
    "RGCNConv",
    "ResGatedGraphConv",
    "Residual",
    "SAGEConv",
    "Set2Set",
    "SmallKernels",
    "SparseConv",
    "SparseLinear",
    "SpatiallySeparableConv2d",
    "Swish",
    "ThresholdedReLU",
    "TopKPooling",
    "TransformerConv",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Upsample",
    "fused",
    "laplacian_eigenvector_pe",
    "random_walk_pe",
]

for _name in __all__:
    not_scriptable(globals()[_name])
