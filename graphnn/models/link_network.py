"""A network that weighs what a graph says about a pair of nodes."""

from torch import Tensor
from torch.nn import ReLU, Sequential

from graphnn.models.base import Model
from graphnn.nn.graph.projection import projection


class LinkNetwork(Model):
    """An MLP, which `fit`, `predict` and `recommend` give the evidence about each pair.

    That is the paths of two and three steps between its nodes, their degrees, and how alike their
    links and features are; or by time, how often and how lately they have been linked. It knows no
    node by its id, and so serves a later graph with new nodes.

    Shapes: x [pairs, evidence] -> [pairs, out_channels].
    """

    def __init__(self, hidden_channels: int = 48, out_channels: int = 1) -> None:
        super().__init__()
        width = hidden_channels
        self.hidden = Sequential(projection(-1, width), ReLU(), projection(width, width), ReLU())
        self.head = projection(width, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(x))
