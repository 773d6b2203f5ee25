"""Whole networks, made of graphnn's layers."""

from graphnn.models.committees import Choice, Ensemble
from graphnn.models.deep_gcn import APPNP, GCNII
from graphnn.models.defaults import for_data
from graphnn.models.descriptor_forest import DescriptorForest
from graphnn.models.descriptor_network import DescriptorNetwork
from graphnn.models.dmpnn import DMPNN
from graphnn.models.encoder_decoder import EncoderDecoder
from graphnn.models.forest import DecisionForest
from graphnn.models.graph_network import GraphNetwork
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
from graphnn.models.layered import Layered
from graphnn.models.link_network import LinkNetwork
from graphnn.models.mpnn import MPNN
from graphnn.models.node_network import DeepNodeNetwork, IdNetwork, NodeNetwork
from graphnn.models.perceptron import MLP
from graphnn.models.scarselli import ScarselliGNN
from graphnn.models.sequences import RecurrentModel, TransformerModel
from graphnn.models.stacks import GAT, GCN, GIN, GraphSAGE
from graphnn.models.typed_network import TypedNetwork

__all__ = [
    "APPNP",
    "DMPNN",
    "GAT",
    "GCN",
    "GCNII",
    "GIN",
    "MLP",
    "MPNN",
    "VGG",
    "AlexNet",
    "Choice",
    "DecisionForest",
    "DeepNodeNetwork",
    "DescriptorForest",
    "DescriptorNetwork",
    "EncoderDecoder",
    "Ensemble",
    "GoogLeNet",
    "GraphNetwork",
    "GraphSAGE",
    "IdNetwork",
    "Layered",
    "LinkNetwork",
    "NodeNetwork",
    "RecurrentModel",
    "ResNet",
    "ScarselliGNN",
    "TransformerModel",
    "TypedNetwork",
    "for_data",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]
