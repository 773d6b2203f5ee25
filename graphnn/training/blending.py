"""The share that each member of a `Choice` gets, going by the validation rows."""

from collections.abc import Callable

import torch
from torch import Tensor

ROUNDS = 10


def best_shares(outputs: Tensor, first: int, loss: Callable[[Tensor], float]) -> list[float]:
    """For `outputs` [members, rows, outputs], starting from the member `first`.

    Each round gives one more vote to the member that helps the mean most (Caruana et al., 2004).
    The best round is kept, so a blend is never worse on these rows than `first` alone.
    """
    each = torch.eye(len(outputs), dtype=torch.float64, device="cpu")

    def loss_of(votes: Tensor) -> float:
        return loss(torch.tensordot((votes / votes.sum()).to(outputs.dtype), outputs, 1))

    rounds = [each[first]]
    while len(rounds) < ROUNDS:
        rounds.append(min((rounds[-1] + vote for vote in each), key=loss_of))
    votes = min(rounds, key=loss_of)
    return (votes / votes.sum()).tolist()
