"""Jumping knowledge (Xu et al., 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor


class JumpingKnowledge(torch.nn.Module):
    """Joins the results of all the layers: by "cat", by "max", or by weights from an "lstm".

    Shapes: `num_layers` of [N, channels] -> [N, channels], or [N, num_layers * channels] by "cat".
    """

    def __init__(self, mode: str, channels: int, num_layers: int) -> None:
        super().__init__()
        self.mode = mode
        if mode == "lstm":
            width = num_layers * channels // 2
            self.lstm = torch.nn.LSTM(channels, width, bidirectional=True, batch_first=True)
            self.att = torch.nn.Linear(2 * width, 1)

    def reset_parameters(self) -> None:
        if self.mode == "lstm":
            self.lstm.reset_parameters()
            self.att.reset_parameters()

    def forward(self, results: Sequence[Tensor]) -> Tensor:
        # A block's targets are its first sources, so the last layer's nodes come first in each.
        rows = [h[: results[-1].shape[0]] for h in results]
        if self.mode == "cat":
            return torch.cat(rows, dim=1)
        stacked = torch.stack(rows, dim=1)
        if self.mode == "max":
            return stacked.max(1).values
        return (stacked * self.att(self.lstm(stacked)[0]).softmax(1)).sum(1)

    def extra_repr(self) -> str:
        return self.mode
