"""Whole networks, made of graphnn's layers."""

from graphnn.models.encoder_decoder import EncoderDecoder
from graphnn.models.forest import DecisionForest
from graphnn.models.images import (
    VGG,
    AlexNet,
    GoogLeNet,
    ResNet,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnet152,
)
from graphnn.models.mpnn import MPNN
from graphnn.models.perceptron import MLP
from graphnn.models.scarselli import ScarselliGNN
from graphnn.models.sequences import RecurrentModel, TransformerModel
from graphnn.models.stacks import GAT, GCN, GIN, GraphSAGE

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "MLP",
    "MPNN",
    "VGG",
    "AlexNet",
    "DecisionForest",
    "EncoderDecoder",
    "GoogLeNet",
    "GraphSAGE",
    "RecurrentModel",
    "ResNet",
    "ScarselliGNN",
    "TransformerModel",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]
