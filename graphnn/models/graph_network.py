"""A network for molecules and other small graphs, which `for_data` sizes."""

import torch
from torch import Tensor
from torch.nn import LayerNorm, ModuleList, ReLU, Sequential

from graphnn.graph import Graph
from graphnn.graph.batching.batch import as_batch
from graphnn.models.base import Model
from graphnn.models.scaling import Scaling
from graphnn.nn import Dropout
from graphnn.nn.graph.base import edge_features
from graphnn.nn.graph.gin import shifted_relu
from graphnn.nn.graph.projection import projection
from graphnn.nn.graph.pyg_tools import OpenToTools
from graphnn.ops import messages, readout


class GraphNetwork(Model):
    """Residual message passing, and a readout by both sum and mean.

        n = norm(h);  h_i += relu(A n_i + B sum over edges e = (j, i) of m_e)

    The message m_e is relu(n_j + C z_e) in the first layer, if there are edge features, and
    otherwise n_j. The readout's sum is divided by `typical_size`. `has_outliers` squeezes scaled
    features that lie far out.

    Shapes: x [N, in_channels], edge_attr [E, edge_dim] -> [num_graphs, out_channels].
    """

    label = "the graph"

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 96,
        num_layers: int = 4,
        out_channels: int = 1,
        dropout: float = 0.0,
        *,
        edge_dim: int = 0,
        typical_size: float = 25.0,
        has_outliers: bool = False,
    ) -> None:
        super().__init__()
        width, self.typical_size = hidden_channels, typical_size
        self.supports_edge_attr = edge_dim > 0
        self.scaling, self.edge_scaling = (
            Scaling(in_channels, has_outliers),
            Scaling(edge_dim, has_outliers),
        )
        self.embed = projection(in_channels, width)
        self.embed_edge = projection(edge_dim, width) if edge_dim else None
        self.steps = ModuleList(_Step(width, dropout) for _ in range(num_layers))
        self.head = Sequential(
            projection(2 * width, width), ReLU(), projection(width, out_channels)
        )

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None,
        batch: Tensor | None = None, batch_size: int | None = None,
    ) -> Tensor:  # fmt: skip
        """`edge_index` is a `Batch`, one graph, or raw edges with PyG's `batch` vector."""
        graph = as_batch(edge_index, x.shape[0], batch, batch_size)
        h, z = self.embed(self.scaling(x)), None
        if self.embed_edge is not None:
            z = self.embed_edge(self.edge_scaling(edge_features(graph, edge_attr)))
        for step in self.steps:
            h, z = step(h, graph, z), None
        total, mean = readout(graph, h, "sum"), readout(graph, h, "mean")
        return self.head(torch.cat([total / self.typical_size, mean], dim=1))


class _Step(OpenToTools):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = LayerNorm(width), Dropout(dropout)
        self.own, self.heard = projection(width, width), projection(width, width, bias=False)

    def forward(self, h: Tensor, graph: Graph, z: Tensor | None) -> Tensor:
        n = self.norm(h)
        send = self.sender(graph)
        heard = send(graph, messages.copy if z is None else shifted_relu, src=n, edge=z)
        return h + self.dropout(self.heard(heard, plus=self.own(n)).relu_())
