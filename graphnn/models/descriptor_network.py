"""A network for molecules that sees RDKit's descriptors of each, and not its graph."""

from torch import Tensor
from torch.nn import Sequential, SiLU

from graphnn.models.base import Model
from graphnn.models.scaling import Scaling
from graphnn.nn import Dropout
from graphnn.nn.graph.projection import projection


class OnDescriptors(Model):
    """`fit` and `predict` give it each molecule's descriptors and further columns."""


class DescriptorNetwork(OnDescriptors):
    """An MLP, which `fit` and `predict` give each molecule's descriptors and further columns.

    Shapes: x [molecules, in_channels] -> [molecules, out_channels].
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 128,
        out_channels: int = 1,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        width, self.label = hidden_channels, "descriptors"
        self.recipe = {"batch_size": 128, "lr": 5e-3, "weight_decay": 0.1}
        self.scaling = Scaling(in_channels, has_outliers=True)
        self.hidden = Sequential(
            projection(in_channels, width),
            SiLU(),
            Dropout(dropout),
            projection(width, width),
            SiLU(),
            Dropout(dropout),
        )
        self.head = projection(width, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(self.scaling(x)))
