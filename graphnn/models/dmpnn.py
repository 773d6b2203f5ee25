"""The directed message passing neural network of Yang et al. (2019)."""

from torch import Tensor
from torch.nn import ReLU, Sequential

from graphnn.graph import Graph
from graphnn.graph.batching.batch import as_batch
from graphnn.graph.pairing import opposites
from graphnn.models.base import Model
from graphnn.nn import Dropout
from graphnn.nn.graph.base import edge_features
from graphnn.nn.graph.projection import projection
from graphnn.nn.graph.pyg_tools import RefusesMasks
from graphnn.ops import messages, propagate, readout


class DMPNN(Model, RefusesMasks):
    """Keeps a state on each directed bond, which never hears from its own opposite.

        s_ji = W_x x_j + W_z z_ji,  and at first h_ji = relu(s_ji)
        h_ji = relu(s_ji + W_h (sum over edges (k, j) of h_kj - h_ij)),  `num_layers` - 1 times
        out = head(readout over i of relu(W_o x_i + W_m sum over edges (j, i) of h_ji))

    Every edge needs an opposite. `readout` is "sum", "mean", "max" or "min".

    Shapes: x [N, in_channels], edge_attr [E, edge_dim] -> [num_graphs, out_channels].
    """

    def __init__(
        self, in_channels: int, hidden_channels: int = 300, num_layers: int = 3,
        out_channels: int = 1, dropout: float = 0.0, *, edge_dim: int, readout: str = "mean",
    ) -> None:  # fmt: skip
        super().__init__()
        width, self.num_layers, self.readout = hidden_channels, num_layers, readout
        self.from_atom, self.own = (projection(in_channels, width, bias) for bias in (False, True))
        self.from_bond = projection(edge_dim, width, bias=False)
        self.step, self.from_bonds = (projection(width, width, bias=False) for _ in range(2))
        self.dropout = Dropout(dropout)
        self.head = Sequential(
            projection(width, width), ReLU(), Dropout(dropout), projection(width, out_channels)
        )

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor,
        batch: Tensor | None = None, batch_size: int | None = None,
    ) -> Tensor:  # fmt: skip
        """`edge_index` is a `Batch`, one graph, or raw edges with PyG's `batch` vector."""
        graph = as_batch(edge_index, x.shape[0], batch, batch_size)
        arriving, leaving = graph.incidence(), graph.reversed().incidence().reversed()
        bonds = self.from_bond(edge_features(graph, edge_attr))
        start = propagate(leaving, src=self.from_atom(x), plus=bonds)
        h = start.relu()
        for _ in range(self.num_layers - 1):
            echo = propagate(opposites(graph), messages.copy, src=h)
            heard = propagate(leaving, src=propagate(arriving, src=h), plus=-echo)
            h = self.dropout(self.step(heard, plus=start).relu_())
        atoms = self.from_bonds(propagate(arriving, src=h), plus=self.own(x)).relu_()
        return self.head(readout(graph, self.dropout(atoms), self.readout))
