"""The message passing neural network of Gilmer et al. (2017)."""

import torch
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential

from graphnn.graph import Graph
from graphnn.graph.batching.batch import as_batch
from graphnn.models.base import Model
from graphnn.nn import NNConv, Set2Set


class MPNN(Model):
    """Embeds the nodes, repeats the step below with shared weights, and reads out by Set2Set.

        h_i = GRU(sum over edges e = (j, i) of h_j @ A(z_e), h_i), where A is the edge network

    Shapes: x [N, in_channels], edge_attr [E, edge_dim] -> [num_graphs, out_channels].
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 64,
        num_layers: int = 3,
        out_channels: int = 1,
        *,
        edge_dim: int,
        edge_hidden_channels: int = 128,
        processing_steps: int = 3,
        aggr: str = "sum",
    ) -> None:
        super().__init__()
        width, self.num_layers = hidden_channels, num_layers
        self.embed = Sequential(Linear(in_channels, width), ReLU())
        edge_network = Sequential(
            Linear(edge_dim, edge_hidden_channels),
            ReLU(),
            Linear(edge_hidden_channels, width * width),
        )
        self.conv = NNConv(width, width, edge_network, aggr, root_weight=False)
        self.update = torch.nn.GRUCell(width, width)
        self.readout = Set2Set(width, processing_steps)
        self.head = Sequential(Linear(2 * width, width), ReLU(), Linear(width, out_channels))

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor,
        batch: Tensor | None = None, batch_size: int | None = None,
    ) -> Tensor:  # fmt: skip
        """`edge_index` is a `Batch`, one graph, or raw edges with PyG's `batch` vector."""
        graph = as_batch(edge_index, x.shape[0], batch, batch_size)
        h = self.embed(x)
        for _ in range(self.num_layers):
            h = self.update(self.conv(h, graph, edge_attr), h)
        return self.head(self.readout(h, graph))
