"""The Set2Set readout (Vinyals, Bengio and Kudlur, 2016)."""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages, propagate


class Set2Set(torch.nn.Module):
    """Repeats, for each graph: q = LSTM([q, r]); r = sum over its nodes of softmax(x_i . q) x_i

    Shapes: x [N, in_channels] on a graph or a batch -> [q, r], [num_graphs, 2 * in_channels].
    """

    def __init__(self, in_channels: int, processing_steps: int) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, 2 * in_channels
        self.processing_steps = processing_steps
        # Only the weights of torch's LSTM, since torch.compile refuses the module.
        lstm = torch.nn.LSTM(self.out_channels, in_channels)
        self.lstm = torch.nn.ParameterDict(dict(lstm.named_parameters()))

    def reset_parameters(self) -> None:
        for weight in self.lstm.values():
            torch.nn.init.uniform_(weight, -(self.in_channels**-0.5), self.in_channels**-0.5)

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        if not isinstance(graph, Graph):
            raise TypeError(f"Set2Set needs a Graph or a batch of them, not {type(graph).__name__}")
        members, nodes, attend = graph.membership(), x.unsqueeze(1), messages.DotAttention(1.0)
        weights = [
            self.lstm[f"{name}_l0"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]
        query = cell = read = x.new_zeros(members.num_dst, self.in_channels)
        for _ in range(self.processing_steps):
            query, cell = torch.lstm_cell(torch.cat([query, read], dim=1), (query, cell), *weights)
            read = propagate(
                members, attend, "softmax", src=(nodes, nodes), dst=query.unsqueeze(1)
            ).squeeze(1)
        return torch.cat([query, read], dim=1)
