"""The Set2Set readout (Vinyals, Bengio and Kudlur, 2016)."""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages, propagate


class Set2Set(torch.nn.Module):
    """Repeats, for each graph: q = LSTM([q, r]); r = sum over its nodes of softmax(x_i . q) x_i

    Shapes: x [N, in_channels] on a graph or a batch -> [q, r], [num_graphs, 2 * in_channels].
    """

    def __init__(self, in_channels: int, processing_steps: int, num_layers: int = 1) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, 2 * in_channels
        self.processing_steps = processing_steps
        self.lstm = torch.nn.LSTM(self.out_channels, in_channels, num_layers)

    def reset_parameters(self) -> None:
        self.lstm.reset_parameters()

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        if not isinstance(graph, Graph):
            raise TypeError(f"Set2Set needs a Graph or a batch of them, not {type(graph).__name__}")
        members, nodes = graph.membership(), x.unsqueeze(1)
        summary, state = x.new_zeros(members.num_dst, self.out_channels), None
        for _ in range(self.processing_steps):
            query, state = self.lstm(summary.unsqueeze(0), state)
            query = query.transpose(0, 1)
            read = propagate(
                members, messages.DotAttention(1.0), "softmax", src=(nodes, nodes), dst=query
            )
            summary = torch.cat([query, read], dim=2).squeeze(1)
        return summary
