"""Layers. Each is a graph, a message and a reduction."""

from graphnn.nn.activations import LeakyThresholdedReLU, Swish, ThresholdedReLU
from graphnn.nn.batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from graphnn.nn.blocks import (
    Bottleneck,
    DepthwiseSeparableConv2d,
    Inception,
    MultiHead,
    Residual,
    SmallKernels,
    SpatiallySeparableConv2d,
)
from graphnn.nn.conv import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from graphnn.nn.dropout import Dropout
from graphnn.nn.edge_conv import EdgeConv
from graphnn.nn.gat import GATConv, GATv2Conv
from graphnn.nn.gated import CGConv, ResGatedGraphConv
from graphnn.nn.gcn import APPNP, GCN2Conv, GCNConv
from graphnn.nn.geometric import CFConv, EGNNConv
from graphnn.nn.gin import GINConv, GINEConv
from graphnn.nn.linear import Linear
from graphnn.nn.multihead import MultiheadAttention
from graphnn.nn.nn_conv import NNConv
from graphnn.nn.on_edges import SparseConv, SparseLinear
from graphnn.nn.pna import PNAConv
from graphnn.nn.pooling import (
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
from graphnn.nn.recurrent import GRU, LSTM, RNN
from graphnn.nn.rgcn import RGCNConv
from graphnn.nn.sage import SAGEConv
from graphnn.nn.set2set import Set2Set
from graphnn.nn.transformer import (
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from graphnn.nn.transformer_conv import TransformerConv
from graphnn.nn.upsampling import Upsample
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
    "Inception",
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
    "TransformerConv",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Upsample",
]

for _name in __all__:
    not_scriptable(globals()[_name])
